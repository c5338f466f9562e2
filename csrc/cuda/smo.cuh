// SMO steps (program.h) by a team. The gradient is updated in T and drifts, so nothing that is
// reported may depend on it.
//
// A step's time is the latency of two reads of the matrix and two reductions. So a turn takes a
// step on each side, and the two share those.
#pragma once

#include "cuda/problem.cuh"

namespace vcfast::cuda {

VCFAST_DEVICE float rough_quotient(float a, float b) {
  return __fdividef(a, b);
}

VCFAST_DEVICE double rough_quotient(double a, double b) {
  return a / b;
}

// Starts from the weights, exact_gradient, diagonal and ridge of a workspace.
template <class T, class Team>
class Smo {
 public:
  // A step depends only on the differences within a side's gradient. Holding it relative to the
  // side's weighted mean spends all of T's digits on those. The arguments are as in
  // EvaluatedWeights.
  VCFAST_DEVICE Smo(const Rows<T>& rows, Workspace<T, Team>& at, double objective,
                    BySide<double> total, BySide<double> weighted_gradient)
      : rows_(rows), at_(at), total_{T(total.first), T(total.second)}, objective_(objective) {
    const BySide<double> mean{mean_of(weighted_gradient.first, total.first),
                              mean_of(weighted_gradient.second, total.second)};
    at_.for_own(0, rows_.size(), [&](int p) {
      at_.gradient[p] = narrow_gradient<T>(at_.exact_gradient[p] - mean.of(rows_.is_second(p)));
    });
    centre();
  }

  VCFAST_DEVICE double gap() const { return gap_; }

  // Returns the number of steps. `earlier` is how many the problem has had, and the value after
  // each goes behind theirs in `history`, unless that is null. The first is taken whatever the gap
  // seems to be in T, since the caller has found it too large.
  VCFAST_DEVICE int descend(Program program, int most, Index earlier, Goal goal, double* history) {
    const int turns_to_a_look = min_of(1 + rows_.size() / 32, 16);
    int steps = 0;
    const auto take = [&](Step& step, T relaxation) {
      if (steps == most || !(step.excess > 0)) return;
      const T wanted = step.curvature > 0 ? relaxation * step.excess / step.curvature : T(INFINITY);
      step.length = min_of<double>(at_.weights[step.donor], wanted);
      if (step.length == 0) return;
      objective_ -= step.length * (2 * double(step.excess) - step.length * step.curvature);
      if (history && at_.rank() == 0) {
        const double value = program == Program::ball ? -objective_ : objective_;
        history[earlier + steps] = std::fmax(value, 0.0);
      }
      ++steps;
    };
    do {
      const T relaxation = T(relaxation_after(earlier + steps, rows_.size()));
      for (int turn = 0; turn < turns_to_a_look; ++turn) {
        const BySide<int> donors = choose_donors();
        Step first = step_to(least_.first.position, donors.first);
        Step second = step_to(least_.second.position, donors.second);
        const T coupling = coupling_of(first, second);
        take(first, relaxation);
        if (first.length > 0) second.excess -= T(first.length) * coupling;
        take(second, relaxation);
        if (first.length == 0 && second.length == 0) return steps;
        move_weights(first, second);
      }
      centre();
    } while (steps < most && !goal.is_met(objective_, gap_));
    return steps;
  }

 private:
  struct Step {
    int receiver;
    int donor;
    T excess;
    T curvature;
    double length = 0;
  };

  // A side of a working set may have no weight.
  template <class V>
  VCFAST_DEVICE static V mean_of(V weighted, V total) {
    return total > 0 ? weighted / total : V(0);
  }

  // Takes each side's mean off its gradient. What is then least gives the gap.
  VCFAST_DEVICE void centre() {
    BySide<Sum<T>> weighted;
    at_.for_own(0, rows_.size(), [&](int p) {
      const T term = T(at_.weights[p]) * at_.gradient[p];
      weighted.update(rows_.is_second(p), [&](auto& side) { side.add(term); });
    });
    at_.reduce(weighted.first, weighted.second);
    const BySide<T> mean{mean_of(weighted.first.value, total_.first),
                         mean_of(weighted.second.value, total_.second)};
    add_to_gradient([&](bool second, int) { return -mean.of(second); },
                    [](T term) { return term; });
    gap_ = -2 * (double(total_.first > 0 ? total_.first * least_.first.value : T(0)) +
                 double(total_.second > 0 ? total_.second * least_.second.value : T(0)));
  }

