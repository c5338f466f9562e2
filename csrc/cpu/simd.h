// Vectors of the widest kind that the instruction set has, through the GCC and Clang extension.
#pragma once

#include <cstring>
#include <type_traits>
#include <utility>

#ifdef __SSE2__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "common/types.h"

#define VCFAST_INLINE inline __attribute__((always_inline))
#define VCFAST_UNROLL _Pragma("GCC unroll 16")

namespace vcfast::VCFAST_ISA {

#if defined(__AVX512F__)
inline constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
inline constexpr int kVectorBytes = 32;
#else
inline constexpr int kVectorBytes = 16;
#endif

template <class T>
inline constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T, int lanes>
struct VectorOf {
  typedef T type __attribute__((vector_size(lanes * sizeof(T))));
};

template <class T>
using Vec = typename VectorOf<T, kLanes<T>>::type;

template <class T>
using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;

template <class T>
VCFAST_INLINE Vec<T> splat(T value) {
  return value - Vec<T>{};  // not +, which the compiler must keep for the sake of -0
}

// For sums whose bits must agree between two loops. Left to itself, GCC fuses only some.
template <class T>
VCFAST_INLINE Vec<T> multiply_add(T a, Vec<T> b, Vec<T> sum) {
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 4) return _mm512_fmadd_ps(splat(a), b, sum);
  if constexpr (sizeof(T) == 8) return _mm512_fmadd_pd(splat(a), b, sum);
#elif defined(__AVX2__)
  if constexpr (sizeof(T) == 4) return _mm256_fmadd_ps(splat(a), b, sum);
  if constexpr (sizeof(T) == 8) return _mm256_fmadd_pd(splat(a), b, sum);
#elif defined(__aarch64__)
  if constexpr (sizeof(T) == 4) return vfmaq_n_f32(sum, b, a);
  if constexpr (sizeof(T) == 8) return vfmaq_n_f64(sum, b, a);
#else
  return a * b + sum;
#endif
}

template <class T>
VCFAST_INLINE Vec<T> load(const T* from) {
  Vec<T> vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class T>
VCFAST_INLINE void store(T* to, Vec<T> vector) {
  std::memcpy(to, &vector, sizeof vector);
}

template <class T, int... lane>
VCFAST_INLINE Vec<T> lane_numbers(std::integer_sequence<int, lane...>) {
  return Vec<T>{T(lane)...};
}

template <class T>
VCFAST_INLINE Vec<T> lane_numbers() {
  return lane_numbers<T>(std::make_integer_sequence<int, kLanes<T>>{});
}

// Reads no more than `count` elements; the other lanes are zero.
template <class T>
VCFAST_INLINE Vec<T> load_up_to(const T* from, Index count) {
  if (count >= kLanes<T>) return load(from);
#if defined(__AVX512F__)
  const auto bytes = (std::uint64_t(1) << (count * sizeof(T))) - 1;
  return Vec<T>(_mm512_maskz_loadu_epi8(bytes, from));
#elif defined(__AVX2__)
  const auto wanted = lane_numbers<T>() < T(int(count));
  return Vec<T>(_mm256_maskload_ps(reinterpret_cast<const float*>(from), __m256i(wanted)));
#else
  Vec<T> vector{};
  for (int lane = 0; lane < count; ++lane) vector[lane] = from[lane];
  return vector;
#endif
}

template <class T>
VCFAST_INLINE void store_up_to(T* to, Vec<T> vector, Index count) {
  if (count >= kLanes<T>) return store(to, vector);
#if defined(__AVX512F__)
  _mm512_mask_storeu_epi8(to, (std::uint64_t(1) << (count * sizeof(T))) - 1, __m512i(vector));
#else
  for (int lane = 0; lane < count; ++lane) to[lane] = vector[lane];
#endif
}

// Widens the first kLanes<double> values at an address to float64.
template <class T>
VCFAST_INLINE Vec<double> widen(const void* from) {
  typename VectorOf<T, kLanes<double>>::type narrow;
  std::memcpy(&narrow, from, sizeof narrow);
  // GCC splits the generic conversion in two.
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<T, float>) return _mm512_maskz_cvtps_pd(0xff, narrow);
#elif defined(__AVX2__)
  if constexpr (std::is_same_v<T, float>) return _mm256_cvtps_pd(narrow);
#endif
  return __builtin_convertvector(narrow, Vec<double>);
}

// As load_up_to, widened to float64.
template <class T>
VCFAST_INLINE Vec<double> load_wide(const T* from, Index count) {
  if (count >= kLanes<double>) return widen<T>(from);
  const Vec<T> padded = load_up_to(from, count);
  return widen<T>(&padded);
}

