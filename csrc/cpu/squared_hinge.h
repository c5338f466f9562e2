// Minimises one pair's squared hinge (PrimalBatch of operations.h), by L-BFGS about an estimate of
// the Hessian, with an exact line search. Where that estimate is exact and cheap it is renewed at
// every step, which makes this Newton's method.
//
// The least value is 2 / D^2, so any classifier bounds D^2 from below. Its multipliers, which are
// cost_i max(slack_i, 0), are weights of the hulls once they add up to 1 in each class, and those
// bound D^2 from above. The difference is the duality gap.
#pragma once

#include <deque>

#include "cpu/primal_hessian.h"

namespace vcfast::VCFAST_ISA {

// Solves for any number of costs in turn, which share phi and the Hessian.
template <class Passes, template <class> class Hessian>
class SquaredHinge {
 public:
  struct Minimum {
    Convergence bounds;
    Index steps;  // counting the first pass
    Vector coefficients;
  };

  SquaredHinge(Passes& passes, const PrimalBatch& batch, int threads)
      : passes_(passes),
        shape_(passes.shape),
        batch_(batch),
        threads_(threads),
        regulariser_(passes, batch.jitter, threads),
        hessian_(passes, regulariser_, threads) {}

  Minimum minimise(Vector costs, Vector start) {
    const auto has_cost = [](double cost) { return cost > 0; };
    const bool has_first = std::any_of(costs.begin(), costs.begin() + shape_.first_rows, has_cost);
    const bool has_second = std::any_of(costs.begin() + shape_.first_rows, costs.end(), has_cost);
    if (!has_first || !has_second) {
      Vector constant(shape_.width + 1);
      constant.back() = has_first - has_second;
      return {{kConverged, INFINITY, 0, 0}, 0, constant};
    }
    set_costs(std::move(costs));
    coefficients_ = std::move(start);
    slacks_ = probe(coefficients_);
    evaluate(passes_.move(1, slacks_));
    Index steps = 1;
    while ((bounds_.status = advance(steps)) == kRunning) ++steps;
    bounds_.gap = std::min(bounds_.gap, bounds_.value);
    if (bounds_.status == kNotFinite) bounds_.value = bounds_.gap = NAN;
    return {bounds_, steps, coefficients_};
  }

 private:
  // The steps that L-BFGS remembers. Each takes two vectors of the memory budget.
  static constexpr std::size_t kHistory = 12;
  // A longer step would magnify the round-off of the pass at length 1.
  static constexpr double kLongestStep = 4;
  // The line search ends once the length changes by less than this share.
  static constexpr double kLengthTol = 1e-3;
  // That takes about four rounds. This many are enough even if each only halves the interval.
  static constexpr int kMostSearchRounds = 60;
  // The Hessian is out of date once this share of its rows has crossed the margin, either way.
  static constexpr double kStaleShare = 0.5;

  struct Step {
    Vector move, gradient_change;
    double product;  // of the two
  };

  double dot(const Vector& a, const Vector& b) const { return VCFAST_ISA::dot(threads_, a, b); }
  void add(Vector& to, double factor, const Vector& from) const {
    add_scaled(threads_, to, factor, from);
  }

  // Returns the slacks under the coefficients, with 0 for the rows that are left out.
  Vector probe(const Vector& coefficients) const {
    Vector slacks = passes_.probe(coefficients);
    for (Index i = 0; i < shape_.rows; ++i) slacks[i] = costs_[i] > 0 ? slacks[i] : 0;
    return slacks;
  }

  // Candidates and folds have nearly the same Hessian, up to a factor.
  void set_costs(Vector costs) {
    costs_ = std::move(costs);
    passes_.set_costs(costs_);
    history_.clear();
    hessian_age_ = 0;
    if (was_active_.empty()) return;
    const double scale = cost_of_hessian_rows() / hessian_cost_;
    if (scale > 0 && std::isfinite(scale)) {
      hessian_.rescale(scale);
    } else {
      was_active_.clear();
    }
  }

  double cost_of_hessian_rows() const {
    return std::inner_product(costs_.begin(), costs_.end(), was_active_.begin(), 0.0);
  }

  // Takes a step and returns kRunning, or returns the reason to stop.
  Status advance(Index steps) {
    if (!std::isfinite(objective_ + dot(gradient_, gradient_))) return kNotFinite;
    passes_.report(std::min(bounds_.gap / bounds_.value, 1.0));
    if (bounds_.gap <= batch_.tol * bounds_.value) return kConverged;
    if (steps > batch_.max_iter) return kStopped;
    refresh_hessian();
    Vector direction = find_direction();
    if (std::fabs(dot(direction, gradient_)) <= batch_.least_gain * objective_) return kConverged;
    step_along(std::move(direction));
    return kRunning;
  }

