// Scores rows from their kernel values (operations.h).
//
// For all pairs, the lanes hold rows, and the floor is one multiply-add for each row and nonzero
// multiplier. For a row's own few pairs, the lanes hold support vectors.
#include "common/knockout.h"
#include "cpu/backend.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace vcfast::VCFAST_ISA {
namespace {

// Eight sums in flight hide the latency of two multiply-add units.
constexpr int kStripVectors = 8;
constexpr Index kStripRows = kStripVectors * kLanes<double>;
constexpr Index kMaskBits = 64;  // of a std::uint64_t
// In a class with no more support vectors than this, adding the zeros is quicker than finding them.
constexpr Index kSmallClass = 12;

// Returns a bit for each of up to kMaskBits values, which is set if the value is not zero.
VCFAST_INLINE std::uint64_t nonzero_mask(const double* values, Index count) {
  std::uint64_t mask = 0;
  const auto mark = [&](Index at, Vec<double> some) {
    mask |= std::uint64_t(lane_bits(some != 0)) << at;
  };
  if (count >= kMaskBits) {
    VCFAST_UNROLL
    for (Index at = 0; at < kMaskBits; at += kLanes<double>) mark(at, load(values + at));
  } else {
    for (Index at = 0; at < count; at += kLanes<double>) {
      mark(at, load_up_to(values + at, count - at));
    }
  }
  return mask;
}

// One pair's sums for the rows in some SIMD vectors. Every row adds its terms in the same order, in
// any lane. load(i, v) gives support vector i's kernel values against the rows of SIMD vector v.
template <int vectors, class Load>
struct PairSums {
  Load load;
  Vec<double> sums[vectors] = {};

  VCFAST_INLINE void add(Index i, double multiplier) {
    VCFAST_UNROLL
    for (int v = 0; v < vectors; ++v) sums[v] = multiply_add(multiplier, load(i, v), sums[v]);
  }

