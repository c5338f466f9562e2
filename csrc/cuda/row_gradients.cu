// The stages of row_gradients.cuh, each as an operation of its own.
#include "cuda/backend.h"
#include "cuda/classes.cuh"
#include "cuda/launch.cuh"
#include "cuda/row_gradients.cuh"

namespace vcfast::cuda {
namespace {

__global__ void find_classes_kernel(Classes classes, Index rows, int* class_of) {
  for (Index i = thread_in_grid(); i < rows; i += threads_in_grid()) {
    const bool has_class = i < classes.starts[*classes.count];
    class_of[i] = has_class ? int(class_containing(classes, i)) : kNoClass;
  }
}

struct StoredTerms {
  const double* of_distances;
  const double* of_radius;
  const double* of_scatter;

  VCFAST_DEVICE double grad_distance_sq(Index a, Index b) const {
    return of_distances[pair_number(a, b)];
  }
  VCFAST_DEVICE double grad_radius_sq() const { return *of_radius; }
  VCFAST_DEVICE double grad_scatter() const { return *of_scatter; }
};

template <class T>
__global__ void __launch_bounds__(kBlockThreads, 1)
    gram_gradient_kernel(GramGradient<T> op, const int* class_of) {
  for (Index i = warp_in_grid(); i < op.out.rows; i += warps_in_grid()) {
    gram_gradient_row(op, StoredTerms{op.grad_distance_sq, op.grad_radius_sq, op.grad_scatter},
                      class_of, i);
  }
}

template <class T>
__global__ void __launch_bounds__(kBlockThreads, 1) linear_gradient_kernel(LinearGradient<T> op) {
  for (Index first = Index(blockIdx.x) * kRowsPerBlock; first < op.x.rows;
       first += warps_in_grid()) {
    linear_gradient_rows(op, first);
  }
}

template <class T>
__global__ void ungroup_kernel(UngroupGradient<T> op) {
  for (Index i = warp_in_grid(); i < op.grad_x.rows; i += warps_in_grid()) ungroup_row(op, i);
}

}  // namespace

template <class T>
void run(const Context& context, const GramGradient<T>& op) {
  const Index rows = op.out.rows;
  int* class_of = context.scratch<int>(rows);
  launch(context, find_classes_kernel, grid_of_threads(context, rows), op.classes, rows, class_of);
  launch(context, gram_gradient_kernel<T>, grid_of_warps(context, rows), op, class_of);
}

template <class T>
void run(const Context& context, const LinearGradient<T>& op) {
  launch(context, linear_gradient_kernel<T>,
         grid_of_blocks(context, ceil_div(op.x.rows, kRowsPerBlock), kBlockThreads,
                        sizeof(LinearGradientMemory<T>)),
         op);
}

template <class T>
void run(const Context& context, const UngroupGradient<T>& op) {
  launch(context, ungroup_kernel<T>, grid_of_warps(context, op.grad_x.rows), op);
}

VCFAST_INSTANTIATE(GramGradient);
VCFAST_INSTANTIATE(LinearGradient);
VCFAST_INSTANTIATE(UngroupGradient);

}  // namespace vcfast::cuda
