// Sorts a batch by label in linear time, scales a row, and takes a row's gradient back.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "common/loss.h"
#include "common/random.h"
#include "cpu/simd.h"

namespace vcfast::VCFAST_ISA {

// Numbers the distinct labels in the order that they come, by open addressing.
class LabelNumbers {
 public:
  std::vector<Index> labels;

  Index number_of(Index label) {
    if (2 * labels.size() >= slots_.size()) grow();
    Index& slot = slot_of(label);
    if (slot < 0) {
      slot = Index(labels.size());
      labels.push_back(label);
    }
    return slot;
  }

 private:
  Index& slot_of(Index label) {
    for (std::uint64_t at = random_bits(0, label);; ++at) {
      Index& slot = slots_[at & (slots_.size() - 1)];
      if (slot < 0 || labels[slot] == label) return slot;
    }
  }

  void grow() {
    slots_.assign(std::max<std::size_t>(4 * slots_.size(), 256), -1);
    for (std::size_t number = 0; number < labels.size(); ++number) {
      slot_of(labels[number]) = Index(number);
    }
  }

  std::vector<Index> slots_;  // a power of two of them
};

// Fills `order` and `starts` as GroupRows does, and returns the number of classes.
inline Index sort_by_label(const Labels& given, Index rows, Index* order, Index* starts) {
  LabelNumbers distinct;
  std::vector<Index> numbers(rows);
  for (Index i = 0; i < rows; ++i) numbers[i] = distinct.number_of(given.values[i]);
  const std::vector<Index>& labels = distinct.labels;

  std::vector<Index> kept;
  for (Index number = 0; number < Index(labels.size()); ++number) {
    if (labels[number] != given.ignore_index) kept.push_back(number);
  }
  if (given.seed && Index(kept.size()) > given.capacity) {
    std::sort(kept.begin(), kept.end(), [&](Index a, Index b) {
      return random_bits(*given.seed, labels[a]) < random_bits(*given.seed, labels[b]);
    });
    kept.resize(given.capacity);
  }
  std::sort(kept.begin(), kept.end(), [&](Index a, Index b) { return labels[a] < labels[b]; });

  // The rows that are left out form one more class.
  const Index count = Index(kept.size());
  std::vector<Index> class_of(labels.size(), count), next(count + 2);
  for (Index c = 0; c < count; ++c) class_of[kept[c]] = c;
  for (const Index number : numbers) ++next[class_of[number] + 1];
  std::partial_sum(next.begin(), next.end(), next.begin());
  std::copy_n(next.begin(), count + 1, starts);
  for (Index i = 0; i < rows; ++i) order[next[class_of[numbers[i]]]++] = i;
  return count;
}

// Copies a row, at unit length if asked, and returns the length that it had.
template <class T>
VCFAST_INLINE double copy_row(const T* row, Index width, bool normalize, T* out) {
  const double length = std::sqrt(wide_dot(row, row, width));
  const double factor = normalize && length != 0 ? 1 / length : 1;
  for (Index f = 0; f < width; ++f) out[f] = T(factor * row[f]);
  return length;
}

// Takes the gradient with respect to a copy of a row to that with respect to the row.
template <class T>
VCFAST_INLINE void ungroup_row(const T* gradient, const T* copy, Index width, bool normalize,
                               double length, T* out) {
  if (!normalize) {
    std::copy_n(gradient, width, out);
  } else if (length == 0) {
    std::fill_n(out, width, T(0));
  } else {  // moving a row along itself does not move its unit vector
    const T along = T(wide_dot(copy, gradient, width)), inverse_length = T(1 / length);
    for (Index f = 0; f < width; ++f) out[f] = (gradient[f] - along * copy[f]) * inverse_length;
  }
}

}  // namespace vcfast::VCFAST_ISA
