// The exponential of vectors whose lanes are at most zero, to about one unit in the last place.
#pragma once

#include "cpu/simd.h"

namespace vcfast::VCFAST_ISA {

// exp(x) = power (1 + excess), where power is a power of two, or zero if that would be subnormal.
template <class T>
struct Exponential {
  Vec<T> power;
  Vec<T> excess;

  VCFAST_INLINE explicit Exponential(Vec<T> x) {
    constexpr bool kSingle = sizeof(T) == 4;
    constexpr int kMantissaBits = kSingle ? 23 : 52;
    constexpr int kBias = kSingle ? 127 : 1023;
    constexpr double kLn2 = 0.693147180559945309417;
    // The head has so few bits that its product with the exponent is exact.
    constexpr T kLn2Head = T(45426.0 / 65536);
    constexpr T kLn2Tail = T(1.42860682030941723212e-6);
    // Adding this rounds to an integer, and leaves the biased exponent in the lowest bits.
    constexpr T kRounder = T(Bits<T>(3) << (kMantissaBits - 1)) + kBias;

    x = greater(splat(T(-kBias * kLn2)), x);
    const Vec<T> rounded = x * T(1 / kLn2) + kRounder;
    const Vec<T> exponent = rounded - kRounder;
    const Vec<T> r = x - exponent * kLn2Head - exponent * kLn2Tail;
    power = Vec<T>(Vec<Bits<T>>(rounded) << kMantissaBits);
    excess = r + r * r * beyond_linear(r);
  }

  VCFAST_INLINE Vec<T> value() const { return power * (excess + 1); }  // never via a subnormal
  VCFAST_INLINE Vec<T> minus_one() const { return power * excess + (power - 1); }

 private:
  // (exp(r) - 1 - r) / r^2 on |r| <= ln(2) / 2. The float32 polynomial is the minimax one for
  // exp(r) - 1, with a relative error of 1.3e-8.
  VCFAST_INLINE static Vec<T> beyond_linear(Vec<T> r) {
    if constexpr (sizeof(T) == 8) {
      return taylor_from<2, 13>(r, 0.5);
    } else {
      return 0.49999997f +
             r * (0.16666543f + r * (0.0416672f + r * (0.008366521f + r * 0.0013882521f)));
    }
  }

  template <int term, int last>
  VCFAST_INLINE static Vec<T> taylor_from(Vec<T> r, double coefficient) {
    if constexpr (term == last) {
      return splat(T(coefficient));
    } else {
      return T(coefficient) + r * taylor_from<term + 1, last>(r, coefficient / (term + 1));
    }
  }
};

template <class T>
void exponentiate(T* values, Index count) {
  for (Index at = 0; at < count; at += kLanes<T>) {
    const Exponential<T> exponential(load_up_to(values + at, count - at));
    store_up_to(values + at, exponential.value(), count - at);
  }
}

}  // namespace vcfast::VCFAST_ISA
