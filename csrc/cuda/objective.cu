// The paper's objectives at given logits (softmax_adam.h). The whole device computes K u, and one
// block does the O(rows) work before and after it.
#include "common/softmax_adam.h"
#include "cuda/backend.h"
#include "cuda/reduce.cuh"
#include "cuda/split_sum.cuh"
#include "cuda/tile.cuh"

namespace vcfast::cuda {
namespace {

constexpr int kOneBlockThreads = 512;

// Each has one entry for each row.
struct Vectors {
  double* weights;
  double* product;  // K (s w)
  double* entries;  // the ball's: K's diagonal at first, and then its farthest row
};

template <class T>
VCFAST_DEVICE bool is_second(const Objective<T>& op, Index i) {
  return op.on_second_side && op.on_second_side[i];
}

// In the kernels of one block a thread always has the same rows, so their values need no barrier.
template <class T, class Body>
VCFAST_DEVICE void for_own_rows(const Objective<T>& op, Body body) {
  for (Index i = BlockTeam::rank(); i < op.x.rows; i += BlockTeam::size()) body(int(i));
}

// Sets the weights, and the coefficients s w.
template <class T>
__global__ void __launch_bounds__(kOneBlockThreads) softmax_kernel(Objective<T> op, Vectors at) {
  BySide<Least<double>> negated_top;
  for_own_rows(op, [&](int i) {
    negated_top.update(is_second(op, i), [&](auto& top) { top.offer(-double(op.logits[i]), i); });
  });
  BlockTeam::reduce(negated_top.first, negated_top.second);

  BySide<Sum<double>> total;
  for_own_rows(op, [&](int i) {
    const double weight = std::exp(op.logits[i] + negated_top.of(is_second(op, i)).value);
    at.weights[i] = weight;
    total.update(is_second(op, i), [&](auto& sum) { sum.add(weight); });
  });
  BlockTeam::reduce(total.first, total.second);

  for_own_rows(op, [&](int i) {
    at.weights[i] /= total.of(is_second(op, i)).value;
    op.coefficients[i] = T(is_second(op, i) ? -at.weights[i] : at.weights[i]);
  });
}

// The linear kernel is taken as K = y y', where y is x less its first row.
template <class T>
VCFAST_DEVICE double shifted(Matrix<const T> x, Index i, Index feature) {
  return double(x.row(i)[feature]) - double(x.data[feature]);
}

// partials[split] = the sum of s_i w_i y_i over the split's rows.
template <class T>
__global__ void sum_splits_kernel(Objective<T> op, Vectors at, Splits splits, double* partials) {
  for_each_entry(splits.count, op.x.columns, [&](Index split, Index feature) {
    const Index end = min_of((split + 1) * splits.terms_each, op.x.rows);
    double sum = 0;
#pragma unroll 4
    for (Index i = split * splits.terms_each; i < end; ++i) {
      sum += (is_second(op, i) ? -at.weights[i] : at.weights[i]) * shifted(op.x, i, feature);
    }
    partials[split * op.x.columns + feature] = sum;
  });
}

template <class T>
__global__ void project_kernel(Matrix<const T> x, const double* combination, double* product) {
  for (Index i = warp_in_grid(); i < x.rows; i += warps_in_grid()) {
    double sum = 0;
    for (Index feature = lane(); feature < x.columns; feature += kWarpSize) {
      sum += shifted(x, i, feature) * combination[feature];
    }
    sum = warp_sum(sum);
    if (lane() == 0) product[i] = sum;
  }
}

template <class T>
void linear_product(const Context& context, const Objective<T>& op, Vectors at) {
  const Index width = op.x.columns;
  if (width == 0) return fill_with_zeros(context, at.product, op.x.rows);
  // A thread adds the rows of a split and then another adds the splits, so both should be few.
  const Index granule = Index(std::sqrt(double(op.x.rows)));
  const Splits splits =
      plan_splits(context, op.x.rows, granule, ceil_div(width, kBlockThreads), width);
  double* combination = context.scratch<double>((splits.count + 1) * width);
  double* partials = combination + width;
  launch(context, sum_splits_kernel<T>, grid_of_threads(context, splits.count * width), op, at,
         splits, partials);
  add_splits(context, partials, splits.count, width, combination);
  launch(context, project_kernel<T>, grid_of_warps(context, op.x.rows), op.x, combination,
         at.product);
}

// K_ij, computed by a warp.
template <class T>
VCFAST_DEVICE double kernel_entry(const Kernel& kernel, Matrix<const T> x, Index i, Index j) {
  if (kernel.measure == Measure::stored) return x.row(j)[i];
  double sum = 0;
  for (Index feature = lane(); feature < x.columns; feature += kWarpSize) {
    sum = kernel.is_linear()
              ? sum + shifted(x, i, feature) * shifted(x, j, feature)
              : add_feature<double>(kernel.measure, sum, x.row(i)[feature], x.row(j)[feature]);
  }
  sum = warp_sum(sum);
  if (!kernel.is_linear()) with_profile<T>(kernel, [&](auto profile) { sum = profile(T(sum)); });
  return sum;
}

// entries = K's row number *row, or its diagonal if that is null.
template <class T>
__global__ void entries_kernel(Objective<T> op, const int* row, double* entries) {
  for (Index i = warp_in_grid(); i < op.x.rows; i += warps_in_grid()) {
    const double entry = kernel_entry(op.kernel, op.x, i, row ? *row : i);
    if (lane() == 0) entries[i] = entry;
  }
}

// Takes grad_weight(i), half the value's derivative with respect to w_i, through the softmax.
// Returns its mean under the weights, summed over the sides.
template <class T, class GradWeight>
VCFAST_DEVICE double write_grad_logits(const Objective<T>& op, Vectors at, GradWeight grad_weight) {
  BySide<Sum<double>> mean;
  for_own_rows(op, [&](int i) {
    const double term = at.weights[i] * grad_weight(i);
    mean.update(is_second(op, i), [&](auto& sum) { sum.add(term); });
  });
  BlockTeam::reduce(mean.first, mean.second);
  for_own_rows(op, [&](int i) {
    op.grad_logits[i] = T(2 * at.weights[i] * (grad_weight(i) - mean.of(is_second(op, i)).value));
  });
  return mean.first.value + mean.second.value;
}

template <class T>
__global__ void __launch_bounds__(kOneBlockThreads) hulls_kernel(Objective<T> op, Vectors at) {
  const double value = write_grad_logits(op, at, [&](int i) {
    return (is_second(op, i) ? -at.product[i] : at.product[i]) + op.ridge * at.weights[i];
  });
  if (BlockTeam::rank() == 0) *op.value = T(value);
}

template <class T>
__global__ void __launch_bounds__(kOneBlockThreads)
    farthest_row_kernel(Objective<T> op, Vectors at, int* farthest) {
  const auto product = [&](int i) { return at.product[i] + op.ridge * at.weights[i]; };
  const auto reach = [&](int i) { return at.entries[i] + op.ridge - 2 * product(i); };
  Sum<double> centre_sq;
  Least<double> negated_reach;
  for_own_rows(op, [&](int i) {
    centre_sq.add(at.weights[i] * product(i));
    negated_reach.offer(-reach(i), i);
  });
  BlockTeam::reduce(centre_sq, negated_reach);

  const double greatest = centre_sq.value - negated_reach.value;
  Least<float> first_tie;
  for_own_rows(op, [&](int i) {
    if (centre_sq.value + reach(i) >= tie_threshold<T>(greatest)) first_tie.offer(0, i);
  });
  BlockTeam::reduce(first_tie);
  if (BlockTeam::rank() != 0) return;
  *op.value = T(greatest);
  *farthest = first_tie.position == kNowhere ? 0 : first_tie.position;  // NaN ties with nothing
}

template <class T>
__global__ void __launch_bounds__(kOneBlockThreads)
    ball_kernel(Objective<T> op, Vectors at, const int* farthest) {
  const auto coefficient = [&](int i) { return at.weights[i] - (i == *farthest ? 1 : 0); };
  write_grad_logits(
      op, at, [&](int i) { return at.product[i] - at.entries[i] + op.ridge * coefficient(i); });
  for_own_rows(op, [&](int i) { op.coefficients[i] = T(coefficient(i)); });
}

}  // namespace

template <class T>
void run(const Context& context, const Objective<T>& op) {
  const Index rows = op.x.rows;
  if (rows >= kNowhere) throw std::invalid_argument("x has too many rows for CUDA: 2^31 or more");
  double* scratch = context.scratch<double>(3 * rows);
  const Vectors at{scratch, scratch + rows, scratch + 2 * rows};
  const Grid one_block{1, int(min_of<Index>(round_up(rows, kWarpSize), kOneBlockThreads)),
                       sizeof(BlockTeam::Shared)};

  launch(context, softmax_kernel<T>, one_block, op, at);
  if (op.kernel.is_linear()) {
    linear_product(context, op, at);
  } else {
    run(context, Product<T>{{op.kernel, {op.x}, {op.x}}, op.coefficients, at.product});
  }
  if (op.on_second_side) return launch(context, hulls_kernel<T>, one_block, op, at);

  int* farthest = context.scratch<int>(1);
  launch(context, entries_kernel<T>, grid_of_warps(context, rows), op, nullptr, at.entries);
  launch(context, farthest_row_kernel<T>, one_block, op, at, farthest);
  launch(context, entries_kernel<T>, grid_of_warps(context, rows), op, farthest, at.entries);
  launch(context, ball_kernel<T>, one_block, op, at, farthest);
}

VCFAST_INSTANTIATE(Objective);

}  // namespace vcfast::cuda
