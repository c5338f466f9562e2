// Dot products and squared distances of wide dense rows, at the speed of a matrix product: one
// multiply-add for each entry and feature. See measures.h for the interface.
#pragma once

#include "common/samples.h"
#include "cpu/memory.h"
#include "cpu/parallel.h"
#include "cpu/tile.h"

namespace vcfast::VCFAST_ISA {

// Turns the overlaps of `count` rows with a panel into distances, which are the two lengths less
// twice the overlap. Where that is not safe it takes recompute(row, lane).
template <int lost_bits = kMostLostBits, class T, class Recompute>
void overlaps_to_distances(const T* lengths, Index count, const T* panel_lengths, T* values,
                           const Recompute& recompute) {
  constexpr unsigned kAllLanes = (1u << kLanes<T>)-1;
  for (Index r = 0; r < count; ++r) {
    VCFAST_UNROLL
    for (int at = 0; at < kPanelRows<T>; at += kLanes<T>) {
      T* out = values + r * kPanelRows<T> + at;
      const Vec<T> sum = lengths[r] + load(panel_lengths + at);
      const Vec<T> distances = sum - 2 * load(out);
      store(out, distances);
      unsigned unsafe = lane_bits(product_form_is_safe<lost_bits>(distances, sum)) ^ kAllLanes;
      for (; __builtin_expect(unsafe, 0); unsafe &= unsafe - 1) {
        out[__builtin_ctz(unsafe)] = recompute(r, at + __builtin_ctz(unsafe));
      }
    }
  }
}

template <Measure measure, class T>
T distance(const T* a, const T* b, Index count) {
  Vec<T> sums[2] = {};
  Index at = 0;
  for (; at + 2 * kLanes<T> <= count; at += 2 * kLanes<T>) {
    for (int v = 0; v < 2; ++v) {
      sums[v] = add_feature<measure, T>(sums[v], load(a + at + v * kLanes<T>),
                                        load(b + at + v * kLanes<T>));
    }
  }
  for (; at < count; at += kLanes<T>) {
    sums[0] = add_feature<measure, T>(sums[0], load_up_to(a + at, count - at),
                                      load_up_to(b + at, count - at));
  }
  return lane_sum(sums[0] + sums[1]);
}

template <class T>
class ProductForm {
 public:
  // The sums fill three quarters of the vector registers.
  static constexpr int kRows = kVectorBytes == 64 ? 12 : 6;

  struct Panel {
    Index first;
    Buffer<T> lanes;
    T lengths_sq[kPanelRows<T>];
  };

  // Without a centre it gives dot products.
  ProductForm(Matrix<const T> streamed, Matrix<const T> packed, const T* centre, int threads)
      : streamed_(streamed),
        packed_(packed),
        centre_(centre),
        tiles_(round_up(streamed.rows, kRows) * streamed.columns),
        lengths_sq_(streamed.rows),
        features_(ceil_div(streamed.rows, kRows) * streamed.columns),
        feature_counts_(ceil_div(streamed.rows, kRows)) {
    parallel_ranges(threads, streamed.rows, kRows, [&](Index begin, Index end) {
      for (Index first = begin; first < end; first += kRows) {
        pack_rows<kRows>(streamed, first, centre, &tiles_[first * streamed.columns]);
        drop_zero_features(first / kRows);
        for (Index i = first; centre && i < std::min(first + kRows, end); ++i) {
          lengths_sq_[i] =
              distance<Measure::squared_distance>(streamed.row(i), centre, streamed.columns);
        }
      }
    });
  }

  void pack(Index first, Panel& panel) const {
    panel.first = first;
    // The lengths come first, since they read the rows in the order that the prefetcher expects.
    for (int lane = 0; centre_ && lane < kPanelRows<T>; ++lane) {
      panel.lengths_sq[lane] =
          distance<Measure::squared_distance>(row_of(panel, lane), centre_, packed_.columns);
    }
    pack_rows<kPanelRows<T>>(packed_, first, centre_,
                             panel.lanes.reserve(packed_.columns * kPanelRows<T>));
  }

  void measure(Index begin, Index end, const Panel& panel, T* out) const {
    for (Index first = begin; first < end; first += kRows) {
      const Index tile = first / kRows, count = feature_counts_[tile];
      const std::int32_t* features = &features_[tile * streamed_.columns];
      const auto multiply = [&](auto feature_at) {
        multiply_tile(&tiles_[first * streamed_.columns], panel.lanes.data(), count, feature_at,
                      out + (first - begin) * kPanelRows<T>);
      };
      if (count == streamed_.columns) {
        multiply([](Index at) { return at; });
      } else {
        multiply([=](Index at) { return features[at]; });
      }
    }
    if (!centre_) return;
    overlaps_to_distances(&lengths_sq_[begin], end - begin, panel.lengths_sq, out,
                          [&](Index r, int lane) {
                            return distance<Measure::squared_distance>(
                                streamed_.row(begin + r), row_of(panel, lane), packed_.columns);
                          });
  }

 private:
  const T* row_of(const Panel& panel, int lane) const {
    return packed_.row(std::min(panel.first + lane, packed_.rows - 1));
  }

  // One-hot columns and the borders of images are zero in most tiles. Passing over them changes no
  // bit of a distance, since a NaN on the other side still shows in that row's length.
  void drop_zero_features(Index tile) {
    T* values = &tiles_[tile * kRows * streamed_.columns];
    Index count = 0;
    for (Index feature = 0; feature < streamed_.columns; ++feature) {
      const T* from = values + feature * kRows;
      if (centre_ && std::all_of(from, from + kRows, [](T value) { return value == 0; })) continue;
      if (count < feature) std::copy_n(from, kRows, values + count * kRows);
      features_[tile * streamed_.columns + count++] = std::int32_t(feature);
    }
    feature_counts_[tile] = count;
  }

  template <class FeatureAt>
  static void multiply_tile(const T* tile, const T* panel, Index count, FeatureAt feature_at,
                            T* out) {
    Vec<T> sums[kRows][kPanelVectors] = {};
    for (Index at = 0; at < count; ++at, tile += kRows) {
      const T* lanes = panel + feature_at(at) * kPanelRows<T>;
      VCFAST_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const Vec<T> value = splat(tile[r]);
        VCFAST_UNROLL
        for (int v = 0; v < kPanelVectors; ++v) sums[r][v] += value * load(lanes + v * kLanes<T>);
      }
    }
    VCFAST_UNROLL
    for (int r = 0; r < kRows; ++r) {
      VCFAST_UNROLL
      for (int v = 0; v < kPanelVectors; ++v, out += kLanes<T>) store(out, sums[r][v]);
    }
  }

  Matrix<const T> streamed_, packed_;
  const T* centre_;
  Buffer<T> tiles_, lengths_sq_;   // of the streamed rows
  Buffer<std::int32_t> features_;  // those that each tile keeps
  Buffer<Index> feature_counts_;
};

}  // namespace vcfast::VCFAST_ISA
