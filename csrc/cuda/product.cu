// K(x, z) times a vector or a matrix, without storing K.
#include "cuda/backend.h"
#include "cuda/band.cuh"
#include "cuda/forms.cuh"

namespace vcfast::cuda {
namespace {

// The other forms need more registers than two resident blocks leave them.
template <class T, class Form>
constexpr int kResident = std::is_same_v<Form, DirectForm<T>> ? kResidentBands<T> : 1;

// With one column of weights, a tile never leaves its registers. Terms have the weights' type.
template <class T, class Form, class Weight>
__global__ void __launch_bounds__(kTileThreads, kResident<T, Form>)
    vector_product_kernel(Form op, const Weight* weights, bool skips_zeros, Bands bands,
                          double* partials) {
  for (Index number = blockIdx.x; number < bands.count(); number += gridDim.x) {
    const Band band = bands[number];
    RowSums sums;
    for (Index first = band.first_column; first < band.end_column; first += kTile) {
      const Tile tile{band.first_row, first};
      if (skips_zeros) {
        const Index own = first + threadIdx.x % kTile;
        if (!__syncthreads_or(own < band.end_column && __ldg(weights + own) != 0)) continue;
      }
      const Patch<T> patch = op.patch(tile, shared_memory<StagedFeatures<T>>());
      Patch<Weight> terms{};
      for_patch([&](int r, int c) {
        if (tile.column(c) >= band.end_column) return;
        terms.at[r][c] = patch.at[r][c] * __ldg(weights + tile.column(c));
      });
      sums.add(terms, tile, band);
    }
    sums.write(band, op.x.rows, partials);
  }
}

template <class T, class Form>
__global__ void __launch_bounds__(kTileThreads, kResident<T, Form>)
    matrix_product_kernel(Form op, Matrix<const T> weights, Bands bands, double* partials) {
  TileMemory<T>& shared = shared_memory<TileMemory<T>>();
  for (Index number = blockIdx.x; number < bands.count(); number += gridDim.x) {
    const Band band = bands[number];
    for (Index first = band.first_column; first < band.end_column; first += kTile) {
      const Tile tile{band.first_row, first};
      shared.tile.store(op.patch(tile, shared.staged));
      add_tile_sums<Measure::dot, T>(shared.tile, tile, band, op.x, weights, 1.0, partials);
    }
  }
}

template <class T, class Weight>
void multiply(const Context& context, const Operands<T>& op, Matrix<const Weight> weights,
              bool skips_zeros, double* out) {
  const Index entries = op.x.rows * weights.columns;
  if (entries == 0 || weights.rows == 0) return fill_with_zeros(context, out, entries);

  const Bands bands = plan_bands(context, op.x.rows, weights.rows, weights.columns);
  const Index splits = bands.splits.count;
  double* partials = splits == 1 ? out : context.scratch<double>(splits * entries);
  const auto grid = [&](std::size_t shared_bytes) {
    return grid_of_blocks(context, bands.count(), kTileThreads, shared_bytes);
  };
  with_form(context, op, [&](auto form) {
    using Form = decltype(form);
    if constexpr (std::is_same_v<Weight, T>) {
      if (weights.columns > 1) {
        return launch(context, matrix_product_kernel<T, Form>, grid(sizeof(TileMemory<T>)), form,
                      weights, bands, partials);
      }
    }
    launch(context, vector_product_kernel<T, Form, Weight>, grid(sizeof(StagedFeatures<T>)), form,
           weights.data, skips_zeros, bands, partials);
  });
  if (splits > 1) add_splits(context, partials, splits, entries, out);
}

}  // namespace

template <class T>
void run(const Context& context, const Product<T>& op) {
  multiply(context, op, op.weights, /*skips_zeros=*/false, op.out);
}

template <class T>
void run(const Context& context, const PreciseProduct<T>& op) {
  multiply(context, op, Matrix<const double>{op.weights, op.z.rows, 1}, /*skips_zeros=*/true,
           op.out);
}

VCFAST_INSTANTIATE(Product);
VCFAST_INSTANTIATE(PreciseProduct);

}  // namespace vcfast::cuda
