// The gradient of sum c_ij k(x_i, z_j), without storing K.
//
// Each kernel is some f(gamma m) of a measure m. With factor_ij = c_ij f'(gamma m_ij),
//   grad_gamma[i] = sum_j factor_ij m_ij,    grad_x[i] = gamma sum_j factor_ij dm_ij / dx_i.
// Gamma multiplies the sums in float64, where a huge one cannot overflow and meet a zero.
#include "cuda/backend.h"
#include "cuda/band.cuh"

namespace vcfast::cuda {
namespace {

// With zeros beyond the matrix.
template <class T>
VCFAST_DEVICE Patch<T> coefficient_patch(const Gradient<T>& op, Tile tile) {
  const int rows_left = within_tile(tile.row(0), op.x.rows);
  const int columns_left = within_tile(tile.column(0), op.z.rows);
  Patch<T> patch{};
  Index down = op.row_stride, across = op.column_stride;
#pragma unroll 1  // two sets of addresses at once would not fit in the registers
  for (int pass = 0; pass < (op.add_transpose ? 2 : 1); ++pass) {
    const Index corner = tile.row(0) * down + tile.column(0) * across;
    for_patch([&](int r, int c) {
      if (kSquare * r >= rows_left || kSquare * c >= columns_left) return;
      patch.at[r][c] += __ldg(op.coefficients + corner + kSquare * (r * down + c * across));
    });
    down = op.column_stride;
    across = op.row_stride;
  }
  return patch;
}

// f'(gamma m).
template <Measure kMeasure, class T>
VCFAST_DEVICE T profile_derivative(const Kernel& kernel, T gamma, T m) {
  if (kMeasure != Measure::dot) return -std::exp(-gamma * m);
  return T(kernel.degree) * integer_power(gamma * m + T(kernel.coef0), kernel.degree - 1);
}

// One instance for each measure: with all three in one, float32 runs out of registers.
template <Measure kMeasure, class T>
VCFAST_DEVICE void differentiate_band(const Gradient<T>& op, Band band, double* grad_x,
                                      double* grad_gamma) {
  TileMemory<T>& shared = shared_memory<TileMemory<T>>();
  const T gamma = op.kernel.template checked_gamma<T>();
  RowSums gamma_sums;
  for (Index first = band.first_column; first < band.end_column; first += kTile) {
    const Tile tile{band.first_row, first};
    Patch<T> terms = measure_patch(kMeasure, op.x, op.z, tile, shared.staged);
    Patch<T> factors = coefficient_patch(op, tile);
    for_patch([&](int r, int c) {
      factors.at[r][c] *= profile_derivative<kMeasure>(op.kernel, gamma, terms.at[r][c]);
      // Where the entry underflows, its distance may have overflowed.
      terms.at[r][c] = factors.at[r][c] == 0 ? T(0) : factors.at[r][c] * terms.at[r][c];
    });
    gamma_sums.add(terms, tile, band);

    shared.tile.store(factors);
    add_tile_sums<kMeasure>(shared.tile, tile, band, op.x, op.z, gamma, grad_x);
  }
  gamma_sums.write(band, op.x.rows, grad_gamma);
}

template <Measure kMeasure, class T>
__global__ void __launch_bounds__(kTileThreads, kResidentTiles<T>)
    gradient_kernel(Gradient<T> op, Bands bands, double* grad_x, double* grad_gamma) {
  for (Index number = blockIdx.x; number < bands.count(); number += gridDim.x) {
    differentiate_band<kMeasure>(op, bands[number], grad_x, grad_gamma);
  }
}

// A problem's addresses take registers, so fewer blocks are resident. The partial sums are laid out
// as [split, problem, row].
template <Measure kMeasure, class T>
__global__ void __launch_bounds__(kTileThreads, 1)
    gradient_stack_kernel(Gradient<T> op, Bands bands, double* grad_x, double* grad_gamma) {
  for (Index number = blockIdx.x; number < op.problems * bands.count(); number += gridDim.x) {
    const Index problem = number / bands.count();
    Band band = bands[number % bands.count()];
    // `split` only chooses a block of partial sums, so each problem gets numbers of its own.
    band.split = band.split * op.problems + problem;
    differentiate_band<kMeasure>(op.problem(problem), band, grad_x, grad_gamma);
  }
}

}  // namespace

template <class T>
void run(const Context& context, const Gradient<T>& op) {
  const Index rows = op.problems * op.x.rows;
  const Index entries = rows * op.x.columns;
  if (rows == 0 || op.z.rows == 0) {
    fill_with_zeros(context, op.grad_x, entries);
    fill_with_zeros(context, op.grad_gamma, rows);
    return;
  }

  const Bands bands = plan_bands(context, op.x.rows, op.z.rows, op.x.columns + 1, op.problems);
  const Index splits = bands.splits.count;
  double* grad_x = context.scratch<double>(splits * (entries + rows));
  double* grad_gamma = grad_x + splits * entries;
  const Grid grid =
      grid_of_blocks(context, op.problems * bands.count(), kTileThreads, sizeof(TileMemory<T>));
  with_measure(op.kernel.measure, [&](auto measure) {
    constexpr Measure kMeasure = decltype(measure)::value;
    launch(context,
           op.problems == 1 ? gradient_kernel<kMeasure, T> : gradient_stack_kernel<kMeasure, T>,
           grid, op, bands, grad_x, grad_gamma);
  });
  add_splits(context, grad_x, splits, entries, op.grad_x);
  add_splits(context, grad_gamma, splits, rows, op.grad_gamma);
}

VCFAST_INSTANTIATE(Gradient);

}  // namespace vcfast::cuda
