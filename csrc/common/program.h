// The ball and the hulls as one program, and the rules by which both back ends solve it.
//
// Rows have weights w >= 0 and lie on one side (the ball) or two (the hulls), with signs s = +1 on
// the first and -1 on the second. The weights of each side keep their sum. With A = K + ridge,
//
//   objective = (s w)' A (s w) + 2 linear' w,    slope_i = s_i (A (s w))_i + linear_i,
//
// so the objective is w' (slope + linear). For the hulls linear = 0 and D^2 is the least objective.
// For the ball linear = -diag(A) / 2 and R^2 is minus the least objective. By convexity the
// objective is within  gap = 2 sum over sides of sum_i w_i (slope_i - least slope of the side)
// of its minimum.
#pragma once

#include <cmath>

#include "common/types.h"

namespace vcfast {

enum class Program { ball, hulls };

enum Status : std::int32_t {
  kRunning,     // out of steps for this call; call again to go on
  kConverged,   // the stopping rule holds
  kStopped,     // at the iteration cap, or no step makes progress
  kNotFinite,   // met NaN or infinity; the value is NaN
  kIndefinite,  // met proof that the matrix is not positive semi-definite
};

// Pairs of classes are numbered (0, 1), (0, 2), (1, 2), (0, 3), ... so that a pair's number does
// not depend on how many classes there are.
struct ClassPair {
  Index first;
  Index second;
};

VCFAST_SHARED Index pair_count(Index classes) {
  return classes * (classes - 1) / 2;
}

VCFAST_SHARED Index pair_number(Index a, Index b) {
  return a < b ? pair_count(b) + a : pair_count(a) + b;
}

VCFAST_SHARED ClassPair pair_from_number(Index number) {
  Index second = Index((1 + std::sqrt(1 + 8 * double(number))) / 2);
  if (pair_count(second) > number) --second;
  return {number - pair_count(second), second};
}

// Rows sorted by class: class c holds rows starts[c] up to starts[c + 1], and is never empty.
// Rows from starts[*count] on belong to no class.
struct Classes {
  const Index* starts;  // [capacity + 1]
  const Index* count;   // on the device, so that no shape depends on the labels
  Index capacity;       // at least *count; it sizes the arrays
};

struct Side {
  Index begin;       // its first row in the matrix
  Index size;        // 0 for the ball's second side
  Index weights_at;  // where its weights start in Batch::weights
};

template <class T>
struct Problem {
  Side first;
  Side second;
  const T* matrix;  // [stride, stride]
  Index stride;
  const double* ridge;  // by row of the matrix
  Index slot;           // where its results go

  VCFAST_SHARED Index size() const { return first.size + second.size; }
};

// For each candidate (a matrix and a ridge): one ball around the rows of all classes, or the hulls
// of every pair of classes. `slots` is 1 for the ball and pair_count(capacity) for the hulls;
// `tables` is 1 for the ball and capacity for the hulls. Results of absent classes, and a row's
// weight against its own class, are not written.
template <class T>
struct Batch {
  Program program;
  const T* matrices;       // [any, rows, rows], each symmetric
  const Index* matrix_of;  // [candidates], or null if all use the first
  const double* ridges;    // [candidates, rows]
  Index candidates;
  Index rows;
  Classes classes;

  double* weights;  // [candidates, tables, rows]: [., c, i] is row i's weight against class c
  double* values;   // [candidates, slots]: R^2 or D^2
  // These three are all null if the caller wants one call and no report. Otherwise status and
  // n_iter start at zero, and a call goes on with the problems that are still kRunning.
  double* gaps;
  Index* n_iter;
  std::int32_t* status;
  // Null, or [steps + 1] for a batch of one problem: the value before this call's first step and
  // after each step.
  double* history;

  Index max_iter;  // over all calls
  Index steps;     // for each problem in this call; bounds the time between checks for Ctrl-C

  VCFAST_SHARED Index slots() const {
    return program == Program::ball ? 1 : pair_count(classes.capacity);
  }

  // How many of a candidate's slots hold a problem. Reads device memory.
  VCFAST_SHARED Index slots_in_use() const {
    return program == Program::ball ? Index(*classes.count > 0) : pair_count(*classes.count);
  }

