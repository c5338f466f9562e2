// The rows that a kernel is evaluated on, dense or sparse.
#pragma once

#include "common/kernel.h"

namespace vcfast {

// A dense matrix if `begins` is null. Otherwise row i has the values data[begins[i], ends[i]) in
// the columns that `features` lists there, in rising order. Unlike CSR's single array of offsets,
// this lets rows be chosen and reordered without copying their values.
template <class T>
struct Samples : Matrix<const T> {
  const std::int32_t* features = nullptr;
  const Index* begins = nullptr;
  const Index* ends = nullptr;

  VCFAST_SHARED bool is_sparse() const { return begins != nullptr; }

  bool operator==(const Samples& other) const {
    return this->data == other.data && this->rows == other.rows && begins == other.begins &&
           ends == other.ends && features == other.features;
  }
};

// The measure of two sparse rows, from their differences.
template <class T>
VCFAST_SHARED T sparse_measure(Measure measure, const Samples<T>& x, Index i, const Samples<T>& z,
                               Index j) {
  Index a = x.begins[i], b = z.begins[j];
  const Index a_end = x.ends[i], b_end = z.ends[j];
  T sum = 0;
  while (a < a_end || b < b_end) {
    const std::int32_t in_x = a < a_end ? x.features[a] : INT32_MAX;
    const std::int32_t in_z = b < b_end ? z.features[b] : INT32_MAX;
    const T from_x = in_x <= in_z ? x.data[a++] : T(0);
    const T from_z = in_z <= in_x ? z.data[b++] : T(0);
    sum = add_feature(measure, sum, from_x, from_z);
  }
  return sum;
}

inline constexpr int kMostLostBits = 2;

// The product form of a squared distance is |x - c|^2 + |z - c|^2 - 2 (x - c).(z - c), for a centre
// c. It takes one instruction for each feature where differences take two, but its rounding error
// grows with the two lengths and not with the distance. So it is trusted only where that costs at
// most `lost_bits`, and the other entries are computed from differences. NaN and infinity fail the
// test. V is a scalar or a vector.
template <int lost_bits = kMostLostBits, class V>
VCFAST_SHARED auto product_form_is_safe(V distance, V sum_of_lengths) {
  return (1 << lost_bits) * distance > sum_of_lengths;
}

// On fewer columns the product form gains nothing, as many distances are too small for it.
inline constexpr Index kWideColumns = 48;

}  // namespace vcfast
