// The working-set solver, for one program (program.h) whose matrix is not stored. A round is:
//
//   1. SelectWorkingSet picks rows that violate optimality.
//   2. Gram or Submatrix gives their block of K.
//   3. SolveWorkingSet takes SMO steps among them.
//   4. PreciseProduct or CombineRows brings K (s w) up to date, which is where the time goes.
//   5. TakeGap computes the gradient and applies the stopping rule.
//
// No shape depends on a result, so the host need not look at one between rounds. An entry of K has
// the same bits whenever it is computed, and step 4 runs in float64, so K (s w) does not drift.
#pragma once

#include <cstring>

#include "common/program.h"
#include "common/random.h"

namespace vcfast {

struct LargeProblem {
  Program program;
  Index rows;
  Index first_size;  // of the first side, whose rows come first; the ball has no other

  // Each has an entry for each row.
  const double* ridges;
  const double* diagonal;   // of K
  const double* pivot_row;  // of K, for Evaluation::scale; any heavy row of the first side serves
  const double* products;   // K (s w)
  double* weights;
  double* gradient;

  // One number each, as in Batch.
  double* value;
  double* gap;
  double* offset;
  Index* n_iter;
  std::int32_t* status;
  Index max_iter;

  VCFAST_SHARED int sides() const { return first_size < rows ? 2 : 1; }
  VCFAST_SHARED Index side_begin(int side) const { return side ? first_size : 0; }
  VCFAST_SHARED Index side_end(int side) const { return side ? rows : first_size; }

  VCFAST_SHARED RowTerms terms(Index i) const {
    return {i >= first_size, weights[i], products[i], ridges[i], diagonal[i], pivot_row[i]};
  }

  VCFAST_SHARED void report(const Convergence& convergence) const {
    const bool may_go_on = *status != kStopped && *n_iter < max_iter;
    *status = convergence.status == kRunning && !may_go_on ? kStopped : convergence.status;
    *value = convergence.value;
    *gap = convergence.gap;
    *offset = convergence.offset;
  }
};

// The rows of a working set, in rising order. It has at least two of each side, or all of them.
struct WorkingSet {
  Index* rows;
  Index size;
  Index first_size;  // how many are of the first side
  Index* support;    // how many of the problem's rows had weight when the set was chosen

  VCFAST_SHARED Index side_begin(int side) const { return side ? first_size : 0; }
  VCFAST_SHARED Index side_size(int side) const { return side ? size - first_size : first_size; }

  // `block` and `ridges` are those of the set's rows.
  template <class T>
  VCFAST_SHARED Problem<T> as_problem(const T* block, const double* ridges) const {
    return {{0, first_size, 0}, {first_size, side_size(1), first_size}, block, size, ridges, 0};
  }
};

// What the choice of a working set needs to know of a side.
struct SideSummary {
  double mean_gradient;  // under the weights
  double spread;         // of the gradient, from the best receiver to the worst donor
  Index receiver;
  Index donor;
  bool support_fits;  // in half of the side's share of the working set
};

// The rows of greatest priority form the working set. It is a draw in which a row's chance grows
// with its violation: the very worst rows lie close together, and a few steps would use up all that
// they offer. Updates the row's recent violation.
VCFAST_SHARED std::uint32_t priority(const LargeProblem& problem, const SideSummary& side, Index i,
                                     double& recent_violation) {
  // Without a memory, two groups of rows can take turns for ever, each satisfied at the other's
  // cost and never in one working set together.
  constexpr double kRecall = 0.7;
  const bool has_weight = problem.weights[i] > 0;
  const double excess = problem.gradient[i] - side.mean_gradient;
  const double violation = has_weight || excess < 0 ? std::fabs(excess) : 0.0;
  const double remembered = kRecall * recent_violation;
  recent_violation = violation > remembered ? violation : remembered;

  if (i == side.receiver || i == side.donor) return UINT32_MAX;  // so that there is a step to take
  if (has_weight && side.support_fits) return UINT32_MAX - 1;
  const float size = float(recent_violation / side.spread);
  const float luck = float((random_bits(*problem.n_iter, i) >> 40) + 1);
  // If too few rows violate, the set is filled with those that come nearest to it.
  const float rank = size > 0 ? size * size / luck : 1e-30f / (1 + float(excess / side.spread));
  std::uint32_t bits = 0;  // positive floats sort as their bits do
  if (rank > 0) std::memcpy(&bits, &rank, sizeof bits);
  return bits;
}

// A working set is solved to this share of its gap at most: what lies outside is about to change.
inline constexpr double kWorkingSetProgress = 0.1;

// Each row that moves costs a row of K, so an easy problem gets only the most useful steps. The
// more steps a problem has needed, the more it gets.
inline constexpr Index kMostStepsPerRow = 50;

VCFAST_SHARED Index working_set_steps(const LargeProblem& problem, Index size, Index support) {
  const double hardness = double(*problem.n_iter) / (6 * double(support));
  const double per_row = std::fmin(std::fmax(hardness, 0.35), double(kMostStepsPerRow));
  const double steps = double(size) * per_row;
  return Index(std::fmin(std::ceil(steps), double(problem.max_iter - *problem.n_iter)));
}

}  // namespace vcfast
