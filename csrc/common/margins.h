// A row's margin in one of its pairs: the pair's score, signed so that its own class is positive.
//
// Leave-one-out lowers a support vector's margin by its multiplier times its squared span, less the
// ridge's part. A share of that fall is common to all of the pair's scores, since the row also
// moved the offset toward its class. That share is the "shift". docs/method.md derives both.
#pragma once

#include "common/program.h"

namespace vcfast {

// The scale of a pair's weights that puts the hulls' nearest points at margins of 1.
VCFAST_SHARED double multiplier_scale(double distance_sq) {
  return 2 / distance_sq;
}

// `product` is (K (s w))_i, and `offset` is Evaluation::offset. If a side is empty, the score is as
// RemainingRows::result_with_empty_side says.
VCFAST_SHARED double margin_of(bool is_second, double product, double distance_sq, double offset) {
  const bool has_empty_side = distance_sq > DBL_MAX;
  const double score =
      has_empty_side ? -offset : multiplier_scale(distance_sq) * (product - offset / 2);
  return is_second ? -score : score;
}

// 1 / span^2, or 0 for a row without a span.
VCFAST_SHARED double inverse_span_sq(double span_sq) {
  return span_sq > 0 ? 1 / span_sq : 0;
}

// What leaving one row out of a solved pair does to that row's margin.
struct LeaveOneOut {
  // Where a factor failed, the margin falls from at most 1 to below 0, so the row is an error.
  static constexpr double kFallIfUnknown = 2;
  // A little of the shift stays. Under a kernel so narrow that scores say nothing else, removing
  // too much would rank the rows by their labels.
  static constexpr double kRemovedShare = 0.999;
  // So many units of round-off stay as well, so that rounding cannot remove too much either.
  static constexpr double kKeptRoundOffs = 64;

  double multiplier;
  double span_sq;
  double ridge;
  double share;  // of its weight that leave-one-out takes; the copies that stay hold the margin up

  VCFAST_SHARED double fall() const {
    const double free = span_sq < ridge ? 0 : span_sq - ridge;
    const double held = ridge + (1 - share) * free;
    const double fall = multiplier * free * (share >= 1 ? 1 : held > 0 ? share * ridge / held : 0);
    return fall == fall ? std::fmin(fall, DBL_MAX) : kFallIfUnknown;
  }

  // `inverse_total` is the mean of the pair's known 1 / span^2, times its remaining rows.
  template <class T>
  VCFAST_SHARED double shift(double inverse_total) const {
    const double common = inverse_total > 0 ? share * inverse_span_sq(span_sq) / inverse_total : 0;
    const double slack = fall() + multiplier * ridge;
    // The estimate overshoots for a row with much of its pair's weight, so the fall bounds it.
    return kRemovedShare * std::fmin(slack * common, fall()) - kKeptRoundOffs * kEpsilon<T> * slack;
  }
};

}  // namespace vcfast