// These two return b if either is NaN.
template <class V>
VCFAST_INLINE V lesser(V a, V b) {
  return a < b ? a : b;
}

template <class V>
VCFAST_INLINE V greater(V a, V b) {
  // Beside a constant, GCC would compare and blend.
#if defined(__AVX2__) && !defined(__AVX512F__)
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm256_max_ps(a, b);
  if constexpr (std::is_same_v<V, Vec<double>>) return _mm256_max_pd(a, b);
#endif
  return a > b ? a : b;
}

template <class T>
VCFAST_INLINE Vec<T> magnitude(Vec<T> vector) {
  return Vec<T>(Vec<Bits<T>>(vector) & (~Bits<T>(0) >> 1));
}

// The lanes of b are numbered after those of a.
template <int... lane, class V>
VCFAST_INLINE V pick_lanes(V a, V b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, lane...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){lane...});
#endif
}

template <int distance, class V, int... lane>
VCFAST_INLINE V exchange_lanes(V vector, std::integer_sequence<int, lane...>) {
  return pick_lanes<(lane ^ distance)...>(vector, vector);
}

// Takes lanes from a and b in turn, from lane `first` of each.
template <int first, class V, int... lane>
VCFAST_INLINE V interleave_lanes(V a, V b, std::integer_sequence<int, lane...>) {
  return pick_lanes<(first + lane / 2 + lane % 2 * int(sizeof...(lane)))...>(a, b);
}

template <class T>
VCFAST_INLINE void transpose(Vec<T> (&square)[kLanes<T>]) {
  constexpr int kHalf = kLanes<T> / 2;
  constexpr auto kAll = std::make_integer_sequence<int, kLanes<T>>{};
  VCFAST_UNROLL
  for (int done = 1; done < kLanes<T>; done *= 2) {
    Vec<T> next[kLanes<T>];
    VCFAST_UNROLL
    for (int i = 0; i < kHalf; ++i) {
      next[2 * i] = interleave_lanes<0>(square[i], square[i + kHalf], kAll);
      next[2 * i + 1] = interleave_lanes<kHalf>(square[i], square[i + kHalf], kAll);
    }
    VCFAST_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) square[i] = next[i];
  }
}

// Combines all lanes, and leaves the result in each.
template <int distance = 1, class V, class Combine>
VCFAST_INLINE V across_lanes(V vector, Combine combine) {
  constexpr int lanes = sizeof(V) / sizeof(vector[0]);
  if constexpr (distance == lanes) {
    return vector;
  } else {
    const V other = exchange_lanes<distance>(vector, std::make_integer_sequence<int, lanes>{});
    return across_lanes<2 * distance>(combine(vector, other), combine);
  }
}

template <class V>
VCFAST_INLINE auto lane_sum(V vector) {
  return across_lanes(vector, [](V a, V b) { return a + b; })[0];
}

template <class V>
VCFAST_INLINE auto lane_min(V vector) {
  return across_lanes(vector, [](V a, V b) { return lesser(a, b); })[0];
}

template <class V>
VCFAST_INLINE auto lane_max(V vector) {
  return across_lanes(vector, [](V a, V b) { return greater(a, b); })[0];
}

// One bit for each lane of a comparison's result.
template <class Mask>
VCFAST_INLINE unsigned lane_bits(Mask mask) {
  constexpr int lanes = sizeof(Mask) / sizeof(mask[0]);
#if defined(__AVX512F__)
  return lanes == 16 ? _mm512_movepi32_mask(__m512i(mask)) : _mm512_movepi64_mask(__m512i(mask));
#elif defined(__AVX2__)
  return lanes == 8 ? _mm256_movemask_ps(__m256(mask)) : _mm256_movemask_pd(__m256d(mask));
#else
  unsigned bits = 0;
  for (int lane = 0; lane < lanes; ++lane) bits |= unsigned(mask[lane] & 1) << lane;
  return bits;
#endif
}

// The first position of `value` in an array that is padded to whole vectors, or -1.
template <class T>
VCFAST_INLINE Index find(const T* values, Index count, T value) {
  for (Index at = 0; at < count; at += kLanes<T>) {
    if (const unsigned hits = lane_bits(load(values + at) == value)) {
      return at + __builtin_ctz(hits);
    }
  }
  return -1;
}

// Summed in float64.
template <class T>
VCFAST_INLINE double wide_dot(const T* a, const T* b, Index count) {
  Vec<double> sum{};
  for (Index at = 0; at < count; at += kLanes<double>) {
    sum += load_wide(a + at, count - at) * load_wide(b + at, count - at);
  }
  return lane_sum(sum);
}

}  // namespace vcfast::VCFAST_ISA
