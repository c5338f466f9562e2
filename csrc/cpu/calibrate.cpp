// Newton's method on the log loss of a softmax, whose logits are bias_c - slope margin_c.
// The floor is an exponential for each class and row in each of about three steps.
#include <vector>

#include "cpu/backend.h"
#include "cpu/exp.h"
#include "cpu/memory.h"
#include "cpu/parallel.h"
#include "cpu/tile.h"

namespace vcfast::VCFAST_ISA {
namespace {

using Doubles = std::vector<double>;

constexpr double kTolerance = 0.01;  // a share of the loss, which the last step then cuts far down
constexpr int kMostSteps = 50;
constexpr double kLeastExponent = -60;  // smaller terms add nothing

// Overwrites a positive definite matrix, of which it reads the lower triangle, and the right side.
void solve_by_cholesky(Doubles& matrix, Doubles& side) {
  const Index n = Index(side.size());
  for (Index i = 0; i < n; ++i) {
    double* row = &matrix[i * n];
    for (Index j = 0; j < i; ++j) {
      row[j] = (row[j] - wide_dot(row, &matrix[j * n], j)) / matrix[j * n + j];
    }
    row[i] = std::sqrt(std::fmax(row[i] - wide_dot(row, row, i), DBL_EPSILON * row[i]));
    side[i] = (side[i] - wide_dot(row, side.data(), i)) / row[i];
  }
  for (Index i = n - 1; i >= 0; --i) {
    side[i] /= matrix[i * n + i];
    for (Index j = 0; j < i; ++j) side[j] -= matrix[i * n + j] * side[i];
  }
}

template <class T>
class LogLoss {
 public:
  void minimise(const Calibrate<T>& op, Index candidate) {
    op_ = &op;
    margins_ = op.margins + candidate * op.classes * op.rows;
    for (Doubles* block : {&chances_, &expected_}) block->resize(op.classes * kBlockRows);
    double* point = op.points + candidate * op.parameters;
    Doubles step(op.parameters), trial(op.parameters);
    double least = INFINITY;
    for (int taken = 0; taken < kMostSteps; ++taken) {
      for (Index p = 0; p < op.parameters; ++p) trial[p] = point[p] + step[p];
      const double value = evaluate(trial.data());
      if (taken == 0 && (!op.is_fitted || !std::isfinite(value))) {
        least = value;
        break;
      }
      if (!(value < least)) {
        for (double& entry : step) entry /= 2;
        continue;
      }
      std::copy(trial.begin(), trial.end(), point);
      for (Index p = 0; p < op.parameters; ++p) step[p] = -gradient_[p];
      solve_by_cholesky(hessian_, step);
      const double fall = -wide_dot(step.data(), gradient_.data(), op.parameters);
      least = value;
      if (fall < kTolerance * value) {
        for (Index p = 0; p < op.parameters; ++p) point[p] += step[p];
        least -= fall / 2;
        break;
      }
    }
    op.losses[candidate] = least;
  }

 private:
  static constexpr Index kBlockRows = 128;
  // With fewer classes, most of a register tile would be empty.
  static constexpr Index kManyClasses = 32;

  // Returns the loss, and sets the gradient and the Hessian's lower triangle.
  double evaluate(const double* point) {
    const Index size = op_->parameters;
    gradient_.assign(size, 0);
    hessian_.assign(size * size, 0);
    hessian_[0] = 1e-9;
    double value = 0;
    for (Index first = 0; first < op_->rows; first += kBlockRows) {
      const Index count = std::min(kBlockRows, op_->rows - first);
      for (Index at = 0; at < count; at += kLanes<double>)
        value += add_rows(point, first, at, count);
      size > kManyClasses ? subtract_products_in_tiles(count) : subtract_products(count);
    }
    for (Index p = 1; p < size; ++p) {
      value += op_->penalty / 2 * point[p] * point[p];
      gradient_[p] += op_->penalty * point[p];
      hessian_[p * size + p] += op_->penalty;
    }
    return value;
  }

  // Takes each row's weight times the outer product of its chances from the Hessian.
  void subtract_products(Index count) {
    const Index size = op_->parameters;
    for (Index a = 1; a < size; ++a) {
      for (Index b = 1; b <= a; ++b) {
        hessian_[a * size + b] -=
            wide_dot(&expected_[(a - 1) * kBlockRows], &chances_[(b - 1) * kBlockRows], count);
      }
    }
  }

