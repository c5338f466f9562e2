// Newton's method on the squared hinge, with one pair of classes to a core. Few rows cross their
// margins in a step, so the Hessian is kept up to date. The floor is forming it once, from the rows
// that fall short.
#include "cpu/pair_factor.h"
#include "cpu/weighted_rows.h"

namespace vcfast::VCFAST_ISA {
namespace {

// At the start all rows fall short. So a sample, of so many rows a weight, finds those that matter.
constexpr Index kSampledRowsPerWeight = 2, kLeastSampledRows = 128;
constexpr double kSampleFall = 1e-2;
constexpr double kLongestStep = 4;  // a longer one would magnify round-off
constexpr double kDamping = 1e-13;  // of the Hessian's diagonal, which outweighs its round-off

using Vector = std::vector<double>;

template <class T>
class PairSolver {
 public:
  void solve(const SolvePrimal<T>& op, Index pair) {
    factor_.start(op, pair);
    width_ = factor_.phi.columns;
    counted_.assign(rows(), 0);
    hessian_ = factor_.regulariser;
    for (Index candidate = 0; candidate < op.candidates; ++candidate) {
      const auto weights_of = [&](Index own) {
        return op.weights + own * op.starts[op.count] + op.starts[pair];
      };
      const auto report = [&](int field, Index own) -> double& {
        return op.reports[(field * op.candidates + own) * op.count + pair];
      };
      place_.assign(width_ + 1, 0);
      if (candidate >= op.folds) {
        std::copy_n(weights_of(candidate - op.folds), width_, place_.begin());
        place_[width_] = report(4, candidate - op.folds);
      }
      read_costs(op, pair, candidate);
      const Convergence found = minimise(op, candidate < op.folds);
      std::copy_n(place_.begin(), width_, weights_of(candidate));
      int field = 0;
      for (const double number :
           {found.value, found.gap, double(found.status), double(passes_), place_[width_]}) {
        report(field++, candidate) = number;
      }
    }
  }

 private:
  Index rows() const { return factor_.phi.rows; }
  double sign(Index i) const { return i < factor_.first_size ? 1 : -1; }
  double dot(const Vector& a, const Vector& b) const {
    return wide_dot(a.data(), b.data(), width_ + 1);
  }

  void read_costs(const SolvePrimal<T>& op, Index pair, Index candidate) {
    const double* all = op.costs + candidate * op.x.rows;
    costs_.clear();
    for (const Index own : {op.pairs[2 * pair], op.pairs[2 * pair + 1]}) {
      costs_.insert(costs_.end(), all + op.row_starts[own], all + op.row_starts[own + 1]);
    }
  }

  Convergence minimise(const SolvePrimal<T>& op, bool is_cold) {
    Index sizes[2] = {};
    for (Index i = 0; i < rows(); ++i) sizes[sign(i) < 0] += costs_[i] > 0;
    passes_ = 0;
    if (!sizes[0] || !sizes[1]) {  // a class without rows loses
      place_.assign(width_ + 1, 0);
      place_[width_] = (sizes[0] > 0) - (sizes[1] > 0);
      return {kConverged, INFINITY, 0, 0};
    }
    const Index sampled = std::max(kSampledRowsPerWeight * width_, kLeastSampledRows);
    if (is_cold && rows() > 2 * sampled) {
      const Vector all = costs_;
      Index seen[2] = {};
      for (Index i = 0; i < rows(); ++i) {
        const Index side = sign(i) < 0, stride = ceil_div(2 * sizes[side], sampled);
        if (costs_[i] > 0) costs_[i] *= seen[side]++ % stride ? 0 : double(stride);
      }
      descend(op.max_iter, kSampleFall, kSampleFall);
      costs_ = all;
    }
    return descend(op.max_iter, op.tol, op.least_fall);
  }

  Convergence descend(Index max_iter, double tol, double least_fall) {
    margins(place_, shortfalls_);
    for (double& shortfall : shortfalls_) shortfall = 1 - shortfall;
    for (passes_ = 1;; ++passes_) {
      Convergence now = evaluate();
      if (!std::isfinite(objective_ + dot(gradient_, gradient_))) return {kNotFinite, NAN, NAN, 0};
      if (now.gap <= tol * now.value) return now;
      if (passes_ > max_iter) return {kStopped, now.value, std::min(now.gap, now.value), 0};
      find_direction();
      if (std::fabs(dot(direction_, gradient_)) <= least_fall * objective_) return now;
      margins(direction_, rates_);
      const double length = best_length();
      for (Index j = 0; j <= width_; ++j) place_[j] += length * direction_[j];
      for (Index i = 0; i < rows(); ++i) shortfalls_[i] -= length * rates_[i];
    }
  }

  // Under some weights and a constant. Rows without a cost are passed over.
  void margins(const Vector& place, Vector& out) const {
    out.assign(rows(), 0);
    for (Index begin = 0, end = 0; begin < rows(); begin = end + 1) {
      for (end = begin; end < rows() && costs_[end] > 0;) ++end;
      if (end == begin) continue;
      const Samples<T> some{{factor_.phi.row(begin), end - begin, width_}};
      run(factor_.kOneThread, MultiplyRows<T>{some, place.data(), &out[begin]});
    }
    for (Index i = 0; i < rows(); ++i) out[i] = sign(i) * (out[i] + place[width_]);
  }

