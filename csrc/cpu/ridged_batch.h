// The rows of RidgedLoss, grouped by class, and what both sources of its products share.
#pragma once

#include "common/ridged.h"
#include "cpu/group.h"
#include "cpu/memory.h"
#include "operations.h"

namespace vcfast::VCFAST_ISA {

template <class T>
using Mask = decltype(Vec<T>{} < Vec<T>{});

// So many sums in flight hide the latency of two multiply-add units.
inline constexpr Index kLaneTileRows = kVectorBytes == 64 ? 16 : 8;
inline constexpr std::integral_constant<Index, 1> kOne{};
inline constexpr std::integral_constant<Index, 2> kTwo{};
inline constexpr std::integral_constant<Index, 3> kThree{};
template <class T>
inline constexpr std::integral_constant<Index, kLanes<T>> kWholeVector{};

// The address may lie past the end of an array.
template <class T>
VCFAST_INLINE void prefetch(const T* base, Index offset) {
  __builtin_prefetch(reinterpret_cast<const void*>(std::uintptr_t(base) + offset * sizeof(T)), 0,
                     2);
}

struct NoPrefetch {
  void operator()(Index, Index) const {}
};

// Calls take(i, sum over j of matrix[i row_stride + j depth_stride] lanes[j]) for each row i. It
// reads whole tiles, so the matrix must have room for kLaneTileRows more rows. The processor cannot
// foresee so many interleaved reads, so for a large matrix fetch_ahead(tile's first i, j) must.
template <Index kRows = kLaneTileRows, class T, class RowStride, class DepthStride, class Take,
          class FetchAhead = NoPrefetch>
VCFAST_INLINE void multiply_lanes(const T* matrix, Index rows, RowStride row_stride, Index depth,
                                  DepthStride depth_stride, const Vec<T>* lanes, const Take& take,
                                  const FetchAhead& fetch_ahead = {}) {
  for (Index top = 0; top < rows; top += kRows) {
    Vec<T> sums[kRows] = {};
    const T* column = matrix + top * row_stride;
    for (Index j = 0; j < depth; ++j, column += depth_stride) {
      fetch_ahead(top, j);
      const Vec<T> vector = lanes[j];
      VCFAST_UNROLL
      for (Index r = 0; r < kRows; ++r) sums[r] += column[r * row_stride] * vector;
    }
    VCFAST_UNROLL
    for (Index r = 0; r < kRows; ++r) {
      if (top + r < rows) take(top + r, sums[r]);
    }
  }
}

// The same for several columns of vectors, vector_at(j, column), which share each load from the
// matrix. Calls take(i, column, sum).
template <class T, class RowStride, class DepthStride, class VectorAt, class Take>
VCFAST_INLINE void multiply_columns(const T* matrix, Index rows, RowStride row_stride, Index depth,
                                    DepthStride depth_stride, Index columns,
                                    const VectorAt& vector_at, const Take& take) {
  constexpr Index kRows = kLaneTileRows / 2;
  const auto multiply = [&](Index first, auto count) {
    constexpr Index kCount = decltype(count)::value;
    for (Index top = 0; top < rows; top += kRows) {
      Vec<T> sums[kRows][kCount] = {};
      const T* entries = matrix + top * row_stride;
      for (Index j = 0; j < depth; ++j, entries += depth_stride) {
        VCFAST_UNROLL
        for (Index r = 0; r < kRows; ++r) {
          const Vec<T> entry = splat(entries[r * row_stride]);
          VCFAST_UNROLL
          for (Index c = 0; c < kCount; ++c) sums[r][c] += entry * vector_at(j, first + c);
        }
      }
      VCFAST_UNROLL
      for (Index r = 0; r < kRows; ++r) {
        VCFAST_UNROLL
        for (Index c = 0; c < kCount; ++c) {
          if (top + r < rows) take(top + r, first + c, sums[r][c]);
        }
      }
    }
  };
  Index first = 0;
  for (; first + 3 <= columns && first + 4 != columns; first += 3) multiply(first, kThree);
  for (; first + 2 <= columns; first += 2) multiply(first, kTwo);
  if (first < columns) multiply(first, kOne);
}

// A projection onto the simplex lowers all trial weights by one level, and cuts them off at zero.
// This is a Newton step toward the level at which they add up to 1.
template <class T>
struct LevelSums {
  Vec<T> sum{}, count{};

  VCFAST_INLINE void add(Vec<T> trial, Vec<T> level) {
    sum += trial > level ? trial : Vec<T>{};
    count += trial > level ? splat(T(1)) : Vec<T>{};
  }

