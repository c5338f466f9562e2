// Vectors in float64. Long ones are shared among threads, in chunks whose length is fixed, so that
// the bits do not depend on the threads.
#pragma once

#include <numeric>
#include <vector>

#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace vcfast::VCFAST_ISA {

using Vector = std::vector<double>;

// A chunk of this length repays waking a thread.
inline constexpr Index kVectorChunk = 1 << 15;

inline double dot(int threads, const Vector& a, const Vector& b) {
  const Index size = Index(a.size());
  if (size <= kVectorChunk) return wide_dot(a.data(), b.data(), size);
  Vector sums(ceil_div(size, kVectorChunk));
  parallel_for(threads, Index(sums.size()), [&](Index chunk) {
    const Index begin = chunk * kVectorChunk;
    sums[chunk] = wide_dot(&a[begin], &b[begin], std::min(kVectorChunk, size - begin));
  });
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

// to += factor * from
inline void add_scaled(int threads, Vector& to, double factor, const Vector& from) {
  const Index size = Index(to.size());
  const auto add = [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) to[i] += factor * from[i];
  };
  if (size <= kVectorChunk) return add(0, size);
  parallel_ranges(threads, size, kVectorChunk, add);
}

inline void subtract_mean(double* values, Index count) {
  const double mean = std::reduce(values, values + count) / double(count);
  for (Index j = 0; j < count; ++j) values[j] -= mean;
}

}  // namespace vcfast::VCFAST_ISA
