// K(x, z) times a vector or a matrix, without storing K.
#include "cuda/backend.h"
#include "cuda/band.cuh"

namespace vcfast::cuda {
namespace {

// With one column of weights, a tile never leaves its registers.
template <class T>
__global__ void __launch_bounds__(kTileThreads, kResidentBands<T>)
    vector_product_kernel(Product<T> op, Bands bands, double* partials) {
  for (Index number = blockIdx.x; number < bands.count(); number += gridDim.x) {
    const Band band = bands[number];
    RowSums sums;
    for (Index first = band.first_column; first < band.end_column; first += kTile) {
      const Tile tile{band.first_row, first};
      Patch<T> patch =
          kernel_patch(op.kernel, op.x, op.z, tile, shared_memory<StagedFeatures<T>>());
      for_patch([&](int r, int c) {
        if (tile.column(c) >= band.end_column) return;
        patch.at[r][c] *= __ldg(op.weights.data + tile.column(c));
      });
      sums.add(patch, tile, band);
    }
    sums.write(band, op.x.rows, partials);
  }
}

template <class T>
__global__ void __launch_bounds__(kTileThreads, kResidentBands<T>)
    matrix_product_kernel(Product<T> op, Bands bands, double* partials) {
  TileMemory<T>& shared = shared_memory<TileMemory<T>>();
  for (Index number = blockIdx.x; number < bands.count(); number += gridDim.x) {
    const Band band = bands[number];
    for (Index first = band.first_column; first < band.end_column; first += kTile) {
      const Tile tile{band.first_row, first};
      shared.tile.store(kernel_patch(op.kernel, op.x, op.z, tile, shared.staged));
      add_tile_sums<Measure::dot>(shared.tile, tile, band, op.x, op.weights, 1.0, partials);
    }
  }
}

}  // namespace

template <class T>
void run(const Context& context, const Product<T>& op) {
  const Index entries = op.x.rows * op.weights.columns;
  if (entries == 0 || op.weights.rows == 0) return fill_with_zeros(context, op.out, entries);

  const Bands bands = plan_bands(context, op.x.rows, op.weights.rows, op.weights.columns);
  const Index splits = bands.splits.count;
  double* partials = splits == 1 ? op.out : context.scratch<double>(splits * entries);
  const bool is_vector = op.weights.columns == 1;
  const std::size_t shared_bytes = is_vector ? sizeof(StagedFeatures<T>) : sizeof(TileMemory<T>);
  launch(context, is_vector ? vector_product_kernel<T> : matrix_product_kernel<T>,
         grid_of_blocks(context, bands.count(), kTileThreads, shared_bytes), op, bands, partials);
  if (splits > 1) add_splits(context, partials, splits, entries, op.out);
}

VCFAST_INSTANTIATE(Product);

}  // namespace vcfast::cuda