  void operator+=(const LevelSums& other) {
    sum += other.sum;
    count += other.count;
  }
};

// `at_zero` are the sums at a level of zero, and sums_at(level) gives others.
template <class T, class SumsAt>
VCFAST_INLINE Vec<T> projection_level(LevelSums<T> at_zero, Mask<T> is_open,
                                      const SumsAt& sums_at) {
  // A few passes are usual, but round-off may keep a row at the level going in and out.
  constexpr int kMostPasses = 24;
  LevelSums<T> sums = at_zero;
  for (int pass = 0;; ++pass) {
    const Vec<T> level = (sums.sum - 1) / greater(sums.count, splat(T(1))), count = sums.count;
    sums = sums_at(level);
    if (pass == kMostPasses || !lane_bits(is_open & (sums.count != count))) return level;
  }
}

// The classes are in rising order of size, so that neighbouring lanes need little padding.
template <class T>
class RidgedBatch {
 public:
  // A large class is shared out in pieces. Their bounds do not depend on the threads, and so
  // neither does any sum.
  static constexpr Index kLeastPieceRows = 512, kMostPieces = 64;

  Index count = 0, width;
  std::vector<Index> starts;
  std::vector<Index> ranks;  // of each class, by label
  std::vector<RidgedSide<T>> sides;
  Buffer<Index> order;
  Buffer<double> lengths, scatters;  // by row; a class's whole scatter stands at its first
  // Unit rows, or else the rows less a point amid them, which keeps the digits of their products.
  Buffer<T> rows;
  Buffer<T> means;  // [count, width]

  RidgedBatch(const RidgedLoss<T>& op, int threads)
      : width(op.x.columns),
        order(op.x.rows),
        lengths(op.x.rows),
        scatters(op.x.rows),
        threads_(threads_for(threads, 4.0 * double(op.x.rows) * double(width))) {
    sort(op);
    const Index padding = kLaneTileRows * (width + 1);
    std::fill_n(rows.reserve(kept() * width + padding) + kept() * width, padding, T(0));
    std::fill_n(scatters.data(), kept(), 0.0);
    means.reserve(count * width);
    sides.resize(count);
    const std::vector<T> origin = origin_of(op);
    for_each_class<std::vector<double>>(threads_, [&](auto& sums, Index c, int own_threads) {
      copy_class(op, origin.data(), c, sums, own_threads);
    });
  }

  Index kept() const { return starts[count]; }
  Index size(Index c) const { return starts[c + 1] - starts[c]; }
  Index blocks() const { return ceil_div(count, kLanes<T>); }
  const T* row(Index i) const { return &rows[i * width]; }
  Classes classes() const { return {starts.data(), &count, count}; }
  Index pieces(Index c) const {
    return std::clamp<Index>(size(c) / kLeastPieceRows, 1, kMostPieces);
  }

  // The classes of one block, one to a lane. Lanes past the last class repeat it.
  RidgedSide<Vec<T>> sides_of_block(Index block) const {
    RidgedSide<Vec<T>> lanes{};
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      const RidgedSide<T>& side = sides[std::min(block * kLanes<T> + lane, count - 1)];
      lanes.rows[lane] = side.rows;
      lanes.ridge[lane] = side.ridge;
      lanes.curvature[lane] = side.curvature;
      lanes.extent_sq[lane] = side.extent_sq;
    }
    return lanes;
  }

  RidgedSide<Vec<T>> side_in_all_lanes(Index c) const {
    const RidgedSide<T>& side = sides[c];
    return {splat(side.rows), splat(side.ridge), splat(side.curvature), splat(side.extent_sq)};
  }

  // Calls body(state, class, threads), the largest class first. A thread keeps a class to itself,
  // and so in its cache, unless that would leave the others idle.
  template <class State, class Body>
  void for_each_class(int threads, const Body& body) const {
    Index shared = count;
    for (State state; shared > 0 && pieces(shared - 1) > 1; --shared) {
      if (2 * threads * size(shared - 1) <= kept()) break;
      body(state, shared - 1, threads);
    }
    const Index run = shared / (16 * threads) + 1;
    parallel_for_with<State>(threads, ceil_div(shared, run), [&](State& state, Index task) {
      const Index end = shared - task * run;
      for (Index c = std::max<Index>(end - run, 0); c < end; ++c) body(state, c, 1);
    });
  }

