// The way back through GroupRows, a warp for each row. For y = x / |x| and a gradient g with
// respect to y, the gradient with respect to x is (g - (g . y) y) / |x|.
#include "cuda/backend.h"
#include "cuda/launch.cuh"
#include "cuda/reduce.cuh"

namespace vcfast::cuda {
namespace {

template <class T>
__global__ void ungroup_kernel(UngroupGradient<T> op) {
  const Index width = op.grad_x.columns;
  const Index kept_rows = op.classes.starts[*op.classes.count];
  for (Index i = warp_in_grid(); i < op.grad_x.rows; i += warps_in_grid()) {
    T* grad_row = op.grad_x.row(op.order[i]);
    if (i >= kept_rows || (op.normalize && op.lengths[i] == 0)) {
      for (Index f = lane(); f < width; f += kWarpSize) grad_row[f] = 0;
      continue;
    }
    const T* gradient = op.grad_grouped + i * width;
    if (!op.normalize) {
      for (Index f = lane(); f < width; f += kWarpSize) grad_row[f] = gradient[f];
      continue;
    }
    const T* unit = op.grouped.row(i);
    double along = 0;
    for (Index f = lane(); f < width; f += kWarpSize) along += double(gradient[f]) * unit[f];
    along = warp_sum(along);
    const double scale = 1 / op.lengths[i];
    for (Index f = lane(); f < width; f += kWarpSize) {
      grad_row[f] = T((gradient[f] - along * unit[f]) * scale);
    }
  }
}

}  // namespace

template <class T>
void run(const Context& context, const UngroupGradient<T>& op) {
  launch(context, ungroup_kernel<T>, grid_of_warps(context, op.grad_x.rows), op);
}

VCFAST_INSTANTIATE(UngroupGradient);

}  // namespace vcfast::cuda
