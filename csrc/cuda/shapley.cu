// Shapley values (operations.h). A warp has one split of one row's support vectors, one to a lane.
// It keeps each node's whole product in registers, and divides a column's factor out again. Only
// its first lane writes, to sums that no other warp has.
#include "cuda/backend.h"
#include "cuda/reduce.cuh"
#include "cuda/split_sum.cuh"

namespace vcfast::cuda {
namespace {

template <class T>
VCFAST_DEVICE T present_factor(const Shapley<T>& op, const T* x, Index column, Index i, T gamma) {
  T sum = 0;
  for (Index f = op.feature_starts[column]; f < op.feature_starts[column + 1]; ++f) {
    sum = add_feature(op.kernel.measure, sum, x[f], op.vectors[f * op.count + i]);
  }
  return std::exp(-gamma * sum);
}

// A factor of zero makes the product zero, and also that column's excess.
template <class T>
VCFAST_DEVICE void add_support_vectors(const Shapley<T>& op, const T* x, Index i, T multiplier,
                                       double* sums) {
  const T gamma = op.kernel.template checked_gamma<T>();
  T products[kMostShapleyNodes];
  unrolled<kMostShapleyNodes>(
      [&](int q) { products[q] = q < op.nodes ? multiplier * op.weights[q] : 0; });
  for (Index j = 0; j < op.columns; ++j) {
    const T absent = op.absent[j * op.count + i];
    const T excess = present_factor(op, x, j, i, gamma) - absent;
    unrolled<kMostShapleyNodes>([&](int q) {
      if (q < op.nodes) products[q] *= absent + op.abscissas[q] * excess;
    });
  }
  for (Index j = 0; j < op.columns; ++j) {
    const T absent = op.absent[j * op.count + i];
    const T excess = present_factor(op, x, j, i, gamma) - absent;
    T others = 0;
    unrolled<kMostShapleyNodes>([&](int q) {
      if (q < op.nodes && products[q] != 0)
        others += products[q] / (absent + op.abscissas[q] * excess);
    });
    const double total = warp_sum(double(excess * others));
    if (lane() == 0) sums[j] += total;
  }
}

template <class T>
__global__ void shapley_kernel(Shapley<T> op, Index splits, double* partials) {
  for (Index task = warp_in_grid(); task < splits * op.x.rows; task += warps_in_grid()) {
    const Index split = task / op.x.rows, row = task % op.x.rows;
    for (int side = 0; side < 2; ++side) {
      const Index own = op.pairs[2 * row + side], rival = op.pairs[2 * row + 1 - side];
      const Index end = op.starts[own + 1];
      for (Index first = op.starts[own] + split * kWarpSize; first < end;
           first += splits * kWarpSize) {
        const Index i = min_of(first + lane(), end - 1);
        const T multiplier = first + lane() < end ? op.multipliers[rival * op.count + i] : 0;
        add_support_vectors(op, op.x.row(row), i, side ? -multiplier : multiplier,
                            partials + task * op.columns);
      }
    }
  }
}

}  // namespace

template <class T>
void run(const Context& context, const Shapley<T>& op) {
  const Index entries = op.x.rows * op.columns;
  if (entries == 0 || op.count == 0) return fill_with_zeros(context, op.out, entries);
  const Index blocks = ceil_div(op.x.rows * kWarpSize, kBlockThreads);
  const Index splits = plan_splits(context, op.count, 2 * kWarpSize, blocks, entries).count;
  double* partials = splits == 1 ? op.out : context.scratch<double>(splits * entries);
  fill_with_zeros(context, partials, splits * entries);
  launch(context, shapley_kernel<T>, grid_of_warps(context, splits * op.x.rows), op, splits,
         partials);
  if (splits > 1) add_splits(context, partials, splits, entries, op.out);
}

VCFAST_INSTANTIATE(Shapley);

}  // namespace vcfast::cuda