  // Calls body(piece, begin, end) with ranges of grouped rows.
  template <class Body>
  void for_each_piece(Index c, int threads, const Body& body) const {
    const Index total = pieces(c), length = round_up(ceil_div(size(c), total), kLaneTileRows);
    const auto bound = [&](Index piece) { return starts[c] + std::min(piece * length, size(c)); };
    if (total == 1) return body(0, starts[c], starts[c + 1]);
    parallel_for(threads, total, [&](Index piece) { body(piece, bound(piece), bound(piece + 1)); });
  }

  // Takes a grouped row's gradient to its place in the result.
  void write_gradient(const RidgedLoss<T>& op, Index i, const Vec<T>* gradient) const {
    ungroup_row(reinterpret_cast<const T*>(gradient), row(i), width, op.normalize, lengths[i],
                op.grad_x + order[i] * width);
  }

 private:
  void sort(const RidgedLoss<T>& op) {
    const Index* by_label = op.order;
    const Index* label_starts = op.classes.starts;
    std::vector<Index> sorted;
    if (by_label) {
      count = *op.classes.count;
    } else {
      sorted.resize(op.x.rows + op.labels.capacity + 1);
      count = sort_by_label(op.labels, op.x.rows, sorted.data(), &sorted[op.x.rows]);
      by_label = sorted.data();
      label_starts = &sorted[op.x.rows];
    }
    const auto rows_of = [&](Index c) { return label_starts[c + 1] - label_starts[c]; };
    ranks.resize(count);
    std::iota(ranks.begin(), ranks.end(), 0);
    std::stable_sort(ranks.begin(), ranks.end(),
                     [&](Index a, Index b) { return rows_of(a) < rows_of(b); });
    starts.assign(1, 0);
    for (const Index c : ranks) {
      std::copy_n(by_label + label_starts[c], rows_of(c), &order[starts.back()]);
      starts.push_back(starts.back() + rows_of(c));
    }
    std::copy(by_label + kept(), by_label + op.x.rows, order.data() + kept());
  }

  // The median of three rows, so that one outlier does not move it.
  std::vector<T> origin_of(const RidgedLoss<T>& op) const {
    std::vector<T> origin(width);
    if (op.normalize || count == 0) return origin;
    const T *a = op.x.row(order[0]), *b = op.x.row(order[kept() / 2]),
            *c = op.x.row(order[kept() - 1]);
    for (Index f = 0; f < width; ++f) {
      origin[f] = std::max(std::min(a[f], b[f]), std::min(std::max(a[f], b[f]), c[f]));
    }
    return origin;
  }

  // `sums` gets each piece's sum of rows, and then the sum of their squared lengths.
  void copy_class(const RidgedLoss<T>& op, const T* origin, Index c, std::vector<double>& sums,
                  int threads) {
    constexpr Index kAhead = 8;  // rows to prefetch, since they lie anywhere
    const Index stride = width + 1;
    sums.assign(pieces(c) * stride, 0);
    for_each_piece(c, threads, [&](Index piece, Index begin, Index end) {
      double *sum = &sums[piece * stride], extent_sq = 0;
      for (Index i = begin; i < end; ++i) {
        const char* ahead =
            reinterpret_cast<const char*>(op.x.row(order[std::min(i + kAhead, kept() - 1)]));
        for (Index at = 0; at < std::min<Index>(width * sizeof(T), 256); at += 64)
          __builtin_prefetch(ahead + at);
        T* out = &rows[i * width];
        lengths[i] = copy_row(op.x.row(order[i]), width, op.normalize, out);
        for (Index f = 0; !op.normalize && f < width; ++f) out[f] -= origin[f];
        for (Index f = 0; f < width; ++f) sum[f] += out[f];
        extent_sq += op.normalize ? lengths[i] != 0 : wide_dot(out, out, width);
      }
      sum[width] = extent_sq;
    });
    for (Index at = stride; at < Index(sums.size()); ++at) sums[at % stride] += sums[at];
    const double size = double(this->size(c)), extent_sq = sums[width] / size;
    for (Index f = 0; f < width; ++f) means[c * width + f] = T(sums[f] / size);
    const double mean_sq = wide_dot(sums.data(), sums.data(), width) / (size * size);
    const double variance = size > 1 ? std::max(extent_sq - mean_sq, 0.0) : 0;
    scatters[starts[c]] = size * variance;
    sides[c] =
        RidgedSide<T>::of(T(size), T(op.ridge.of_class(this->size(c))), T(variance), T(extent_sq));
  }

  int threads_;
};

}  // namespace vcfast::VCFAST_ISA
