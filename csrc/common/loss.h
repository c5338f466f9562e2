// The arithmetic of VCLoss.
#pragma once

#include "common/types.h"

namespace vcfast {

// One pair's share of the loss, before the mean over pairs.
struct PairTerm {
  double value;
  double grad_distance_sq;  // derivatives
  double grad_radius_sq;
};

// Hulls that touch have no direction in which to part, so they get no gradient.
VCFAST_SHARED PairTerm margin_term(double distance_sq) {
  return {-distance_sq, distance_sq == 0 ? 0.0 : -1.0, 0};
}

// The ratio is cut off here, so that it stays finite when hulls touch.
inline constexpr double kLargestRatio = 4e6;

VCFAST_SHARED PairTerm ratio_term(double distance_sq, double radius_sq) {
  if (4 * radius_sq >= kLargestRatio * distance_sq) return {kLargestRatio, 0, 0};
  const double ratio = 4 * radius_sq / distance_sq;
  return {ratio, -ratio / distance_sq, 4 / distance_sq};
}

// `radius_sq` is null for the margin objective.
VCFAST_SHARED PairTerm pair_term(double distance_sq, const double* radius_sq) {
  return radius_sq ? ratio_term(distance_sq, *radius_sq) : margin_term(distance_sq);
}

}  // namespace vcfast
