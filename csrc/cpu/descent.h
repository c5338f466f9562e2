// The exact solver's inner loop: SMO steps (common/program.h) on a gradient held in T.
//
// A step reads two rows of the matrix once. On large problems that traffic is the floor, and on
// small ones the latency of two reductions.
#pragma once

#include "cpu/iterate.h"
#include "cpu/memory.h"

namespace vcfast::VCFAST_ISA {

template <class T>
class Descent {
 public:
  double objective = 0;
  double relaxation = 1;  // steps go this many times as far as the minimum along their line

  // Works on all rows, reading the matrix where it lies.
  void start(const Iterate<T>& iterate) {
    positions_.resize(iterate.size());
    for (Index p = 0; p < iterate.size(); ++p) positions_[p] = p;
    lay_out(iterate);
    matrix_ = iterate.problem.matrix;
    stride_ = iterate.problem.stride;
    for (int s = 0; s < 2; ++s) parts_[s].column = iterate.side(s).begin;
  }

  // Works on a compact copy of the matrix, for the rows that can take part in a step now.
  void start_shrunk(const Iterate<T>& iterate) {
    positions_.clear();
    rows_.clear();
    for (int s = 0; s < iterate.sides(); ++s) {
      const Index begin = iterate.side_begin(s);
      for_each_active(&iterate.weights[begin], &iterate.gradient[begin], iterate.side(s).size,
                      [&](Index at) { positions_.push_back(begin + at); });
    }
    lay_out(iterate);
    for (const Index p : positions_) rows_.push_back(iterate.row_of(p));
    stride_ = Index(rows_.size());
    T* copy = compact_.reserve(stride_ * stride_);
    matrix_ = copy;
    for (const Index p : positions_) {
      const T* row = iterate.matrix_row(p);
      for (const Index column : rows_) *copy++ = row[column];
    }
    parts_[0].column = 0;
    parts_[1].column = parts_[0].size;
  }

  double gap() const { return parts_[0].share_of_gap() + parts_[1].share_of_gap(); }

  Index count_active() const {
    Index count = 0;
    for (const Part& part : parts_) {
      for_each_active(&weights_[part.at], &gradient_[part.at], part.size, [&](Index) { ++count; });
    }
    return count;
  }

  // Returns the number of steps taken, which is less than `limit` only if it is time to evaluate.
  // Unless it is null, `history` receives the objective after each.
  Index descend(Index limit, Goal goal, double* history) {
    for (Index taken = 0; taken < limit; ++taken) {
      const double shares[2] = {parts_[0].share_of_gap(), parts_[1].share_of_gap()};
      // An evaluation that asked for steps gets one, whatever the gradient in T makes of the gap.
      if (moved_ && goal.is_met(objective, shares[0] + shares[1])) return taken;
      if (!step(shares[1] > shares[0])) return taken;
      moved_ = true;
      if (history) history[taken] = objective;
    }
    return limit;
  }

  void finish(Iterate<T>& iterate) const {
    const Index* position = positions_.data();
    for (const Part& part : parts_) {
      for (Index i = 0; i < part.size; ++i) iterate.weights[*position++] = weights_[part.at + i];
    }
  }

 private:
  // A side's rows. Each array below holds both parts, each padded to whole vectors.
  struct Part {
    Index at;      // in the arrays
    Index column;  // in the matrix
    Index size;
    double mass;
    T weighted_gradient;
    T least_gradient;

    double share_of_gap() const { return 2 * (weighted_gradient - mass * least_gradient); }
  };

  // A row without weight whose gradient exceeds that of every donor can neither give nor receive.
  template <class Real, class Visit>
  static void for_each_active(const double* weights, const Real* gradient, Index count,
                              Visit visit) {
    Real steepest = -kLargest<Real>;
    for (Index i = 0; i < count; ++i) {
      if (weights[i] > 0) steepest = std::max(steepest, gradient[i]);
    }
    for (Index i = 0; i < count; ++i) {
      if (gradient[i] <= steepest) visit(i);
    }
  }

  void lay_out(const Iterate<T>& iterate) {
    const auto split = std::lower_bound(positions_.begin(), positions_.end(), iterate.side_end(0));
    parts_[0] = {0, 0, split - positions_.begin(), 0, 0, 0};
    parts_[1] = {round_up(parts_[0].size, kLanes<T>), 0, positions_.end() - split, 0, 0, 0};
    const Index padded = parts_[1].at + round_up(parts_[1].size, kLanes<T>) + 1;
    for (auto* array : {&gradient_, &rounded_weights_, &diagonal_, &ridges_, &gains_}) {
      std::fill_n(array->reserve(padded), padded, array == &gradient_ ? kLargest<T> / 2 : 0);
    }
    weights_.reserve(padded);
    moved_ = false;

    const Index* positions = positions_.data();
    for (Part& part : parts_) {
      double least = part.size ? DBL_MAX : 0;
      for (Index i = 0; i < part.size; ++i) least = std::min(least, iterate.gradient[positions[i]]);
      double weighted = 0;
      for (Index i = 0; i < part.size; ++i) {
        const Index p = positions[i], at = part.at + i;
        weights_[at] = iterate.weights[p];
        rounded_weights_[at] = T(iterate.weights[p]);
        gradient_[at] = narrow_gradient<T>(iterate.gradient[p] - least);
        ridges_[at] = T(iterate.ridge(p));
        diagonal_[at] = T(iterate.diagonal[p] + iterate.ridge(p));
        part.mass += weights_[at];
        weighted += weights_[at] * gradient_[at];
      }
      part.weighted_gradient = T(weighted);
      positions += part.size;
    }
  }

