// The arithmetic of VCLoss.
#pragma once

#include <cmath>

#include "common/types.h"

namespace vcfast {

enum class LossObjective { margin, ratio, closest };

// A batch's labels, and which of them take part: none that equal ignore_index and, if there are
// more than `capacity` classes, only the `capacity` of least random_bits(seed, label).
struct Labels {
  const Index* values;
  Index ignore_index;
  Index capacity;
  const Index* seed;  // null if capacity is the number of rows
};

// What a class adds to the closest rivals' loss, and the derivative of that by its pressure.
struct ClassTerm {
  double value;
  double gate;
};

// The closest rivals' loss is a mean over classes a. With
//   pressure_a = log sum over b != a of exp(-D^2_ab / temperature),
// a class adds log(1 + exp(pressure_a + (offset + target) / temperature)), or without a target
// pressure_a + offset / temperature. The offset is what is taken out of every D^2.
struct LossForm {
  LossObjective objective;
  double temperature;
  bool has_target;
  double target;
  double ridge_share;  // of D^2 at equal weights, as far as it is taken out

  // `scatter_term` is scatter_factor() times the scatter.
  VCFAST_SHARED double offset(double scatter_term) const {
    return ridge_share + temperature * scatter_term;
  }

  VCFAST_SHARED ClassTerm class_term(double pressure, double offset) const {
    if (!has_target) return {pressure + offset / temperature, 1};
    const double excess = pressure + (offset + target) / temperature;
    const double tail = std::exp(-std::fabs(excess));
    return {(excess > 0 ? excess : 0) + std::log1p(tail), (excess > 0 ? 1 : tail) / (1 + tail)};
  }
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

// A pair's share of the sum in a class's pressure, and so minus the derivative by D^2 /
// temperature.
template <class T>
VCFAST_SHARED T share_of_pressure(double scaled_distance_sq, double pressure) {
  return std::exp(T(-scaled_distance_sq - pressure));
}

// The means of a few rows lie further apart than their classes' do, by a row's variance over the
// number of rows. Left in, that would reward scattering the rows of small classes. The closest
// rivals' loss lowers each D^2 / temperature by this factor times the scatter, which is the sum of
// the rows' squared distances from their classes' means.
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
