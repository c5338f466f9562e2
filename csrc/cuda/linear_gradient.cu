// The linear kernel's gradient, as -2 sum_j c_ij (x_i - x_j).
#include "cuda/backend.h"
#include "cuda/band.cuh"

namespace vcfast::cuda {
namespace {

template <class T>
__global__ void __launch_bounds__(kTileThreads, kResidentBands<T>)
    linear_gradient_kernel(LinearGradient<T> op, Bands bands, double* partials) {
  SharedTile<T>& factors = shared_memory<SharedTile<T>>();
  const Matrix<const T> coefficients{op.coefficients, op.x.rows, op.x.rows};
  for (Index number = blockIdx.x; number < bands.count(); number += gridDim.x) {
    const Band band = bands[number];
    for (Index first = band.first_column; first < band.end_column; first += kTile) {
      const Tile tile{band.first_row, first};
      factors.store(stored_patch(coefficients, tile));
      add_tile_sums<Measure::squared_distance>(factors, tile, band, op.x, op.x, -1.0, partials);
    }
  }
}

}  // namespace

template <class T>
void run(const Context& context, const LinearGradient<T>& op) {
  const Index entries = op.x.rows * op.x.columns;
  if (entries == 0) return;
  const Bands bands = plan_bands(context, op.x.rows, op.x.rows, op.x.columns);
  double* partials = context.scratch<double>(bands.splits.count * entries);
  const Grid grid = grid_of_blocks(context, bands.count(), kTileThreads, sizeof(SharedTile<T>));
  launch(context, linear_gradient_kernel<T>, grid, op, bands, partials);
  add_splits(context, partials, bands.splits.count, entries, op.grad_x);
}

VCFAST_INSTANTIATE(LinearGradient);

}  // namespace vcfast::cuda
