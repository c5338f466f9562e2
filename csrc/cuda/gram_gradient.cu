// The derivative with respect to K. Each entry gathers its own terms, so nothing is scattered: rows
// of two classes meet in one pair, and rows of one class meet in all of that class's pairs.
#include "cuda/backend.h"
#include "cuda/launch.cuh"
#include "cuda/reduce.cuh"

namespace vcfast::cuda {
namespace {

constexpr int kNoClass = -1;

// Small classes mean few entries within a class, each with many terms, so a warp shares the terms.
// Larger ones have enough entries to give one to each thread, whose loads are then coalesced.
constexpr Index kSmallClassRows = 16;

VCFAST_DEVICE bool is_small(Classes classes, int number) {
  return classes.starts[number + 1] - classes.starts[number] <= kSmallClassRows;
}

VCFAST_DEVICE int find_class(Classes classes, Index row) {
  Index low = 0, high = *classes.count;
  if (row >= classes.starts[high]) return kNoClass;
  while (high - low > 1) {
    const Index middle = (low + high) / 2;
    if (classes.starts[middle] <= row) {
      low = middle;
    } else {
      high = middle;
    }
  }
  return int(low);
}

// The terms of rows i and j of class `own` against the classes first, first + stride, and so on.
template <class T>
VCFAST_DEVICE double within_class(const GramGradient<T>& op, int own, Index i, Index j, int first,
                                  int stride) {
  const Index others = *op.classes.count - 1;
  double sum = 0;
#pragma unroll 4
  for (Index k = first; k < others; k += stride) {
    const Index other = k < own ? k : k + 1;
    const double* weights = op.weights + other * op.out.rows;
    sum += op.grad_distance_sq[pair_number(own, other)] * (weights[i] * weights[j]);
  }
  return sum;
}

template <class T>
VCFAST_DEVICE void write_with_ball(const GramGradient<T>& op, Index i, Index j, double entry) {
  if (op.ball_weights) {
    const double* theta = op.ball_weights;
    entry += *op.grad_radius_sq * ((i == j ? theta[i] : 0.0) - theta[i] * theta[j]);
  }
  op.out.row(i)[j] = T(entry);
}

// A warp for each row. Also records each row's class, for the next kernel.
template <class T>
__global__ void small_classes_kernel(GramGradient<T> op, int* class_of) {
  for (Index i = warp_in_grid(); i < op.out.rows; i += warps_in_grid()) {
    const int own = find_class(op.classes, i);
    if (lane() == 0) class_of[i] = own;
    if (own == kNoClass || !is_small(op.classes, own)) continue;
    for (Index j = op.classes.starts[own]; j < op.classes.starts[own + 1]; ++j) {
      const double entry = warp_sum(within_class(op, own, i, j, lane(), kWarpSize));
      if (lane() == 0) write_with_ball(op, i, j, entry);
    }
  }
}

template <class T>
__global__ void other_entries_kernel(GramGradient<T> op, const int* class_of) {
  const Index rows = op.out.rows;
  for_each_entry(rows, rows, [&](Index i, Index j) {
    const int a = class_of[i], b = class_of[j];
    if (a == kNoClass || b == kNoClass) {
      op.out.row(i)[j] = 0;
    } else if (a != b) {
      const double weights = op.weights[b * rows + i] * op.weights[a * rows + j];
      write_with_ball(op, i, j, -op.grad_distance_sq[pair_number(a, b)] * weights);
    } else if (!is_small(op.classes, a)) {
      write_with_ball(op, i, j, within_class(op, a, i, j, 0, 1));
    }
  });
}

}  // namespace

template <class T>
void run(const Context& context, const GramGradient<T>& op) {
  const Index rows = op.out.rows;
  if (rows == 0) return;
  int* class_of = context.scratch<int>(rows);
  launch(context, small_classes_kernel<T>, grid_of_warps(context, rows), op, class_of);
  launch(context, other_entries_kernel<T>, grid_of_threads(context, rows * rows), op, class_of);
}

VCFAST_INSTANTIATE(GramGradient);

}  // namespace vcfast::cuda
