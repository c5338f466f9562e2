// What rows' distances say of their neighbours. The floor is reading each distance twice.
#include "cpu/backend.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace vcfast::VCFAST_ISA {
namespace {

template <class T>
class Selection {
 public:
  void take(const T* row, Index size, Index count, double* least, Index* columns) {
    const T limit = bound(row, size, count);
    near_.clear();
    for (Index at = 0; at < size; at += kLanes<T>) {
      unsigned hits = lane_bits(load_up_to(row + at, size - at) <= limit);
      for (; hits && at + __builtin_ctz(hits) < size; hits &= hits - 1) {
        near_.emplace_back(row[at + __builtin_ctz(hits)], at + __builtin_ctz(hits));
      }
    }
    const Index found = std::min(count, Index(near_.size()));
    if (Index(near_.size()) > kMostRanked) {
      std::partial_sort(near_.begin(), near_.begin() + found, near_.end());
      near_.resize(found);
    }
    std::fill_n(least, count, INFINITY);
    std::fill_n(columns, count, 0);
    values_.assign(round_up(near_.size(), kLanes<T>), T(INFINITY));
    for (std::size_t i = 0; i < near_.size(); ++i) values_[i] = near_[i].first;
    place_in_order(count, least, columns);
  }

 private:
  static constexpr Index kMostRanked = 512;

  // Counts how many of the values, which are padded to whole vectors, are less than each.
  void rank_values() {
    ranks_.resize(values_.size());
    for (std::size_t at = 0; at < values_.size(); at += kLanes<T>) {
      const Vec<T> own = load(&values_[at]);
      decltype(own < own) below[2] = {};  // two chains hide the latency
      for (std::size_t other = 0; other < values_.size(); other += 2) {
        for (int c = 0; c < 2; ++c) below[c] -= values_[other + c] < own;
      }
      store(&ranks_[at], Vec<Bits<T>>(below[0] + below[1]));
    }
  }

  // At least `count` entries are no greater, and seldom many more: the row is dealt into twice as
  // many groups, and this is the least of the group that ranks there.
  T bound(const T* row, Index size, Index count) {
    const Index groups = round_up(2 * count, kLanes<T>);
    if (2 * groups > size || groups > kMostRanked) return kLargest<T>;
    values_.assign(groups, kLargest<T>);
    for (Index first = 0; first + groups <= size; first += groups) {
      for (Index at = 0; at < groups; at += kLanes<T>) {
        store(&values_[at], lesser(load(row + first + at), load(&values_[at])));
      }
    }
    rank_values();
    T limit = -kLargest<T>;
    for (Index at = 0; at < groups; ++at) {
      limit = std::max(limit, Index(ranks_[at]) < count ? values_[at] : -kLargest<T>);
    }
    return limit;
  }

  // Counting has none of the branches that a sort would mispredict.
  void place_in_order(Index count, double* least, Index* columns) {
    rank_values();
    for (std::size_t i = 0; i < near_.size(); ++i) {
      const auto [value, column] = near_[i];
      Index place = ranks_[i];
      while (place < count && least[place] < INFINITY) ++place;
      if (place < count) least[place] = value, columns[place] = column;
    }
  }

  std::vector<std::pair<T, Index>> near_;
  std::vector<T> values_;
  std::vector<Bits<T>> ranks_;
};

}  // namespace

template <class T>
void run(const Context& context, const Nearest<T>& op) {
  const Matrix<const T> all = op.distances_sq;
  if (op.count == 0) return;
  const double work = double(all.rows) * double(all.columns + 100 * op.count);
  parallel_ranges(threads_for(context.threads, work), all.rows, 1, [&](Index begin, Index end) {
    Selection<T> selection;
    for (Index i = begin; i < end; ++i) {
      selection.take(all.row(i), all.columns, op.count, op.least + i * op.count,
                     op.columns + i * op.count);
    }
  });
}

template <class T>
void run(const Context& context, const Straightest<T>& op) {
  const Index size = op.from_rows.columns, paths = op.from_rows.rows * op.anchors;
  const int threads = threads_for(context.threads, 8 * double(paths) * double(size));
  parallel_for(threads, paths, [&](Index path) {
    const T* far_sq = op.from_rows.row(path / op.anchors);
    const T* across_sq = op.from_anchors + path * size;
    const double near_sq = op.to_anchors[path];
    // By the law of cosines. Signed squares rank as the cosines do, and need no root.
    double best = -4 * near_sq;
    op.ends[path] = 0;
    for (Index j = 0; j < size; ++j) {
      const double excess = across_sq[j] - near_sq - far_sq[j];
      const double square = excess / far_sq[j] * std::fabs(excess);
      if (square > best && far_sq[j] > 0) best = square, op.ends[path] = j;
    }
    const double cosine = std::copysign(std::sqrt(std::fabs(best) / (4 * near_sq)), best);
    op.cosines[path] = std::isfinite(cosine) ? cosine : -1;
  });
}

VCFAST_INSTANTIATE(Nearest);
VCFAST_INSTANTIATE(Straightest);

}  // namespace vcfast::VCFAST_ISA
