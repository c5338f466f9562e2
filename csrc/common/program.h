// The ball and the hulls as one program, and the rules by which both back ends solve it.
//
// Rows have weights w >= 0 and lie on one side (the ball) or two (the hulls), with signs s = +1 on
// the first and -1 on the second. The weights of each side keep their sum. With A = K + ridge,
//
//   objective = (s w)' A (s w) + 2 linear' w,    gradient_i = s_i (A (s w))_i + linear_i,
//
// so `gradient` is half the objective's, and the objective is w' (gradient + linear). For the hulls
// linear = 0 and D^2 is the least objective. For the ball linear = -diag(A) / 2 and R^2 is minus
// the least objective. By convexity the objective is within
//
//   gap = 2 sum over sides of sum_i w_i (gradient_i - least gradient of the side)
//
// of its minimum. That bound is the duality gap.
//
// A row whose ridge is infinite is left out: it gets no weight, and the result is that of the
// remaining rows. Its entries of K must still be finite.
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

VCFAST_SHARED bool is_left_out(double ridge) {
  return ridge > DBL_MAX;
}

// The gradient of a row that is left out. It is too high for the row ever to receive weight, and
// finite, so that a weight of 0 removes it from every sum.
inline constexpr double kLeftOutGradient = DBL_MAX / 4;

// Rounds a gradient to T. A huge one, such as a left-out row's, is clamped to stay finite.
template <class T>
VCFAST_SHARED T narrow_gradient(double gradient) {
  return gradient > kLargest<T> / 2 ? kLargest<T> / 2 : T(gradient);
}

// Pairs of classes have the order (0, 1), (0, 2), (1, 2), (0, 3), ... so that a pair's index does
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
  Index result_at;      // among the batch's results: by candidate, and then by pair index

  VCFAST_SHARED Index size() const { return first.size + second.size; }
};

// What the stopping rules make of some weights.
struct Convergence {
  Status status;
  double value;  // R^2 or D^2
  double gap;
  double offset;  // as in Evaluation
  // For the Goal of the next steps: the gap that is round-off, and the objective of hulls that
  // touch.
  double gap_floor = 0;
  double touching = -DBL_MAX;
};

// Steps aim a little past the stopping rule, so that their round-off seldom costs another round.
inline constexpr double kGoalShare = 0.9;

// When to end a run of steps and evaluate the weights again. NaN ends it too.
struct Goal {
  double tol;
  double gap_floor;
  double touching;

  VCFAST_SHARED bool is_met(double objective, double gap) const {
    return !(gap > tol * std::fabs(objective) && gap > gap_floor && objective > touching);
  }
};

// For each candidate (a matrix and a ridge): one ball around the rows of all classes, or the hulls
// of every pair of classes. The hulls have pair_count(capacity) `results` and capacity `tables`,
// and the ball has one of each. Results of absent classes, and a row's weight against its own
// class, are not written.
template <class T>
struct Batch {
  Program program;
  const T* matrices;       // [any, rows, rows], each symmetric
  const Index* matrix_of;  // [candidates], or null if all use the first
  const double* ridges;    // [candidates, rows]
  Index candidates;
  Index rows;
  Classes classes;
  // 0, or capacity + 1 if each candidate has starts of its own. They agree on the number of classes
  // and on where the last one ends.
  Index starts_stride;

  double* weights;  // [candidates, tables, rows]: [., c, i] is row i's weight against class c
  double* values;   // [candidates, results]: R^2 or D^2
  // These four are all null if the caller wants one call and no report. Otherwise status and
  // n_iter start at zero, and a call goes on with the problems that are still kRunning.
  double* gaps;
  double* offsets;
  Index* n_iter;
  std::int32_t* status;
  // Null, or [steps + 1] for a batch of one problem: the value before this call's first step and
  // after each step.
  double* history;

  Index max_iter;  // over all calls
  Index steps;     // for each problem in this call; bounds the time between checks for Ctrl-C

  // For each candidate, counting as many classes as the capacity.
  VCFAST_SHARED Index result_count() const {
    return program == Program::ball ? 1 : pair_count(classes.capacity);
  }

