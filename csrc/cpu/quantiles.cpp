// Quantiles of distances. A histogram of the leading bits leaves few to rank.
#include <numeric>

#include "cpu/backend.h"
#include "cpu/simd.h"

namespace vcfast::VCFAST_ISA {
namespace {

constexpr int kBucketBits = 15;  // after the sign

// Positive numbers sort as their bits do.
template <class T>
Index bucket_of(T value) {
  Bits<T> bits;
  std::memcpy(&bits, &value, sizeof bits);
  return Index(bits >> (8 * sizeof(T) - 1 - kBucketBits));
}

template <class T, class Visit>
void for_each_distance(Matrix<const T> distances, const Visit& visit) {
  for (Index i = 0; i < distances.rows; ++i) {
    const T* row = distances.row(i);
    for (Index j = i + 1; j < distances.rows; ++j) {
      if (row[j] > 0) visit(row[j]);
    }
  }
}

}  // namespace

template <class T>
void run(const Context&, const Quantiles<T>& op) {
  std::vector<Index> starts((1 << kBucketBits) + 1);
  for_each_distance(op.distances, [&](T value) { ++starts[bucket_of(value) + 1]; });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for (Index q = 0; q < op.count && starts.back() > 0; ++q) {
    const Index rank = Index(double(starts.back() - 1) * op.shares[q]);
    const Index bucket = std::upper_bound(starts.begin(), starts.end(), rank) - starts.begin() - 1;
    std::vector<T> near;
    for_each_distance(op.distances, [&](T value) {
      if (bucket_of(value) == bucket) near.push_back(value);
    });
    const auto place = near.begin() + (rank - starts[bucket]);
    std::nth_element(near.begin(), place, near.end());
    op.out[q] = *place;
  }
}

VCFAST_INSTANTIATE(Quantiles);

}  // namespace vcfast::VCFAST_ISA
