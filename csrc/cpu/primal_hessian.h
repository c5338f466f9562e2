// Estimates of the squared hinge's Hessian, which is R plus the sum of cost_i v v' over the active
// rows: those with a positive slack. Here v is phi_i followed by 1, for the intercept.
#pragma once

#include "common/random.h"
#include "cpu/primal_passes.h"
#include "cpu/regulariser.h"

namespace vcfast::VCFAST_ISA {

// The whole matrix, from all active rows if they are few, and else from a sample. Few rows cross
// their margin in a step, so it is updated by those that have changed.
template <class Passes>
class FullHessian {
 public:
  FullHessian(const Passes& passes, const Regulariser& regulariser, int threads)
      : passes_(passes), regulariser_(regulariser), threads_(threads) {
    sample_.weights.resize(passes.shape.rows);
  }

  // Returns whether an update would take less time than the steps since the last one did.
  bool is_worth_updating(const Vector& active_costs, Index steps) const {
    const Sample next = draw(active_costs);
    const Index changed = count_changes(next);
    if (double(changed) <= (next.is_partial() ? kLeastChangedShare * double(next.size) : 0))
      return false;
    const double rows = double(std::min(changed, next.size));
    const double products = rows * width() * width() / 2, factoring = std::pow(width(), 3) / 6;
    return products + factoring < double(steps) * step_work();
  }

  // `active_costs` is 0 for the rows that are not active.
  void update(const Vector& active_costs) {
    Sample next = draw(active_costs);
    Vector changes = next.weights;
    if (next.least_weight == sample_.least_weight && count_changes(next) < next.size) {
      add_scaled(threads_, changes, -1, sample_.weights);
    } else {
      loss_.set_zero(passes_.shape.width + 1, threads_);
      // A basis row that lies apart has few rows near it, and a sample may have none of them.
      if (next.is_partial()) regulariser_.add_basis_rows(next.least_weight, loss_);
    }
    passes_.add_products(changes, loss_);
    sample_ = std::move(next);
    rescale(1);
  }

  // Takes the costs to be `scale` times those of the last update.
  void rescale(double scale) {
    const Index size = passes_.shape.width + 1;
    const double damping = kDamping * std::sqrt(double(size)) * scale;
    root_ = loss_;
    root_.scale(scale);
    regulariser_.complete(root_);
    for (Index j = 0; j < size; ++j) root_.row(j)[j] += damping * loss_.row(j)[j];
    double& intercept = root_.row(size - 1)[size - 1];
    if (!(intercept > 0)) intercept = 1;  // no row is active
    root_.factor(kDamping);
  }

  // Multiplies a vector by the inverse.
  void solve(Vector& vector) const {
    root_.solve(vector.data());
    regulariser_.constrain(vector.data());
  }

  // Whether the estimate has the right size. If not, L-BFGS scales it by the last step.
  static constexpr bool kKnowsScale = true;

 private:
  // This share of the diagonal is added to it, which outweighs the round-off of the sums.
  static constexpr double kDamping = 1e-13;
  // A sample has up to this many rows for each weight, for a relative error of about a third.
  static constexpr double kRowsPerWeight = 8;
  // A narrow Hessian gets more rows, until it takes about half as long as this many steps.
  static constexpr double kStepsPerSample = 8;
  // A change to fewer of a sample's rows than this share is lost in the sample's own error.
  static constexpr double kLeastChangedShare = 0.1;
  // A step waits for memory, and takes as long as this many multiply-adds for each entry of phi.
  static constexpr double kStepWorkPerEntry = 5;

  struct Sample {
    Vector weights;  // under which the drawn rows stand for all; 0 for the others
    Index size = 0;
    double least_weight = -1;  // 0 if all rows are drawn

    bool is_partial() const { return least_weight > 0; }
  };

  double width() const { return double(passes_.shape.width); }

  double step_work() const {
    return double(passes_.shape.rows) * kStepWorkPerEntry * width() + passes_.shape.step_overhead;
  }