  // For each candidate, counting only the classes that are present. Reads device memory.
  VCFAST_SHARED Index problem_count() const {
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
    const Index result_at = candidate * result_count() + pair_number(pair.first, pair.second);
    return {side(candidate, pair.first, pair.second),
            side(candidate, pair.second, pair.first),
            matrix,
            rows,
            ridge,
            result_at};
  }

  VCFAST_SHARED Side side(Index candidate, Index own, Index other) const {
    const Index* bounds = classes.starts + candidate * starts_stride + own;
    return {bounds[0], bounds[1] - bounds[0],
            (candidate * classes.capacity + other) * rows + bounds[0]};
  }

  VCFAST_SHARED bool is_running(Index result_at) const {
    return !status || status[result_at] == kRunning;
  }
  VCFAST_SHARED Index steps_taken(Index result_at) const { return n_iter ? n_iter[result_at] : 0; }

  VCFAST_SHARED void report(Index result_at, const Convergence& convergence,
                            Index iterations) const {
    values[result_at] = convergence.value;
    if (!status) return;
    status[result_at] = convergence.status;
    gaps[result_at] = convergence.gap;
    offsets[result_at] = convergence.offset;
    n_iter[result_at] = iterations;
  }
};

// What one row i brings to an evaluation.
struct RowTerms {
  bool is_second;
  double weight;
  double product;  // (K (s w))_i
  double ridge;
  double diagonal;  // K_ii
  double to_pivot;  // K_pi, p being the heaviest row of the first side

  VCFAST_SHARED double linear(Program program) const {
    return program == Program::ball && !is_left_out(ridge) ? -(diagonal + ridge) / 2 : 0.0;
  }

  VCFAST_SHARED double gradient(Program program) const {
    if (is_left_out(ridge)) return kLeftOutGradient;
    return (is_second ? -product : product) + ridge * weight + linear(program);
  }
};

// Sums over the rows, in float64. A gradient that is not finite makes them NaN even if its row has
// no weight.
struct Evaluation {
  double objective = 0;
  double gap = 0;
  // The squared length of the first hull's point less that of the second's, under A. It gives the
  // constant of the hyperplane that lies midway between them.
  double offset = 0;
  double weight_norm_sq = 0;
  // The size of the entries that the objective is made of. Rows without weight, such as outliers,
  // do not count.
  double scale = 0;

  // Ignores row.product, which `gradient` has taken in.
  VCFAST_SHARED void add(Program program, const RowTerms& row, double gradient,
                         double least_gradient) {
    objective += row.weight * (gradient + row.linear(program));
    gap += 2 * row.weight * (gradient - least_gradient);
    offset += (row.is_second ? -row.weight : row.weight) * gradient;
    weight_norm_sq += row.weight * row.weight;
    scale += row.weight * (std::fabs(row.diagonal) + std::fabs(row.to_pivot));
  }
};

// A squared distance below minus this share of the entries' size proves a matrix indefinite. It is
// the same for both types, since a matrix computed in float32 may be handed over as float64.
inline constexpr double kIndefiniteSlack = 1e-4;

// The exact solver's stopping rule, whose status is never kStopped. `tol` is relative to the value,
// and T is the type of the matrix.
template <class T>
VCFAST_SHARED Convergence judge(Program program, double tol, Evaluation at) {
  if (!(std::fabs(at.objective) + at.gap + at.scale <= DBL_MAX)) return {kNotFinite, NAN, NAN, NAN};
  // The entries' rounding errors are independent, so they reach the gradient through the weights'
  // norm.
  const double round_off = kEpsilon<T> * at.scale * std::sqrt(at.weight_norm_sq) +
                           16 * DBL_EPSILON * (at.scale + std::fabs(at.objective));
  const double value = program == Program::ball ? -at.objective : at.objective;
  Convergence now{kRunning, value > 0 ? value : 0.0, std::fmax(at.gap, 0.0), at.offset, round_off};
  if (value < -kIndefiniteSlack * at.scale) {
    now.status = kIndefinite;
    return now;
  }
  if (program == Program::hulls) {
    now.touching = 8 * round_off;
    if (now.value <= now.touching) return {kConverged, 0, now.touching, at.offset};
    now.gap = std::fmin(now.gap, now.value);  // since D^2 >= 0
  }
  if (now.gap <= std::fmax(tol * now.value, now.gap_floor)) now.status = kConverged;
  return now;
}