  VCFAST_DEVICE BySide<int> choose_donors() {
    // Any row will do for a side without a receiver, whose excesses are none of them positive.
    const BySide<int> receiver{least_.first.position == kNowhere ? 0 : least_.first.position,
                               least_.second.position == kNowhere ? 0 : least_.second.position};
    const BySide<const T*> row{rows_.row(receiver.first), rows_.row(receiver.second)};
    const BySide<T> diagonal{at_.diagonal[receiver.first], at_.diagonal[receiver.second]};
    BySide<Least<T>> negated_gain;
    const auto load = [&](bool second, int p) {
      return __ldg(row.of(second) + rows_.in_matrix(p, second));
    };
    at_.prefetch_row(rows_, receiver.first);
    if (least_.second.position != kNowhere) at_.prefetch_row(rows_, receiver.second);
    at_.for_own_by_side(rows_, load, [&](bool second, int p, T to_receiver) {
      const T excess = at_.gradient[p] - least_.of(second).value;
      const T curvature = at_.diagonal[p] + diagonal.of(second) - 2 * to_receiver;
      // Equal rows have no curvature, or less by round-off. This floor, and dividing before
      // multiplying, work at any scale of K.
      const T gain = excess * rough_quotient(excess, std::fmax(curvature, T(kEpsilon<T>) * excess));
      const bool can_give = (excess > 0) & (at_.weights[p] > 0);
      negated_gain.update(second,
                          [&](auto& side) { side.offer(can_give ? -gain : T(INFINITY), p); });
    });
    at_.reduce(negated_gain.first, negated_gain.second);
    return {negated_gain.first.position, negated_gain.second.position};
  }

  // Without a donor it is a step from row 0 to itself, so that no branch keeps the loads apart.
  VCFAST_DEVICE Step step_to(int receiver, int donor) const {
    if (donor != kNowhere) at_.prefetch_row(rows_, donor);
    if (donor == kNowhere) receiver = donor = 0;
    return {receiver, donor, at_.gradient[donor] - at_.gradient[receiver],
            (at_.diagonal[donor] - rows_.entry(receiver, donor)) +
                (at_.diagonal[receiver] - rows_.entry(receiver, donor))};
  }

  // What a unit of one side's step takes from the excess of the other's.
  VCFAST_DEVICE T coupling_of(const Step& a, const Step& b) const {
    return (rows_.entry(a.receiver, b.donor) - rows_.entry(a.donor, b.donor)) -
           (rows_.entry(a.receiver, b.receiver) - rows_.entry(a.donor, b.receiver));
  }

  VCFAST_DEVICE void move_weights(const Step& first, const Step& second) {
    at_.sync();  // the steps' rows have been read
    const auto change = [&](int p, double length) {
      if (length == 0 || !at_.owns(p)) return;
      at_.weights[p] += length;
      at_.gradient[p] += T(length) * at_.ridge[p];
    };
    change(first.receiver, first.length);
    change(first.donor, -first.length);
    change(second.receiver, second.length);
    change(second.donor, -second.length);

    struct Entries {
      BySide<T> to_receiver;
      BySide<T> to_donor;
      T sign;
    };
    const BySide<T> length{T(first.length), T(second.length)};
    const BySide<const T*> receiver{rows_.row(first.receiver), rows_.row(second.receiver)};
    const BySide<const T*> donor{rows_.row(first.donor), rows_.row(second.donor)};
    const auto load = [&](bool on_second, int p) {
      const auto from = [&, column = rows_.in_matrix(p, on_second)](BySide<const T*> row) {
        return BySide<T>{length.first > 0 ? __ldg(row.first + column) : T(0),
                         length.second > 0 ? __ldg(row.second + column) : T(0)};
      };
      return Entries{from(receiver), from(donor), on_second ? T(-1) : T(1)};
    };
    add_to_gradient(load, [&](Entries k) {
      return k.sign * (length.first * (k.to_receiver.first - k.to_donor.first) -
                       length.second * (k.to_receiver.second - k.to_donor.second));
    });
  }

  // Adds change(load(second, p)) at each position, and finds the receivers.
  template <class Load, class Change>
  VCFAST_DEVICE void add_to_gradient(Load load, Change change) {
    least_ = {};
    at_.for_own_by_side(rows_, load, [&](bool second, int p, auto loaded) {
      const T gradient = at_.gradient[p] += change(loaded);
      least_.update(second, [&](auto& side) { side.offer(gradient, p); });
    });
    at_.reduce(least_.first, least_.second);
  }

  const Rows<T>& rows_;
  Workspace<T, Team>& at_;
  const BySide<T> total_;
  BySide<Least<T>> least_;
  double objective_;
  double gap_;
};

}  // namespace vcfast::cuda
