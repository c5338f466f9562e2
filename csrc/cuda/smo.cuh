// SMO steps (program.h) by a warp or a block. The gradient is updated in T and drifts, so nothing
// that is reported may depend on it.
#pragma once

#include "cuda/problem.cuh"

namespace vcfast::cuda {

// What a step needs to know of the gradient.
template <class T>
struct GradientSummary {
  BySide<Least<T>> least;
  BySide<Sum<T>> weighted;

  VCFAST_DEVICE void add(bool second, int p, T gradient, T weight) {
    least.update(second, [&](auto& side) { side.offer(gradient, p); });
    weighted.update(second, [&](auto& side) { side.add(weight * gradient); });
  }
};

// Starts from the weights, exact_gradient and diagonal of a workspace.
template <class T, class Workspace>
class Smo {
 public:
  // A step depends only on the differences within a side's gradient. Holding it relative to the
  // side's weighted mean spends all of T's digits on those. The arguments are as in
  // EvaluatedWeights.
  VCFAST_DEVICE Smo(const Rows<T>& rows, Workspace& at, double objective, BySide<double> total,
                    BySide<double> weighted_gradient)
      : rows_(rows),
        at_(at),
        total_{T(total.first), T(total.second)},
        inverse_total_{T(inverse(total.first)), T(inverse(total.second))},
        objective_(objective) {
    const BySide<double> mean{weighted_gradient.first * inverse(total.first),
                              weighted_gradient.second * inverse(total.second)};
    GradientSummary<T> own;
    at_.for_own(0, rows_.size(), [&](int p) {
      set_gradient(p, T(at_.exact_gradient[p] - mean.of(rows_.is_second(p))), own);
    });
    finish_summary(own);
  }

  VCFAST_DEVICE double gap() const { return 2 * double(share(false) + share(true)); }

  // Returns the number of steps, and writes the value after each to `history` unless that is null.
  // The first is taken whatever the gap seems to be in T, since the caller has found it too large.
  VCFAST_DEVICE Index descend(Program program, Index most, Goal goal, double* history) {
    Index steps = 0;
    while (steps < most && step()) {
      if (history && at_.rank() == 0) {
        history[steps] = std::fmax(program == Program::ball ? -objective_ : objective_, 0.0);
      }
      ++steps;
      if (goal.is_met(objective_, gap())) break;
    }
    return steps;
  }

 private:
  // False if there is no step to take.
  VCFAST_DEVICE bool step() {
    const bool second = share(true) > share(false);
    const Least<T> receiver = summary_.least.of(second);
    if (receiver.position == kNowhere) return false;
    const T receiver_diagonal = at_.fetch(at_.diagonal, receiver.position);
    const int donor = choose_donor(second, receiver, receiver_diagonal);
    if (donor == kNowhere) return false;

    const double excess = at_.fetch(at_.gradient, donor) - receiver.value;
    const double curvature = double(at_.fetch(at_.diagonal, donor)) + receiver_diagonal -
                             2 * double(rows_.entry(receiver.position, donor));
    const double length = step_length(excess, curvature, at_.fetch(at_.weights, donor));
    at_.finish_fetching();
    objective_ -= length * (2 * excess - length * curvature);
    move_weight(donor, receiver.position, length);
    return true;
  }

  // A side of a working set may have no weight.
  VCFAST_DEVICE static double inverse(double total) { return total > 0 ? 1 / total : 0.0; }

  // Half of a side's share of the gap.
  VCFAST_DEVICE T share(bool second) const {
    if (total_.of(second) == 0) return 0;
    return summary_.weighted.of(second).value - total_.of(second) * summary_.least.of(second).value;
  }

  VCFAST_DEVICE int choose_donor(bool second, Least<T> receiver, T receiver_diagonal) {
    Least<T> negated_gain;
    const int begin = second ? rows_.first_size() : 0;
    const int end = second ? rows_.size() : rows_.first_size();
    const auto load = [&](int p) { return rows_.entry(receiver.position, p); };
    at_.for_own(begin, end, load, [&](int p, T to_receiver) {
      const T excess = at_.gradient[p] - receiver.value;
      const T curvature = at_.diagonal[p] + receiver_diagonal - 2 * to_receiver;
      // Equal rows have no curvature, or less by round-off. This floor, and dividing before
      // multiplying, work at any scale of K.
      const T gain = excess * (excess / std::fmax(curvature, T(kEpsilon<T>) * excess));
      if (excess > 0 && at_.weights[p] > 0) negated_gain.offer(-gain, p);
    });
    at_.reduce(negated_gain);
    return negated_gain.position;
  }

  // Also takes off the means that the last summary found, so that the gradient stays centred.
  VCFAST_DEVICE void move_weight(int donor, int receiver, double length) {
    struct Entries {
      T to_receiver;
      T to_donor;
    };
    const auto load = [&](int p) {
      return Entries{rows_.entry(receiver, p), rows_.entry(donor, p)};
    };
    const BySide<T> mean{summary_.weighted.first.value * inverse_total_.first,
                         summary_.weighted.second.value * inverse_total_.second};
    const T signed_length = rows_.is_second(donor) ? -T(length) : T(length);
    GradientSummary<T> own;
    at_.for_own(0, rows_.size(), load, [&](int p, Entries entries) {
      if (p == receiver) {
        entries.to_receiver = at_.diagonal[p];
        at_.weights[p] += length;
      } else if (p == donor) {
        entries.to_donor = at_.diagonal[p];
        at_.weights[p] -= length;
      }
      const bool second = rows_.is_second(p);
      const T change = signed_length * (entries.to_receiver - entries.to_donor);
      set_gradient(p, at_.gradient[p] + ((second ? -change : change) - mean.of(second)), own);
    });
    finish_summary(own);
  }

  VCFAST_DEVICE void set_gradient(int p, T gradient, GradientSummary<T>& own) {
    at_.gradient[p] = gradient;
    own.add(rows_.is_second(p), p, gradient, T(at_.weights[p]));
  }

  VCFAST_DEVICE void finish_summary(GradientSummary<T> own) {
    if (rows_.first_size() == rows_.size()) {
      at_.reduce(own.least.first, own.weighted.first);
    } else {
      at_.reduce(own.least.first, own.weighted.first, own.least.second, own.weighted.second);
    }
    summary_ = own;
  }

  const Rows<T>& rows_;
  Workspace& at_;
  const BySide<T> total_;
  const BySide<T> inverse_total_;
  GradientSummary<T> summary_;
  double objective_;
};

}  // namespace vcfast::cuda
