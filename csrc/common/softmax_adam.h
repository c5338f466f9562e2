// The arithmetic of the paper's objectives and of its solver. In program.h's terms:
//
// hulls: value = objective, and d value / d w_i = 2 gradient_i.
// ball:  value = the greatest of  A_ii - 2 (A w)_i + w' A w,  which is gap - objective. With m the
//        row that attains it, d value / d w_i = 2 ((A w)_i - A_mi).
//
// Through a side's softmax, d value / d logit_i = w_i (that derivative - its mean under w).
#pragma once

#include <cmath>

#include "common/program.h"

namespace vcfast {

// Counts 1 for a finite logit, 0 for that of a weight of 0, and NaN for any other.
VCFAST_SHARED double usable_logit(double logit) {
  if (!(logit <= DBL_MAX)) return NAN;
  return logit >= -DBL_MAX ? 1 : 0;
}

// The logit that a row starts from. `usable` is the sum of usable_logit over its side's remaining
// rows. A row that is left out gets -infinity, which no step changes.
VCFAST_SHARED double first_logit(double given, double ridge, double usable) {
  if (is_left_out(ridge)) return -INFINITY;
  return can_start_warm(usable) ? given : 0;
}

// The farthest row is the first whose distance reaches this. Rows that tie exactly may differ by
// round-off, and differently on each back end. T is the type of the matrix.
template <class T>
VCFAST_SHARED double tie_threshold(double greatest) {
  return greatest - 4 * kEpsilon<T> * std::fabs(greatest);
}

// `previous` is the last step's value, or NaN if there was none. T is the type of the matrix.
template <class T>
VCFAST_SHARED Convergence judge_adam(Program program, double tol, Evaluation at, double previous,
                                     bool is_last_step) {
  Status status = judge<T>(program, 0, at).status;
  if (status == kNotFinite) return {status, NAN, NAN, NAN};
  const bool is_ball = program == Program::ball;
  const double value = std::fmax(is_ball ? at.gap - at.objective : at.objective, 0.0);
  if (status != kIndefinite) {
    status = std::fabs(value - previous) <= tol ? kConverged : is_last_step ? kStopped : kRunning;
  }
  return {status, value, is_ball ? at.gap : std::fmin(at.gap, value), at.offset};
}

// torch.optim.Adam with its defaults, at step number `step` (from 1).
class AdamStep {
 public:
  VCFAST_SHARED AdamStep(double lr, Index step)
      : size_(lr / (1 - power(kBeta1, step))), unbias_(1 / std::sqrt(1 - power(kBeta2, step))) {}

  VCFAST_SHARED void apply(double gradient, double& logit, double& mean, double& square) const {
    mean += (1 - kBeta1) * (gradient - mean);
    square = kBeta2 * square + (1 - kBeta2) * gradient * gradient;
    logit -= size_ * mean / (std::sqrt(square) * unbias_ + kGuard);
  }

 private:
  static constexpr double kBeta1 = 0.9;
  static constexpr double kBeta2 = 0.999;
  static constexpr double kGuard = 1e-8;

  // Not std::pow, which is a call with a stack frame on CUDA.
  VCFAST_SHARED static double power(double base, Index step) {
    return std::exp(std::log(base) * double(step));
  }

  double size_;
  double unbias_;
};

}  // namespace vcfast