  // Draws rows in proportion to their costs. Each row keeps its random number, and the rate is a
  // power of two, so that one sample mostly has the rows and the weights of the last.
  Sample draw(const Vector& costs) const {
    const double wanted =
        std::max(kRowsPerWeight * width(), kStepsPerSample * step_work() / (width() * width()));
    Sample sample{costs, std::count_if(costs.begin(), costs.end(), [](double c) { return c > 0; }),
                  0};
    if (double(sample.size) <= wanted) return sample;
    const double total = std::reduce(costs.begin(), costs.end());
    sample.least_weight = std::exp2(std::ceil(std::log2(total / wanted)));
    sample.size = 0;
    for (Index i = 0; i < passes_.shape.rows; ++i) {
      const bool is_drawn = uniform(i) * sample.least_weight < costs[i];
      sample.weights[i] = is_drawn * std::max(costs[i], sample.least_weight);
      sample.size += is_drawn;
    }
    return sample;
  }

  static double uniform(Index i) { return double(random_bits(1, i) >> 11) * 0x1p-53; }

  Index count_changes(const Sample& next) const {
    Index changed = 0;
    for (Index i = 0; i < passes_.shape.rows; ++i) changed += next.weights[i] != sample_.weights[i];
    return changed;
  }

  const Passes& passes_;
  const Regulariser& regulariser_;
  int threads_;
  Sample sample_;
  Symmetric loss_;  // the sum over the sample
  Symmetric root_;  // the Cholesky factor of the whole
};

// The same methods, for a diagonal that stands in for a matrix too wide to form, with R = I. Rows
// are measured from their mean, which uncouples the intercept from the weights.
template <class Passes>
class DiagonalHessian {
 public:
  DiagonalHessian(const Passes& passes, const Regulariser&, int threads)
      : passes_(passes), width_(passes.shape.width), threads_(threads) {}

  // An update would gain less than the history that L-BFGS loses by it.
  bool is_worth_updating(const Vector&, Index) const { return false; }

  void update(const Vector& active_costs) {
    const Vector moments = passes_.squares(active_costs);
    total_cost_ = std::reduce(active_costs.begin(), active_costs.end());
    if (total_cost_ == 0) total_cost_ = 1;  // no row is active
    mean_.assign(width_ + 1, 0);
    scatter_.resize(width_);
    for (Index j = 0; j < width_; ++j) {
      mean_[j] = moments[width_ + j] / total_cost_;
      scatter_[j] = std::fmax(moments[j] - moments[width_ + j] * mean_[j], 0);
    }
    const Index rows =
        std::count_if(active_costs.begin(), active_costs.end(), [](double c) { return c > 0; });
    scatter_per_row_ = usual_sum(scatter_) / double(std::max<Index>(rows, 1));
    rescale(1);
  }

  void rescale(double scale) { scale_ = scale; }

  void solve(Vector& vector) const {
    // With high costs each direction is shaped by few rows, and the true diagonal overstates the
    // curvature along most directions. So it is scaled down.
    const double factor = scale_ / (1 + scale_ * scatter_per_row_), intercept = vector[width_];
    for (Index j = 0; j < width_; ++j) {
      vector[j] = (vector[j] - intercept * mean_[j]) / (1 + factor * scatter_[j]);
    }
    vector[width_] = intercept / (scale_ * total_cost_) - dot(threads_, mean_, vector);
  }

  static constexpr bool kKnowsScale = false;

 private:
  // This share of the columns is usual. The rest may be numbers in large units, beside word counts.
  static constexpr double kUsualShare = 0.99;

  // Returns the sum of the values, with the few largest cut down to the rest.
  static double usual_sum(Vector values) {
    const auto cap = values.begin() + Index(kUsualShare * double(values.size() - 1));
    std::nth_element(values.begin(), cap, values.end());
    return std::reduce(values.begin(), cap) + *cap * double(values.end() - cap);
  }

  const Passes& passes_;
  Index width_;
  int threads_;
  Vector mean_, scatter_;
  double total_cost_ = 0, scatter_per_row_ = 0, scale_ = 1;
};

}  // namespace vcfast::VCFAST_ISA
