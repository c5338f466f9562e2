// Measures of sparse rows, at one look-up and one multiply-add for each value of the streamed row,
// whatever the number of columns. See measures.h for the interface.
//
// A panel is made dense over just the features that its rows have. Either distance is then the two
// rows' lengths less twice an overlap, to which only shared features add.
#pragma once

#include <vector>

#include "cpu/product_form.h"

namespace vcfast::VCFAST_ISA {

// Numbers features from 1 as they are added. All others have the number 0.
class FeatureNumbers {
 public:
  void clear(Index most_features) {
    // So empty that a search nearly always ends at once, which keeps its branch predictable.
    for (shift_ = 63; (Index(1) << (64 - shift_)) < 16 * most_features;) --shift_;
    entries_.assign(std::size_t(1) << (64 - shift_), Entry{});
    count_ = 0;
  }

  void add(std::int32_t feature) {
    Entry& entry = entries_[place(feature)];
    if (entry.number == 0) entry = {feature, ++count_};
  }

  Index count() const { return count_; }
  Index operator[](std::int32_t feature) const { return entries_[place(feature)].number; }

 private:
  struct Entry {
    std::int32_t feature = 0;
    std::int32_t number = 0;
  };

  std::size_t place(std::int32_t feature) const {
    std::size_t at = std::uint64_t(feature) * 0x9e3779b97f4a7c15ULL >> shift_;
    // A product, so that a hit and a miss take the same branch.
    while (Index(entries_[at].feature ^ feature) * entries_[at].number != 0) {
      at = (at + 1) & (entries_.size() - 1);
    }
    return at;
  }

  std::vector<Entry> entries_;
  int shift_ = 63;
  std::int32_t count_ = 0;
};

template <class T>
class SparseForm {
 public:
  static constexpr int kRows = kTileRows;

  struct Panel {
    Index first;
    FeatureNumbers numbers;
    Buffer<T> lanes;  // by number
    T lengths[kPanelRows<T>];
  };

  SparseForm(Measure measure, const Samples<T>& streamed, const Samples<T>& packed)
      : measure_(measure), streamed_(streamed), packed_(packed), lengths_(streamed.rows) {
    for (Index i = 0; i < streamed.rows; ++i) lengths_[i] = length(streamed, i);
  }

  void pack(Index first, Panel& panel) const {
    panel.first = first;
    const auto for_each_value = [&](auto visit) {
      for (int lane = 0; lane < kPanelRows<T>; ++lane) {
        const Index i = row_of(panel, lane);
        for (Index at = packed_.begins[i]; at < packed_.ends[i]; ++at) visit(lane, at);
      }
    };
    Index values = 0;
    for_each_value([&](int, Index) { ++values; });
    panel.numbers.clear(std::min(values, packed_.columns));
    for_each_value([&](int, Index at) { panel.numbers.add(packed_.features[at]); });

    const Index entries = (panel.numbers.count() + 1) * kPanelRows<T>;
    std::fill_n(panel.lanes.reserve(entries), entries, T(0));
    for_each_value([&](int lane, Index at) {
      panel.lanes[panel.numbers[packed_.features[at]] * kPanelRows<T> + lane] = packed_.data[at];
    });
    for (int lane = 0; lane < kPanelRows<T>; ++lane) {
      panel.lengths[lane] = length(packed_, row_of(panel, lane));
    }
  }

  void measure(Index begin, Index end, const Panel& panel, T* out) const {
    if (measure_ == Measure::manhattan) {
      // |a - b| = |a| + |b| - 2 min(|a|, |b|) if the signs agree, and otherwise |a| + |b|.
      add_overlaps(begin, end, panel, out, [](T a, Vec<T> b) {
        return greater(lesser(std::copysign(T(1), a) * b, splat(std::fabs(a))), Vec<T>{});
      });
    } else {
      add_overlaps(begin, end, panel, out, [](T a, Vec<T> b) { return a * b; });
    }
    if (measure_ == Measure::dot) return;
    overlaps_to_distances(
        &lengths_[begin], end - begin, panel.lengths, out, [&](Index r, int lane) {
          return sparse_measure(measure_, streamed_, begin + r, packed_, row_of(panel, lane));
        });
  }

 private:
  Index row_of(const Panel& panel, int lane) const {
    return std::min(panel.first + lane, packed_.rows - 1);
  }

  // The row's distance from the origin.
  T length(const Samples<T>& x, Index i) const {
    double sum = 0;
    for (Index at = x.begins[i]; at < x.ends[i]; ++at) {
      sum = add_feature<double>(measure_, sum, x.data[at], 0);
    }
    return T(sum);
  }

  template <class Overlap>
  void add_overlaps(Index begin, Index end, const Panel& panel, T* out, Overlap overlap) const {
    for (Index i = begin; i < end; ++i) {
      Vec<T> sums[kPanelVectors] = {};
      for (Index at = streamed_.begins[i]; at < streamed_.ends[i]; ++at) {
        const T* lanes = &panel.lanes[panel.numbers[streamed_.features[at]] * kPanelRows<T>];
        VCFAST_UNROLL
        for (int v = 0; v < kPanelVectors; ++v) {
          sums[v] += overlap(streamed_.data[at], load(lanes + v * kLanes<T>));
        }
      }
      for (int v = 0; v < kPanelVectors; ++v, out += kLanes<T>) store(out, sums[v]);
    }
  }

  Measure measure_;
  Samples<T> streamed_, packed_;
  Buffer<T> lengths_;  // of the streamed rows
};

}  // namespace vcfast::VCFAST_ISA