  VCFAST_INLINE bool step(int side) {
    const Part& part = parts_[side];
    const Index receiver = find(&gradient_[part.at], part.size, part.least_gradient);
    if (receiver < 0) return false;
    const T* receiver_row = matrix_ + (part.column + receiver) * stride_;
    const Index donor = choose_donor(part, receiver_row + part.column, part.at + receiver);
    if (donor < 0) return false;
    const T* donor_row = matrix_ + (part.column + donor) * stride_;

    const Index to = part.at + receiver, from = part.at + donor;
    const double excess = double(gradient_[from]) - gradient_[to];
    const double curvature =
        double(diagonal_[from]) + diagonal_[to] - 2.0 * receiver_row[part.column + donor];
    const double length = step_length(relaxation * excess, curvature, weights_[from]);
    objective -= length * (2 * excess - length * curvature);
    rounded_weights_[to] = T(weights_[to] += length);
    rounded_weights_[from] = T(weights_[from] -= length);
    gradient_[to] += T(length) * ridges_[to];
    gradient_[from] -= T(length) * ridges_[from];

    update_gradient(parts_[side], receiver_row, donor_row, T(length));
    if (parts_[1].size) update_gradient(parts_[1 - side], receiver_row, donor_row, T(-length));
    return true;
  }

  VCFAST_INLINE Index choose_donor(const Part& part, const T* receiver_row, Index receiver) {
    const T* gradient = &gradient_[part.at];
    const T* weights = &rounded_weights_[part.at];
    const T* diagonal = &diagonal_[part.at];
    T* gains = gains_.data();
    const Index size = part.size;
    const T least = part.least_gradient, receiver_diagonal = diagonal_[receiver];
    Vec<T> best{};
    for (Index i = 0; i < size; i += kLanes<T>) {
      const Vec<T> excess = load(gradient + i) - least;
      const Vec<T> curvature =
          load(diagonal + i) + receiver_diagonal - 2 * load_up_to(receiver_row + i, size - i);
      // No step is longer than 1. That also covers equal rows, whose curvature is zero.
      const Vec<T> length = excess / greater(curvature, excess);
      const auto can_give = (load(weights + i) > 0) & (excess > 0);
      const Vec<T> gain = can_give ? excess * length : Vec<T>{};
      store(gains + i, gain);
      best = greater(gain, best);
    }
    const T greatest = lane_max(best);
    return greatest > 0 ? find(gains, size, greatest) : -1;
  }

  // Also subtracts the last least gradient: only differences matter, and small numbers keep more
  // of their digits.
  VCFAST_INLINE void update_gradient(Part& part, const T* receiver_row, const T* donor_row,
                                     T length) {
    T* gradient = &gradient_[part.at];
    const T* weights = &rounded_weights_[part.at];
    const T* gained = receiver_row + part.column;
    const T* lost = donor_row + part.column;
    const Index size = part.size;
    const T shift = part.least_gradient;
    const auto update = [=](Index i, Index count, Vec<T>& weighted, Vec<T>& least) {
      const Vec<T> change = load_up_to(gained + i, count) - load_up_to(lost + i, count);
      const Vec<T> updated = load(gradient + i) + (length * change - shift);
      store(gradient + i, updated);
      weighted += updated * load(weights + i);
      least = lesser(updated, least);
    };
    // Two chains of each reduction, to hide their latency.
    Vec<T> weighted[2] = {}, least[2] = {splat(kLargest<T>), splat(kLargest<T>)};
    Index i = 0;
    for (; i + 2 * kLanes<T> <= size; i += 2 * kLanes<T>) {
      update(i, kLanes<T>, weighted[0], least[0]);
      update(i + kLanes<T>, kLanes<T>, weighted[1], least[1]);
    }
    for (; i < size; i += kLanes<T>) update(i, size - i, weighted[0], least[0]);
    part.weighted_gradient = lane_sum(weighted[0] + weighted[1]);
    part.least_gradient = lane_min(lesser(least[0], least[1]));
  }

  Part parts_[2];
  const T* matrix_ = nullptr;
  Index stride_ = 0;
  bool moved_ = false;
  std::vector<Index> positions_;  // in the iterate, of the rows worked on
  std::vector<Index> rows_;
  Buffer<double> weights_;
  Buffer<T> gradient_, rounded_weights_, diagonal_, ridges_, gains_, compact_;
};

}  // namespace vcfast::VCFAST_ISA
