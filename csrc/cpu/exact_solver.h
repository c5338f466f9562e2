// One problem by the exact solver: rounds of SMO steps, each judged by an evaluation in float64.
#pragma once

#include "cpu/descent.h"
#include "operations.h"

namespace vcfast::VCFAST_ISA {

// A round is long enough to repay its evaluation, and short enough to keep round-off small.
inline constexpr Index kRoundStepsPerRow = 16;
// A shrunk round cannot see the rows that come to matter, so it ends at this share of the gap.
inline constexpr double kShrunkProgress = 0.05;
// A smaller problem's step takes a few vectors, so shrinking would save nothing.
inline constexpr Index kLeastShrinkableRows = 64;
// Each thread holds a shrunk copy of the matrix outside the budget, so its size is bounded.
inline constexpr Index kMostShrunkRows = 1024;

// Copying an entry costs about as much as a step spends on four. Shrinking waits until the steps
// so far have cost as much as the copy will.
inline bool shrinking_pays(Index active, Index size, Index steps) {
  return active <= std::min(size / 2, kMostShrunkRows) && 4 * active * active <= steps * size;
}

template <class T>
class ExactSolver {
 public:
  void solve(const SolveExact<T>& op, const Problem<T>& problem, bool warm, int threads) {
    const Batch<T>& batch = op.batch;
    iterate_.start(problem, op.is_second);
    const RemainingRows remaining = iterate_.count_remaining();
    if (remaining.has_empty_side(batch.program)) {
      return iterate_.report_empty_side(batch, remaining);
    }
    for (int s = 0; s < iterate_.sides(); ++s) {
      if (!warm || !start_warm(s, batch.weights)) start_cold(s, remaining);
    }
    const Index before = batch.steps_taken(problem.result_at);
    const Index limit = std::min(batch.steps, batch.max_iter - before);
    taken_ = 0;
    shrink_ = false;

    Convergence convergence{};
    for (bool stalled = false;;) {
      const Evaluation evaluation = iterate_.evaluate(batch.program, threads);
      convergence = judge<T>(batch.program, op.tol, evaluation);
      if (batch.history) batch.history[taken_] = convergence.value;
      if (convergence.status != kRunning) break;
      if (stalled || before + taken_ >= batch.max_iter) convergence.status = kStopped;
      if (stalled || taken_ >= limit) break;

      const Index round_begin = taken_;
      take_round(op, evaluation.objective, convergence,
                 std::min(limit, taken_ + kRoundStepsPerRow * (iterate_.size() + 64)));
      stalled = taken_ == round_begin;
      if (batch.history && batch.program == Program::ball) {
        for (Index t = round_begin + 1; t <= taken_; ++t) batch.history[t] *= -1;
      }
    }
    iterate_.store_weights(batch.weights);
    batch.report(problem.result_at, convergence, before + taken_);
  }

 private:
  // Returns whether the table has a usable start for the side.
  bool start_warm(int s, const double* table) {
    const Index begin = iterate_.side_begin(s), end = iterate_.side_end(s);
    const double* given = table + iterate_.side(s).weights_at;
    double sum = 0;
    for (Index p = begin; p < end; ++p) {
      iterate_.weights[p] = iterate_.remains(p) ? given[p - begin] : 0;
      sum += iterate_.weights[p];
    }
    if (!can_start_warm(sum)) return false;
    for (Index p = begin; p < end; ++p) iterate_.weights[p] /= warm_divisor(sum);
    return true;
  }

  void start_cold(int s, RemainingRows remaining) {
    const Index begin = iterate_.side_begin(s), end = iterate_.side_end(s);
    Index least = -1;
    for (Index p = begin; p < end; ++p) {
      if (!iterate_.remains(p)) continue;
      if (least < 0 || iterate_.diagonal[p] < iterate_.diagonal[least]) least = p;
    }
    for (Index p = begin; p < end; ++p) {
      iterate_.weights[p] = iterate_.remains(p) ? cold_weight(p == least, s, remaining) : 0;
    }
  }

  void take_round(const SolveExact<T>& op, double objective, const Convergence& convergence,
                  Index end) {
    const Index size = iterate_.size();
    Goal goal{kGoalShare * op.tol, kGoalShare * convergence.gap_floor, convergence.touching / 2};
    descent_.objective = objective;
    descent_.start(iterate_);
    const bool shrunk = shrink_ && shrinking_pays(descent_.count_active(), size, taken_);
    if (shrunk) {
      descent_.start_shrunk(iterate_);
      goal.gap_floor = std::max(goal.gap_floor, kShrunkProgress * convergence.gap);
    }
    const bool may_shrink = !shrunk && size >= kLeastShrinkableRows;
    while (taken_ < end) {
      const Index stretch = may_shrink ? std::min(end - taken_, size / 2 + 64) : end - taken_;
      double* history = op.batch.history ? op.batch.history + taken_ + 1 : nullptr;
      descent_.relaxation = relaxation_after(taken_, size);
      const Index steps = descent_.descend(stretch, goal, history);
      taken_ += steps;
      if (steps < stretch) break;
      if (may_shrink && (shrink_ = shrinking_pays(descent_.count_active(), size, taken_))) break;
    }
    descent_.finish(iterate_);
  }

  Iterate<T> iterate_;
  Descent<T> descent_;
  Index taken_ = 0;
  bool shrink_ = false;
};

}  // namespace vcfast::VCFAST_ISA