  // The ball ignores `pair`. Reads device memory.
  VCFAST_SHARED Problem<T> problem(Index candidate, ClassPair pair) const {
    const T* matrix = matrices + (matrix_of ? matrix_of[candidate] : 0) * rows * rows;
    const double* ridge = ridges + candidate * rows;
    if (program == Program::ball) {
      const Side all{0, classes.starts[*classes.count], candidate * rows};
      return {all, Side{0, 0, 0}, matrix, rows, ridge, candidate};
    }
    const Index slot = candidate * slots() + pair_number(pair.first, pair.second);
    return {side(candidate, pair.first, pair.second),
            side(candidate, pair.second, pair.first),
            matrix,
            rows,
            ridge,
            slot};
  }

  VCFAST_SHARED Side side(Index candidate, Index own, Index other) const {
    const Index begin = classes.starts[own];
    return {begin, classes.starts[own + 1] - begin,
            (candidate * classes.capacity + other) * rows + begin};
  }

  VCFAST_SHARED bool is_running(Index slot) const { return !status || status[slot] == kRunning; }
  VCFAST_SHARED Index steps_taken(Index slot) const { return n_iter ? n_iter[slot] : 0; }

  VCFAST_SHARED void report(Index slot, Status outcome, double value, double gap,
                            Index iterations) const {
    values[slot] = value;
    if (!status) return;
    status[slot] = outcome;
    gaps[slot] = gap;
    n_iter[slot] = iterations;
  }
};

// What one pass in float64 over the support rows finds.
struct Evaluation {
  double objective;
  double gap;
  double weight_norm_sq;  // sum of w_i^2
  // sum of w_i (|K_ii| + |K_pi|), p being the heaviest row of the first side: the size of the
  // entries that the objective is made of. Rows without weight, such as outliers, do not count.
  double scale;
};

struct StoppingRule {
  double tol;  // relative to the value
  // Positive when the program is a piece of a larger one. Its value then means nothing, and it
  // stops at this gap.
  double piece_gap;
};

struct Verdict {
  Status status;  // never kStopped
  double value;
  double gap;
  // Between evaluations, take steps until gap <= max(tol * |objective|, gap_floor), or until
  // objective <= touching.
  double gap_floor;
  double touching;
};

// A matrix computed in float32 may be handed over as float64, so this does not depend on the type.
inline constexpr double kIndefiniteSlack = 1e-4;

// T is the type of the matrix.
template <class T>
VCFAST_SHARED Verdict judge(Program program, StoppingRule rule, Evaluation at) {
  if (!(std::fabs(at.objective) + at.gap + at.scale <= DBL_MAX)) {
    return {kNotFinite, NAN, NAN, 0, 0};
  }
  // The entries' rounding errors are independent, so they reach a slope through the weights' norm.
  const double round_off = kEpsilon<T> * at.scale * std::sqrt(at.weight_norm_sq) +
                           16 * DBL_EPSILON * (at.scale + std::fabs(at.objective));
  Verdict verdict{kRunning, program == Program::ball ? -at.objective : at.objective,
                  std::fmax(at.gap, 0.0), std::fmax(round_off, rule.piece_gap), -DBL_MAX};
  if (rule.piece_gap == 0) {
    if (verdict.value < -kIndefiniteSlack * at.scale) verdict.status = kIndefinite;
    verdict.value = verdict.value > 0 ? verdict.value : 0.0;
    if (verdict.status == kIndefinite) return verdict;
    if (program == Program::hulls) {
      verdict.touching = 8 * round_off;
      if (verdict.value <= verdict.touching) return {kConverged, 0, verdict.touching, 0, 0};
      verdict.gap = std::fmin(verdict.gap, verdict.value);  // since D^2 >= 0
    }
  }
  if (verdict.gap <= std::fmax(rule.tol * verdict.value, verdict.gap_floor)) {
    verdict.status = kConverged;
  }
  return verdict;
}

// A step moves weight within a side, from a donor to the receiver, the row of least slope.
// With excess = slope_donor - slope_receiver and curvature = A_dd + A_rr - 2 A_dr, moving t lowers
// the objective by t (2 excess - t curvature). The donor is the row with weight and with the
// greatest excess^2 / curvature, and the side is the one with the larger share of the gap.
VCFAST_SHARED double step_length(double excess, double curvature, double donor_weight) {
  return excess < curvature * donor_weight ? excess / curvature : donor_weight;
}

// Problems up to this size start from equal weights, since most of their rows keep some. Larger
// ones start from the first row of each side, and never read the rows that stay at zero.
inline constexpr Index kEqualStartRows = 32;

VCFAST_SHARED double cold_weight(Index position, Index side_size, Index problem_size) {
  if (problem_size <= kEqualStartRows) return 1 / double(side_size);
  return position == 0 ? 1 : 0;
}

}  // namespace vcfast
