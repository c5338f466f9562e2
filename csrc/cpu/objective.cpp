// The paper's two objectives, with their gradients to the logits (common/softmax_adam.h).
#include "common/softmax_adam.h"
#include "cpu/backend.h"
#include "cpu/memory.h"
#include "cpu/parallel.h"
#include "cpu/tile.h"

namespace vcfast::VCFAST_ISA {
namespace {

// Rows whose sum is one task, whatever the number of threads, so that the bits stay the same.
constexpr Index kSumRows = 4096;

template <class T>
int side_of(const Objective<T>& op, Index row) {
  return op.on_second_side && op.on_second_side[row];
}

template <class T>
void softmax(const Objective<T>& op, double* weights) {
  double greatest[2] = {-DBL_MAX, -DBL_MAX};
  double sums[2] = {0, 0};
  for (Index i = 0; i < op.x.rows; ++i) {
    greatest[side_of(op, i)] = std::max<double>(greatest[side_of(op, i)], op.logits[i]);
  }
  for (Index i = 0; i < op.x.rows; ++i) weights[i] = op.logits[i] - greatest[side_of(op, i)];
  exponentiate(weights, op.x.rows);
  for (Index i = 0; i < op.x.rows; ++i) sums[side_of(op, i)] += weights[i];
  for (Index i = 0; i < op.x.rows; ++i) weights[i] /= sums[side_of(op, i)];
}

// Some features of a row, measured from the first row.
template <class T>
VCFAST_INLINE Vec<double> centred(Matrix<const T> x, Index row, Index at) {
  return load_wide(x.row(row) + at, x.columns - at) - load_wide(x.data + at, x.columns - at);
}

// out = X (X' coefficients) on the centred rows.
template <class T>
void multiply_linear(const Context& context, Matrix<const T> x, const T* coefficients,
                     double* out) {
  const int threads = threads_for(context.threads, double(x.rows) * double(x.columns));
  const Index width = round_up(x.columns, kLanes<double>);
  const Index tasks = ceil_div(x.rows, kSumRows);
  std::vector<double> direction(tasks * width);
  parallel_for(threads, tasks, [&](Index task) {
    double* part = direction.data() + task * width;
    for (Index i = task * kSumRows; i < std::min(x.rows, (task + 1) * kSumRows); ++i) {
      for (Index at = 0; at < width; at += kLanes<double>) {
        store(part + at, load(part + at) + double(coefficients[i]) * centred(x, i, at));
      }
    }
  });
  for (Index task = 1; task < tasks; ++task) {
    for (Index at = 0; at < width; ++at) direction[at] += direction[task * width + at];
  }
  parallel_ranges(threads, x.rows, 1, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) {
      Vec<double> sum{};
      for (Index at = 0; at < width; at += kLanes<double>) {
        sum += load(&direction[at]) * centred(x, i, at);
      }
      out[i] = lane_sum(sum);
    }
  });
}

// out = (K + ridge) op.coefficients.
template <class T>
void multiply(const Context& context, const Objective<T>& op, double* out) {
  if (op.kernel.is_linear()) {
    multiply_linear(context, op.x, op.coefficients, out);
  } else {
    run(context, Product<T>{{op.kernel, {op.x}, {op.x}}, op.coefficients, out});
  }
  for (Index i = 0; i < op.x.rows; ++i) out[i] += op.ridge * op.coefficients[i];
}

template <class T>
double diagonal_entry(const Objective<T>& op, Index row) {
  const Matrix<const T> x = op.x;
  if (op.kernel.measure == Measure::stored) return x.row(row)[row];
  if (op.kernel.profile == Profile::relative_decay) return 0;
  Vec<double> length_sq{};
  for (Index at = 0; at < x.columns; at += kLanes<double>) {
    const Vec<double> part =
        op.kernel.is_linear() ? centred(x, row, at) : load_wide(x.row(row) + at, x.columns - at);
    length_sq += part * part;
  }
  if (op.kernel.is_linear()) return lane_sum(length_sq);
  return integer_power(*op.kernel.gamma * lane_sum(length_sq) + op.kernel.coef0, op.kernel.degree);
}

// Takes A w, finds the farthest row m, and leaves A (w - e_m). Returns that row's distance.
template <class T>
double subtract_farthest(const Context& context, const Objective<T>& op, double* products) {
  const Index n = op.x.rows;
  double centre_sq = 0;
  for (Index i = 0; i < n; ++i) centre_sq += op.coefficients[i] * products[i];
  Buffer<double> work(n);
  double greatest = -DBL_MAX;
  for (Index i = 0; i < n; ++i) {
    work[i] = diagonal_entry(op, i) + op.ridge - 2 * products[i] + centre_sq;
    greatest = greater(greatest, work[i]);
  }
  Index farthest = 0;
  while (farthest + 1 < n && work[farthest] < tie_threshold<T>(greatest)) ++farthest;

  op.coefficients[farthest] -= 1;
  if (op.kernel.is_linear() || op.kernel.measure == Measure::stored) {
    multiply(context, op, products);  // no more expensive than reading the input again
    return greatest;
  }
  const T one = 1;
  const Matrix<const T> row{op.x.row(farthest), 1, op.x.columns};
  run(context, Product<T>{{op.kernel, {op.x}, {row}}, &one, work.data()});
  for (Index i = 0; i < n; ++i) products[i] -= work[i];
  products[farthest] -= op.ridge;
  return greatest;
}

}  // namespace

template <class T>
void run(const Context& context, const Objective<T>& op) {
  const Index n = op.x.rows;
  Buffer<double> weights(n);
  Buffer<double> gradient(n);
  softmax(op, weights.data());
  for (Index i = 0; i < n; ++i) op.coefficients[i] = T(side_of(op, i) ? -weights[i] : weights[i]);
  multiply(context, op, gradient.data());
  if (!op.on_second_side) *op.value = T(subtract_farthest(context, op, gradient.data()));

  double means[2] = {0, 0};
  for (Index i = 0; i < n; ++i) {
    if (side_of(op, i)) gradient[i] = -gradient[i];
    means[side_of(op, i)] += weights[i] * gradient[i];
  }
  if (op.on_second_side) *op.value = T(means[0] + means[1]);
  for (Index i = 0; i < n; ++i) {
    op.grad_logits[i] = T(2 * weights[i] * (gradient[i] - means[side_of(op, i)]));
  }
}

VCFAST_INSTANTIATE(Objective);

}  // namespace vcfast::VCFAST_ISA
