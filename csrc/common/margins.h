// A row's margin in one of its pairs: the pair's score, signed so that its own class is positive.
//
// Leaving a support vector out lowers its margin by its multiplier times its squared span, less the
// ridge's part. A share of that fall is common to all of the pair's scores, since the row also
// pulled the offset toward its class. That share is the "shift". docs/method.md derives both.
#pragma once

#include "common/program.h"

namespace vcfast {

// The scale of a pair's weights that puts the hulls' nearest points at margins of 1.
VCFAST_SHARED double multiplier_scale(double distance_sq) {
  return 2 / distance_sq;
}

// `product` is (K (s w))_i, and `offset` is Evaluation::offset.
VCFAST_SHARED double margin_of(bool is_second, double product, double distance_sq, double offset) {
  const bool has_empty_side = distance_sq > DBL_MAX;
  const double score =
      has_empty_side ? -offset : multiplier_scale(distance_sq) * (product - offset / 2);
  return is_second ? -score : score;
}

VCFAST_SHARED double pull_of(double span_sq) {
  return span_sq > 0 ? 1 / span_sq : 0;
}

struct LeftOutRow {
  double multiplier;
  double span_sq;
  double ridge;
  double share;  // of its weight that is left out; the copies that stay hold the margin up

  VCFAST_SHARED double fall() const {
    constexpr double kIfUnknown = 2;  // where a factor failed, the row counts as an error
    const double free = span_sq < ridge ? 0 : span_sq - ridge;
    const double held = ridge + (1 - share) * free;
    const double fall = multiplier * free * (share >= 1 ? 1 : held > 0 ? share * ridge / held : 0);
    return fall == fall ? std::fmin(fall, DBL_MAX) : kIfUnknown;
  }

  // `total_pull` is the mean pull of the pair's support vectors, times the pair's rows. A little of
  // the shift stays, by a share and by some units of round-off. Then neither can rank rows by their
  // labels, under a kernel so narrow that scores say nothing else.
  template <class T>
  VCFAST_SHARED double shift(double total_pull) const {
    constexpr double kRemoved = 0.999, kRoundOffs = 64;
    const double common = total_pull > 0 ? share * pull_of(span_sq) / total_pull : 0;
    const double shortfall = fall() + multiplier * ridge;
    // The estimate overshoots for a row with much of its pair's weight.
    return kRemoved * std::fmin(shortfall * common, fall()) - kRoundOffs * kEpsilon<T> * shortfall;
  }
};

}  // namespace vcfast