  // Sets the objective, its gradient and the bounds on D^2, at the present coefficients.
  void evaluate(Vector class_sums) {
    gradient_ = regulariser_.times(coefficients_);
    objective_ = dot(coefficients_, gradient_) / 2;
    Vector between_hulls(shape_.width + 1);
    double upper = 0;
    const Index ends[] = {0, shape_.first_rows, shape_.rows};
    for (const Index side : {0, 1}) {
      double total = 0, loss = 0;
      for (Index i = ends[side]; i < ends[side + 1]; ++i) {
        const double multiplier = costs_[i] * std::max(slacks_[i], 0.0);
        total += multiplier;
        loss += multiplier * slacks_[i];
      }
      double* sum = &class_sums[side * shape_.width];
      regulariser_.constrain(sum);
      const double sign = shape_.sign(ends[side]), share = sign / total;
      for (Index j = 0; j < shape_.width; ++j) {
        gradient_[j] -= sign * sum[j];
        between_hulls[j] += share * sum[j];
      }
      gradient_.back() -= sign * total;
      objective_ += loss / 2;
      upper += loss / (total * total);
    }
    upper += regulariser_.inverse_norm_sq(std::move(between_hulls));
    const double lower = 2 / objective_;
    const bool has_upper = !std::isnan(upper);  // a class may have no multiplier
    bounds_.value = has_upper ? upper : lower;
    bounds_.gap = has_upper ? std::max(upper - lower, 0.0) : INFINITY;
  }

  void refresh_hessian() {
    Vector active_costs(shape_.rows);
    for (Index i = 0; i < shape_.rows; ++i) active_costs[i] = slacks_[i] > 0 ? costs_[i] : 0;
    if (!is_hessian_stale() && !hessian_.is_worth_updating(active_costs, ++hessian_age_)) return;
    history_.clear();
    hessian_.update(active_costs);
    hessian_age_ = 0;
    was_active_.resize(shape_.rows);
    for (Index i = 0; i < shape_.rows; ++i) was_active_[i] = slacks_[i] > 0;
    hessian_cost_ = cost_of_hessian_rows();
  }

  bool is_hessian_stale() const {
    if (was_active_.empty()) return true;
    Index crossed = 0, counted = 0;
    for (Index i = 0; i < shape_.rows; ++i) {
      crossed += (slacks_[i] > 0) != was_active_[i];
      counted += was_active_[i];
    }
    return double(crossed) > kStaleShare * double(counted);
  }

  // Returns the quasi-Newton step, by the two loops of L-BFGS.
  Vector find_direction() const {
    Vector direction(shape_.width + 1), shares(history_.size());
    add(direction, -1, gradient_);
    for (std::size_t at = history_.size(); at-- > 0;) {
      const Step& step = history_[at];
      shares[at] = dot(step.move, direction) / step.product;
      add(direction, -shares[at], step.gradient_change);
    }
    hessian_.solve(direction);
    if (!Hessian<Passes>::kKnowsScale && !history_.empty()) {
      const Step& last = history_.back();
      Vector solved = last.gradient_change;
      hessian_.solve(solved);
      const double scale = last.product / dot(last.gradient_change, solved);
      for (double& entry : direction) entry *= scale;
    }
    for (std::size_t at = 0; at < history_.size(); ++at) {
      const Step& step = history_[at];
      add(direction, shares[at] - dot(step.gradient_change, direction) / step.product, step.move);
    }
    return direction;
  }

  // Slacks are linear along a line, so one pass at the end of a whole step gives the best length.
  void step_along(Vector direction) {
    Vector end = coefficients_;
    add(end, 1, direction);
    Vector rates = probe(end);
    add(rates, -1, slacks_);
    const double length = best_length(direction, rates);
    add(coefficients_, length, direction);
    add(slacks_, length, rates);
    Step step{std::move(direction), std::move(gradient_), 0};
    evaluate(passes_.move(length, slacks_));

    for (Index j = 0; j <= shape_.width; ++j) {
      step.move[j] *= length;
      step.gradient_change[j] = gradient_[j] - step.gradient_change[j];
    }
    step.product = dot(step.move, step.gradient_change);
    if (step.product > 0) history_.push_back(std::move(step));
    if (history_.size() > kHistory) history_.pop_front();
  }

  // Returns the length that minimises the objective, given how fast the slacks change. Along the
  // line it is piecewise quadratic, so Newton's method takes few rounds.
  double best_length(const Vector& direction, const Vector& rates) const {
    const Vector regularised = regulariser_.times(direction);
    const double norm_slope = dot(coefficients_, regularised);
    const double norm_curvature = dot(direction, regularised);
    double low = 0, high = kLongestStep, length = 1;
    for (int round = 0; round < kMostSearchRounds; ++round) {
      double slope = norm_slope + length * norm_curvature, curvature = norm_curvature;
      for (Index i = 0; i < shape_.rows; ++i) {
        const double slack = slacks_[i] + length * rates[i];
        const double weighted_rate = costs_[i] * rates[i] * (slack > 0);
        slope += weighted_rate * slack;
        curvature += weighted_rate * rates[i];
      }
      (slope < 0 ? low : high) = length;
      const double change = -slope / (curvature > 0 ? curvature : 1), next = length + change;
      if (std::fabs(change) <= kLengthTol * length) return next;
      length = low < next && next < high ? next : (low + high) / 2;
    }
    return length;
  }

  Passes& passes_;
  const PairShape shape_;
  const PrimalBatch& batch_;
  const int threads_;
  const Regulariser regulariser_;

  Vector costs_, slacks_;           // by row
  Vector coefficients_, gradient_;  // the weights, and then the intercept
  double objective_ = 0;
  Convergence bounds_{};
  std::deque<Step> history_;

  Hessian<Passes> hessian_;
  std::vector<char> was_active_;  // by row, at the Hessian's last update; empty before the first
  double hessian_cost_ = 0;       // what those rows cost then
  Index hessian_age_ = 0;         // in steps
};

}  // namespace vcfast::VCFAST_ISA
