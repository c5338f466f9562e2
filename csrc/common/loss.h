// The arithmetic of VCLoss.
#pragma once

#include <cmath>

#include "common/types.h"

namespace vcfast {

enum class LossObjective { margin, ratio, closest };

struct LossForm {
  LossObjective objective;
  double temperature;  // of the closest rivals
};

// What is added to the Gram matrix's diagonal.
struct LossRidge {
  double constant;
  double per_class_row;

  VCFAST_SHARED double of_class(Index rows) const {
    return constant + per_class_row * double(rows);
  }
};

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

// The closest rivals' loss is the mean over classes a of
//   pressure_a = log sum over b != a of exp(-D^2_ab / temperature).
// This is a pair's share of that sum, and so minus the derivative by D^2 / temperature.
template <class T>
VCFAST_SHARED T share_of_pressure(double scaled_distance_sq, double pressure) {
  return std::exp(T(-scaled_distance_sq - pressure));
}

// The means of a few rows lie further apart than their classes' do, by a row's variance over the
// number of rows. Left in, that would reward scattering the rows of small classes. The closest
// rivals' loss takes it out by adding this factor times the scatter, which is the sum of the rows'
// squared distances from their classes' means.
VCFAST_SHARED double scatter_factor(Index rows, Index classes, double sum_of_inverse_sizes,
                                    double temperature) {
  if (classes < 2 || rows == classes) return 0;
  return 2 * sum_of_inverse_sizes / (double(classes) * temperature * double(rows - classes));
}

// The scatter's derivative by an entry of K whose two rows are of one class.
VCFAST_SHARED double scatter_coefficient(bool is_diagonal, Index class_rows) {
  return is_diagonal - 1 / double(class_rows);
}

}  // namespace vcfast
