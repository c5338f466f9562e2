// A kernel is a profile applied to a measure, and a measure is a sum over the features.
#pragma once

#include <cmath>
#include <stdexcept>
#include <type_traits>

#include "common/types.h"

namespace vcfast {

enum class Measure {
  squared_distance,
  manhattan,
  dot,
  stored,  // x is the Gram matrix
};

// The ball and the hulls depend only on distances in feature space, so they cannot tell k(x, z)
// from k(x, z) + f(x) + f(z). The "relative" forms use that freedom to make the diagonal zero,
// which keeps the digits that would otherwise cancel.
enum class Profile {
  identity,        // m
  minus_half,      // -m / 2: the relative form of the linear kernel
  decay,           // exp(-gamma m)
  relative_decay,  // exp(-gamma m) - 1
  power,           // (gamma m + coef0)^degree
};

struct Kernel {
  Measure measure;
  Profile profile;
  const double* gamma;  // on the device, so that a learned gamma costs no synchronisation
  double coef0;
  int degree;

  VCFAST_SHARED bool is_linear() const { return profile == Profile::minus_half; }

  // NaN unless gamma is positive, for callers that may not read it back to check it.
  template <class T>
  VCFAST_SHARED T checked_gamma() const {
    return *gamma > 0 ? T(std::fmin(*gamma, double(kLargest<T>))) : T(NAN);
  }
};

template <class T>
VCFAST_SHARED T add_feature(Measure measure, T sum, T x, T z) {
  if (measure == Measure::squared_distance) return sum + (x - z) * (x - z);
  if (measure == Measure::manhattan) return sum + std::fabs(x - z);
  return sum + x * z;
}

// V is a scalar or a vector.
template <class V>
VCFAST_SHARED V integer_power(V base, int exponent) {
  V result = V{} + 1;
  for (; exponent > 0; exponent >>= 1) {
    if (exponent & 1) result *= base;
    base *= base;
  }
  return result;
}

inline void require_features(Measure measure) {
  if (measure != Measure::stored) return;
  throw std::invalid_argument("this operation needs features, not a stored matrix");
}

// Calls body(std::integral_constant<Measure, measure>), to pick a template at run time.
template <class Body>
void with_measure(Measure measure, Body&& body) {
  switch (measure) {
    case Measure::squared_distance:
      return body(std::integral_constant<Measure, Measure::squared_distance>{});
    case Measure::manhattan:
      return body(std::integral_constant<Measure, Measure::manhattan>{});
    case Measure::dot:
      return body(std::integral_constant<Measure, Measure::dot>{});
    case Measure::stored:
      return require_features(measure);
  }
}

}  // namespace vcfast