  // A mask spares an unpredictable branch for each multiplier that is zero.
  VCFAST_INLINE void add_class(const double* multipliers, Index begin, Index end, double sign) {
    if (end - begin <= kSmallClass) {
      for (Index i = begin; i < end; ++i) add(i, sign * multipliers[i]);
      return;
    }
    for (; begin < end; begin += kMaskBits) {
      for (auto mask = nonzero_mask(multipliers + begin, end - begin); mask; mask &= mask - 1) {
        const Index i = begin + __builtin_ctzll(mask);
        add(i, sign * multipliers[i]);
      }
    }
  }
};

// Fetches a class's first multipliers against a rival that will come up soon. They lie in another
// row for each rival, which the processor cannot foresee.
template <class T>
VCFAST_INLINE void prefetch_for_later_rival(const Predict<T>& op, Index own, Index rival) {
  constexpr Index kRivalsAhead = 8, kLineValues = 64 / sizeof(double);
  const double* row = op.multipliers.row(std::min(rival + kRivalsAhead, op.classes - 1));
  const Index begin = op.class_starts[own];
  const Index end = std::min(op.class_starts[own + 1], begin + kMaskBits);
  for (Index i = begin; i < end; i += kLineValues) __builtin_prefetch(row + i);
  __builtin_prefetch(row + end);
}

struct PairRange {
  Index begin, end;
};

// Scores a range of pairs for the rows in some SIMD vectors.
// `op` is a copy, so that the compiler need not read it again after each store.
template <int vectors, class T, class Load>
void score_vectors(const Predict<T> op, Index first_row, PairRange pairs, Load load) {
  ClassPair pair = pair_from_number(pairs.begin);
  for (Index number = pairs.begin; number < pairs.end; ++number) {
    const auto [a, b] = pair;
    prefetch_for_later_rival(op, b, a);
    PairSums<vectors, Load> totals{load};
    totals.add_class(op.multipliers.row(b), op.class_starts[a], op.class_starts[a + 1], 1);
    totals.add_class(op.multipliers.row(a), op.class_starts[b], op.class_starts[b + 1], -1);
    double* scores = op.scores + number * op.rows;
    VCFAST_UNROLL
    for (int v = 0; v < vectors; ++v) {
      const Index row = first_row + v * kLanes<double>;
      store_up_to(scores + row, totals.sums[v] + op.offsets[number], op.rows - row);
    }
    pair = a + 1 < b ? ClassPair{a + 1, b} : ClassPair{0, b + 1};
  }
}

// Scores up to a strip of rows. The last strip may be short, and then halves `vectors` until they
// fit.
template <int vectors, class T>
void score_rows(const Predict<T>& op, Index row, Index end, PairRange pairs) {
  const Index count = end - row, stride = op.rows;
  const T* values = op.kernel_values.data + row;
  if constexpr (vectors > 0) {
    if (count >= vectors * kLanes<double>) {
      score_vectors<vectors>(op, row, pairs, [=](Index i, int v) {
        return widen<T>(values + i * stride + v * kLanes<double>);
      });
      row += vectors * kLanes<double>;
    }
    score_rows<vectors / 2>(op, row, end, pairs);
  } else if (count == 1) {
    score_vectors<1>(op, row, pairs,
                     [=](Index i, int) { return splat<double>(values[i * stride]); });
  } else if (count > 1) {
    score_vectors<1>(op, row, pairs,
                     [=](Index i, int) { return load_wide(values + i * stride, count); });
  }
}

// A task is a strip of rows, whose kernel values stay in the cache, and a run of pairs.
template <class T>
void score_all_pairs(const Context& context, const Predict<T>& op) {
  const double multipliers = double(op.classes) * double(op.multipliers.columns);
  const int threads = threads_for(context.threads, multipliers * double(op.rows + 2) / 2);
  const Index pairs = pair_count(op.classes), strips = ceil_div(op.rows, kStripRows);
  const Index runs = std::min<Index>(pairs, strips < 4 * threads ? 4 * threads : 1);
  parallel_for(threads, strips * runs, [&](Index task) {
    const Index row = task / runs * kStripRows, run = task % runs;
    score_rows<kStripVectors>(op, row, std::min(row + kStripRows, op.rows),
                              {pairs * run / runs, pairs * (run + 1) / runs});
  });
}

template <class T>
VCFAST_INLINE double score_one_pair(const Predict<T>& op, Index row, Index own, Index rival) {
  if (own == rival) return 0;
  prefetch_for_later_rival(op, own, rival);
  const T* values = op.kernel_values.row(row);
  const auto class_sum = [&](Index of, Index against) {
    const double* multipliers = op.multipliers.row(against);
    Vec<double> sum{};
    for (Index i = op.class_starts[of], end = op.class_starts[of + 1]; i < end;
         i += kLanes<double>) {
      sum += load_up_to(multipliers + i, end - i) * load_wide(values + i, end - i);
    }
    return sum;
  };
  return lane_sum(class_sum(own, rival) - class_sum(rival, own)) + op.offset(own, rival);
}

// Each row reads its kernel values about four times.
template <class T, class Body>
void for_each_row(const Context& context, const Predict<T>& op, const Body& body) {
  const double work = 4 * double(op.rows) * double(op.multipliers.columns);
  parallel_ranges(threads_for(context.threads, work), op.rows, 1, [&](Index begin, Index end) {
    for (Index row = begin; row < end; ++row) body(row);
  });
}

}  // namespace

template <class T>
void run(const Context& context, const Predict<T>& op) {
  switch (op.wanted) {
    case Predict<T>::Wanted::all_pairs:
      return score_all_pairs(context, op);
    case Predict<T>::Wanted::listed_pairs:
      return for_each_row(context, op, [&](Index row) {
        for (Index at = row * op.listed; at < (row + 1) * op.listed; ++at) {
          op.scores[at] = score_one_pair(op, row, op.own_classes[row], op.rivals[at]);
        }
      });
    case Predict<T>::Wanted::winners:
      return for_each_row(context, op, [&](Index row) {
        op.winners[row] =
            knockout(op.classes, [&](Index a, Index b) { return score_one_pair(op, row, a, b); });
      });
  }
}

VCFAST_INSTANTIATE(Predict);

}  // namespace vcfast::VCFAST_ISA
