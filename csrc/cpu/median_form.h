// Manhattan distances of dense rows that mostly equal a centre, as one-hot columns and the borders
// of images equal their medians. See measures.h for the interface.
//
// With a and b measured from the centre, |a - b| is |a| + |b|, less 2 min(|a|, |b|) if their signs
// agree. So a streamed row costs a minimum and a sum for each value that is off the centre.
#pragma once

#include <numeric>
#include <vector>

#include "cpu/product_form.h"

namespace vcfast::VCFAST_ISA {

template <class T>
class MedianForm {
 public:
  static constexpr int kRows = kTileRows;

  struct Panel {
    Index first;
    // A line for each feature with how far the rows lie above the centre, or 0. Then as many lines
    // for how far they lie below it.
    Buffer<T> lines;
    T lengths[kPanelRows<T>];
  };

  MedianForm(Matrix<const T> streamed, Matrix<const T> packed, const T* centre, int threads)
      : streamed_(streamed),
        packed_(packed),
        centre_(centre),
        lengths_(streamed.rows),
        tile_starts_(ceil_div(streamed.rows, kRows) + 1) {
    const auto for_each_row = [&](auto visit) {
      parallel_ranges(threads, streamed.rows, kRows, [&](Index begin, Index end) {
        for (Index i = begin; i < end; ++i) visit(i, i / kRows);
      });
    };
    for_each_row([&](Index i, Index tile) {
      tile_starts_[tile + 1] = std::max(tile_starts_[tile + 1], count_terms(i));
    });
    std::partial_sum(tile_starts_.begin(), tile_starts_.end(), tile_starts_.begin());
    terms_.resize(tile_starts_.back());
    for_each_row([&](Index i, Index tile) { write_terms(i, terms_.data() + tile_starts_[tile]); });
  }

  void pack(Index first, Panel& panel) const {
    const Index entries = packed_.columns * kPanelRows<T>;
    T *above = panel.lines.reserve(2 * entries), *below = above + entries;
    panel.first = first;
    pack_rows<kPanelRows<T>>(packed_, first, centre_, above);
    Vec<T> lengths[kPanelVectors] = {};
    for (Index at = 0; at < entries;) {
      VCFAST_UNROLL
      for (int v = 0; v < kPanelVectors; ++v, at += kLanes<T>) {
        const Vec<T> offsets = load(above + at);
        lengths[v] += magnitude<T>(offsets);
        store(above + at, greater(offsets, Vec<T>{}));
        store(below + at, greater(-offsets, Vec<T>{}));
      }
    }
    for (int v = 0; v < kPanelVectors; ++v) store(panel.lengths + v * kLanes<T>, lengths[v]);
  }

  void measure(Index begin, Index end, const Panel& panel, T* out) const {
    for (Index first = begin; first < end; first += kRows) {
      overlap_tile(first / kRows, panel.lines.data(), out + (first - begin) * kPanelRows<T>);
    }
    overlaps_to_distances<kLostBits>(
        &lengths_[begin], end - begin, panel.lengths, out, [&](Index r, int lane) {
          const T* other = packed_.row(std::min(panel.first + lane, packed_.rows - 1));
          return distance<Measure::manhattan>(streamed_.row(begin + r), other, packed_.columns);
        });
  }

 private:
  // Rows that share a few heavy categories are close, and with two bits a tenth of a table's
  // entries would be computed again. A distance's relative error stays within about 5e-6 in
  // float32.
  static constexpr int kLostBits = 4;

  // One value off the centre for each row of a tile. A row that has no more has the size 0.
  struct Terms {
    std::uint32_t lines[kRows];
    T sizes[kRows];
  };

  // Returns a bit for each of a vector's features, which is set if the row is off the centre.
  VCFAST_INLINE unsigned off_centre(Index i, Index left) const {
    const Index count = streamed_.columns - left;
    return lane_bits(load_up_to(streamed_.row(i) + left, count) !=
                     load_up_to(centre_ + left, count));
  }

  Index count_terms(Index i) const {
    Index count = 0;
    for (Index left = 0; left < streamed_.columns; left += kLanes<T>) {
      count += __builtin_popcount(off_centre(i, left));
    }
    return count;
  }

  // The length adds the same numbers in the same order as a panel's, so the matrix is symmetric.
  void write_terms(Index i, Terms* terms) {
    const T* row = streamed_.row(i);
    const Index columns = streamed_.columns, place = i % kRows;
    T length = 0;
    for (Index left = 0; left < columns; left += kLanes<T>) {
      for (unsigned bits = off_centre(i, left); bits; bits &= bits - 1, ++terms) {
        const Index feature = left + __builtin_ctz(bits);
        const T offset = row[feature] - centre_[feature];
        terms->lines[place] = std::uint32_t(feature + columns * (offset < 0));
        terms->sizes[place] = std::fabs(offset);
        length += std::fabs(offset);
      }
    }
    lengths_[i] = length;
  }

  VCFAST_INLINE void overlap_tile(Index tile, const T* lines, T* out) const {
    Vec<T> sums[kRows][kPanelVectors] = {};
    for (Index at = tile_starts_[tile], end = tile_starts_[tile + 1]; at < end; ++at) {
      VCFAST_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const Vec<T> size = splat(terms_[at].sizes[r]);
        const T* line = lines + Index(terms_[at].lines[r]) * kPanelRows<T>;
        VCFAST_UNROLL
        for (int v = 0; v < kPanelVectors; ++v) {
          sums[r][v] += lesser(size, load(line + v * kLanes<T>));
        }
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
  Buffer<T> lengths_;               // of the streamed rows, from the centre
  std::vector<Index> tile_starts_;  // in terms_
  std::vector<Terms> terms_;
};

}  // namespace vcfast::VCFAST_ISA
