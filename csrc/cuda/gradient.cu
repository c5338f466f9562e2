// The gradient of sum c_ij k(x_i, z_j), without storing K.
//
// Each kernel is some f(gamma m) of a measure m. With factor_ij = c_ij f'(gamma m_ij),
//   by_gamma[i] = sum_j factor_ij m_ij,    by_x[i] = gamma sum_j factor_ij dm_ij / dx_i.
// Gamma multiplies the sums in float64, where a huge one cannot overflow and meet a zero.
#include "cuda/backend.h"
#include "cuda/band.cuh"

namespace vcfast::cuda {
namespace {

template <class T>
VCFAST_DEVICE T coefficient(const Gradient<T>& op, Index i, Index j) {
  if (i >= op.x.rows || j >= op.z.rows) return 0;
  const T direct = __ldg(op.coefficients + i * op.row_stride + j * op.column_stride);
  if (!op.add_transpose) return direct;
  return direct + __ldg(op.coefficients + j * op.row_stride + i * op.column_stride);
}

template <class T>
VCFAST_DEVICE Patch<T> factor_patch(const Gradient<T>& op, T gamma, Tile tile,
                                    const Patch<T>& measures) {
  Patch<T> factors;
  if (op.kernel.profile == Profile::power) {
    const int degree = op.kernel.degree;
    for_patch([&](int r, int c) {
      const T base = gamma * measures.at[r][c] + T(op.kernel.coef0);
      factors.at[r][c] = T(degree) * integer_power(base, degree - 1);
    });
  } else {
    for_patch([&](int r, int c) { factors.at[r][c] = -std::exp(-gamma * measures.at[r][c]); });
  }
  for_patch(
      [&](int r, int c) { factors.at[r][c] *= coefficient(op, tile.row(r), tile.column(c)); });
  return factors;
}

template <class T>
__global__ void __launch_bounds__(kTileThreads, 1)
    gradient_kernel(Gradient<T> op, Bands bands, double* by_x, double* by_gamma) {
  TileMemory<T>& shared = shared_memory<TileMemory<T>>();
  const T gamma = op.kernel.template checked_gamma<T>();
  for (Index number = blockIdx.x; number < bands.count(); number += gridDim.x) {
    const Band band = bands[number];
    RowSums gamma_sums;
    for (Index first = band.first_column; first < band.end_column; first += kTile) {
      const Tile tile{band.first_row, first};
      Patch<T> terms = measure_patch(op.kernel.measure, op.x, op.z, tile, shared.staged);
      const Patch<T> factors = factor_patch(op, gamma, tile, terms);
      for_patch([&](int r, int c) {
        // Where the entry underflows, its distance may have overflowed.
        terms.at[r][c] = factors.at[r][c] == 0 ? T(0) : factors.at[r][c] * terms.at[r][c];
      });
      gamma_sums.add(terms, tile, band);

      shared.tile.store(factors);
      if (op.kernel.measure == Measure::squared_distance) {
        add_tile_sums<Measure::squared_distance>(shared.tile, tile, band, op.x, op.z, gamma, by_x);
      } else if (op.kernel.measure == Measure::manhattan) {
        add_tile_sums<Measure::manhattan>(shared.tile, tile, band, op.x, op.z, gamma, by_x);
      } else {
        add_tile_sums<Measure::dot>(shared.tile, tile, band, op.x, op.z, gamma, by_x);
      }
    }
    gamma_sums.write(band, op.x.rows, by_gamma);
  }
}

}  // namespace

template <class T>
void run(const Context& context, const Gradient<T>& op) {
  if (op.kernel.measure == Measure::stored || op.kernel.profile == Profile::identity ||
      op.kernel.is_linear()) {
    throw std::invalid_argument("this operation needs features and a kernel that has a gamma");
  }
  const Index rows = op.x.rows;
  const Index entries = rows * op.x.columns;
  if (rows == 0 || op.z.rows == 0) {
    fill_with_zeros(context, op.by_x, entries);
    fill_with_zeros(context, op.by_gamma, rows);
    return;
  }

  const Bands bands = plan_bands(context, rows, op.z.rows, op.x.columns + 1);
  const Index splits = bands.splits.count;
  double* by_x = context.scratch<double>(splits * (entries + rows));
  double* by_gamma = by_x + splits * entries;
  launch(context, gradient_kernel<T>,
         grid_of_blocks(context, bands.count(), kTileThreads, sizeof(TileMemory<T>)), op, bands,
         by_x, by_gamma);
  add_splits(context, by_x, splits, entries, op.by_x);
  add_splits(context, by_gamma, splits, rows, op.by_gamma);
}

VCFAST_INSTANTIATE(Gradient);

}  // namespace vcfast::cuda