  Vector regularised(const Vector& place) const {
    Vector out(width_ + 1);
    for (Index j = 0; j < width_; ++j) {
      out[j] = wide_dot(factor_.regulariser.row(j), place.data(), width_);
    }
    return out;
  }

  // Sets the objective and the gradient. The multipliers, scaled to add up to 1 on each side, are
  // weights of the hulls, and so bound D^2 from above.
  Convergence evaluate() {
    gradient_ = regularised(place_);
    objective_ = dot(place_, gradient_) / 2;
    Vector between(width_ + 1), pull(width_);
    double value = 0;
    for (const auto& [begin, end] :
         {std::pair{Index(0), factor_.first_size}, std::pair{factor_.first_size, rows()}}) {
      double total = 0, loss = 0;
      pulling_.clear();
      for (Index i = begin; i < end; ++i) {
        const double multiplier = costs_[i] * std::max(shortfalls_[i], 0.0);
        pulling_.add(factor_.phi.row(i), sign(i) * multiplier);
        total += multiplier;
        loss += multiplier * shortfalls_[i];
      }
      pulling_.sum(0, width_, pull.data());
      factor_.constrain(pull.data());
      for (Index j = 0; j < width_; ++j) {
        gradient_[j] -= pull[j];
        between[j] += pull[j] / total;
      }
      gradient_[width_] -= sign(begin) * total;
      objective_ += loss / 2;
      value += loss / (total * total);
    }
    value += factor_.inverse_form(between.data());
    if (std::isnan(value)) return {kConverged, 2 / objective_, INFINITY, 0};  // a side has no pull
    return {kConverged, value, std::max(value - 2 / objective_, 0.0), 0};
  }

  void update_hessian() {
    const auto cost_now = [&](Index i) { return shortfalls_[i] > 0 ? costs_[i] : 0; };
    Index changed = 0, counted = 0;
    for (Index i = 0; i < rows(); ++i) {
      changed += cost_now(i) != counted_[i];
      counted += cost_now(i) > 0;
    }
    if (changed >= counted) {
      hessian_ = factor_.regulariser;
      counted_.assign(rows(), 0);
    }
    vectors_.assign(Symmetric::kMostProducts * hessian_.stride(), 0);
    double factors[Symmetric::kMostProducts];
    for (Index i = 0; i < rows();) {
      Index count = 0;
      for (; i < rows() && count < Symmetric::kMostProducts; ++i) {
        if (cost_now(i) == counted_[i]) continue;
        double* vector = &vectors_[count * hessian_.stride()];
        std::copy_n(factor_.phi.row(i), width_, vector);
        factor_.constrain(vector);
        vector[width_] = 1;
        factors[count++] = cost_now(i) - counted_[i];
        counted_[i] = cost_now(i);
      }
      hessian_.add_products(vectors_.data(), factors, count);
    }
  }

  void find_direction() {
    update_hessian();
    root_ = hessian_;
    for (Index j = 0; j <= width_; ++j) root_.row(j)[j] *= 1 + kDamping * std::sqrt(double(width_));
    if (!(root_.row(width_)[width_] > 0)) root_.row(width_)[width_] = 1;  // no row falls short
    root_.factor(kDamping);
    direction_ = gradient_;
    root_.solve(direction_.data());
    factor_.constrain(direction_.data());
    for (double& entry : direction_) entry = -entry;
  }

  // Newton's method on a line, along which the objective is made of parabolas.
  double best_length() const {
    const Vector pushed = regularised(direction_);
    const double slope_of_norm = dot(place_, pushed), bend_of_norm = dot(direction_, pushed);
    double low = 0, high = kLongestStep, length = 1;
    for (int round = 0; round < 60; ++round) {
      double slope = slope_of_norm + length * bend_of_norm, bend = bend_of_norm;
      for (Index i = 0; i < rows(); ++i) {
        const double shortfall = shortfalls_[i] - length * rates_[i];
        const double pull = costs_[i] * rates_[i] * (shortfall > 0);
        slope -= pull * shortfall;
        bend += pull * rates_[i];
      }
      (slope < 0 ? low : high) = length;
      const double change = -slope / (bend > 0 ? bend : 1), next = length + change;
      if (std::fabs(change) <= 1e-3 * length) return next;
      length = low < next && next < high ? next : (low + high) / 2;
    }
    return length;
  }

  PairFactor<T> factor_;
  Index width_ = 0, passes_ = 0;
  double objective_ = 0;
  Vector place_, gradient_, direction_;  // the weights, and then the constant
  Vector costs_, shortfalls_, rates_;    // by row
  Vector counted_;                       // each row's cost in the Hessian
  Vector vectors_;
  Symmetric hessian_, root_;
  WeightedRows<T> pulling_;
};

}  // namespace

template <class T>
void run(const Context& context, const SolvePrimal<T>& op) {
  parallel_for_with<PairSolver<T>>(
      context.threads, op.count,
      [&](PairSolver<T>& solver, Index pair) { solver.solve(op, pair); });
}

VCFAST_INSTANTIATE(SolvePrimal);

}  // namespace vcfast::VCFAST_ISA