  // The same in register tiles, which enough classes can fill.
  void subtract_products_in_tiles(Index count) {
    constexpr Index kWidth = kPanelRows<double>;
    const Index k = op_->classes, size = op_->parameters;
    for (Index c = 0; c < k; ++c) {
      std::fill_n(expected_.data() + c * kBlockRows + count, kBlockRows - count, 0.0);
    }
    const Matrix<const double> chances{chances_.data(), k, kBlockRows};
    const Matrix<const double> expected{expected_.data(), k, kBlockRows};
    double* panel = panel_.reserve(kBlockRows * kWidth);
    double* products = products_.reserve((k + kTileRows) * kWidth);
    for (Index left = 0; left < k; left += kWidth) {
      pack_rows<kWidth, double>(chances, left, nullptr, panel);
      measure_against_panel<Measure::dot>(expected, left, k, panel, products);
      for (Index a = left; a < k; ++a) {
        for (Index b = left; b < std::min(left + kWidth, a + 1); ++b) {
          hessian_[(a + 1) * size + b + 1] -= products[(a - left) * kWidth + b - left];
        }
      }
    }
  }

  // Takes a vector of a block's rows. Lanes past the end have no weight.
  double add_rows(const double* point, Index first, Index at, Index count) {
    using V = Vec<double>;
    const Index k = op_->classes, size = op_->parameters;
    const auto of_class = [&](const double* table, Index c) {
      return load_up_to(table + c * op_->rows + first + at, count - at);
    };
    const auto logit = [&](Index c) {
      return (size > 1 ? point[c + 1] : 0) - point[0] * of_class(margins_, c);
    };
    V largest = logit(0), sum{}, mean{}, variance{}, value{}, target_margin{};
    for (Index c = 1; c < k; ++c) largest = greater(largest, logit(c));
    for (Index c = 0; c < k; ++c) {
      const V below = logit(c) - largest, margin = of_class(margins_, c);
      const V chance = Exponential<double>(greater(splat(kLeastExponent), below)).value();
      store(&chances_[c * kBlockRows + at], chance);
      sum += chance;
      mean += chance * margin;
      value -= of_class(op_->targets, c) * below;
      target_margin += of_class(op_->targets, c) * margin;
    }
    const V weight = of_class(op_->weights, 0), inverse = 1 / sum;
    mean *= inverse;
    for (Index c = 0; c < k; ++c) {
      const V chance = load(&chances_[c * kBlockRows + at]) * inverse, expected = weight * chance;
      const V deviation = of_class(margins_, c) - mean;
      variance += expected * deviation * deviation;
      if (size == 1) continue;
      store(&chances_[c * kBlockRows + at], chance);
      store(&expected_[c * kBlockRows + at], expected);
      gradient_[c + 1] += lane_sum(expected - of_class(op_->targets, c));
      hessian_[(c + 1) * size] -= lane_sum(expected * deviation);
      hessian_[(c + 1) * (size + 1)] += lane_sum(expected);
    }
    gradient_[0] += lane_sum(target_margin - weight * mean);
    hessian_[0] += lane_sum(variance);
    for (int lane = 0; lane < kLanes<double>; ++lane)
      value[lane] += weight[lane] * std::log(sum[lane]);
    return lane_sum(value);
  }

  const Calibrate<T>* op_ = nullptr;
  const double* margins_ = nullptr;
  Doubles gradient_, hessian_;
  Doubles chances_, expected_;  // [classes, kBlockRows]; the second is times the rows' weights
  Buffer<double> panel_, products_;
};

}  // namespace

template <class T>
void run(const Context& context, const Calibrate<T>& op) {
  constexpr double kWorkPerEntry = 50;
  const double entries = double(op.candidates) * double(op.classes) * double(op.rows);
  parallel_for_with<LogLoss<T>>(
      threads_for(context.threads, kWorkPerEntry * entries), op.candidates,
      [&](LogLoss<T>& loss, Index candidate) { loss.minimise(op, candidate); });
}

VCFAST_INSTANTIATE(Calibrate);

}  // namespace vcfast::VCFAST_ISA