// The hulls of two single rows a and b, which leave no step to take.
template <class T>
VCFAST_SHARED Convergence judge_single_rows(double aa, double ab, double bb, double ridge_a,
                                            double ridge_b) {
  const RowTerms a{false, 1, aa - ab, ridge_a, aa, aa}, b{true, 1, ab - bb, ridge_b, bb, ab};
  Evaluation at;
  at.add(Program::hulls, a, a.gradient(Program::hulls), a.gradient(Program::hulls));
  at.add(Program::hulls, b, b.gradient(Program::hulls), b.gradient(Program::hulls));
  return judge<T>(Program::hulls, 0, at);
}

// How many rows of each side are not left out.
struct RemainingRows {
  Index first;
  Index second;

  VCFAST_SHARED Index of(bool is_second) const { return is_second ? Index(second) : Index(first); }
  VCFAST_SHARED Index total() const { return first + second; }

  VCFAST_SHARED bool has_empty_side(Program program) const {
    return first == 0 || (program == Program::hulls && second == 0);
  }

  // The result if a side is empty; all weights are then 0. A ball of no rows has R^2 = 0. An empty
  // hull is infinitely far away and its class loses: the pair's score is the constant -offset.
  VCFAST_SHARED Convergence result_with_empty_side(Program program) const {
    if (program == Program::ball) return {kConverged, 0, 0, 0};
    return {kConverged, INFINITY, 0, double(int(second > 0) - int(first > 0))};
  }
};

// The exact solver is sequential minimal optimisation (SMO) with LIBSVM's second-order choice of
// the pair. A step moves weight within a side, from a donor to the receiver, the row of least
// gradient. With excess = gradient_donor - gradient_receiver and curvature = A_dd + A_rr - 2 A_dr,
// moving t lowers the objective by t (2 excess - t curvature). The donor is the row with weight and
// with the greatest excess^2 / curvature. A CPU takes the side with the larger share of the gap,
// and a GPU both.
VCFAST_SHARED double step_length(double excess, double curvature, double donor_weight) {
  return excess < curvature * donor_weight ? excess / curvature : donor_weight;
}

// How many times as far as the minimum along its line a step goes. Overshooting saves a quarter to
// a half of the steps of a hard problem, and slows an easy one. So it grows with the steps so far.
VCFAST_SHARED double relaxation_after(Index steps, Index size) {
  return size < 64 ? 1 : 1 + 0.5 * double(steps) / double(steps + size);
}

// Problems up to this size start from equal weights, since most of their rows keep some. Larger
// ones start from one row of each side, and never read the rows that stay at zero. It is the first
// of least diagonal, since what an outlier kept of its weight would swamp the others' digits.
inline constexpr Index kEqualStartRows = 32;

VCFAST_SHARED double cold_weight(bool is_least, bool is_second, RemainingRows remaining) {
  if (remaining.total() <= kEqualStartRows) return 1 / double(remaining.of(is_second));
  return is_least ? 1 : 0;
}

// A warm start may come from other rows, so each side's weights on the remaining rows are divided
// by their sum. If that sum is 0 or not finite, the side starts cold.
VCFAST_SHARED bool can_start_warm(double remaining_weight) {
  return remaining_weight > 0 && remaining_weight <= DBL_MAX;
}

// Returns what to divide those weights by. A sum that is 1 but for round-off is left alone, so that
// a solve in several calls goes on from the very bits at which it stopped.
VCFAST_SHARED double warm_divisor(double remaining_weight) {
  constexpr double kRoundOff = 1e-12;
  return std::fabs(remaining_weight - 1) <= kRoundOff ? 1 : remaining_weight;
}

}  // namespace vcfast
