// Weighted sums of a stored matrix's rows. A column's bits do not depend on the other columns.
#include "cpu/backend.h"
#include "cpu/parallel.h"
#include "cpu/weighted_rows.h"

namespace vcfast::VCFAST_ISA {
namespace {

// Eight sums in flight hide the latency of two multiply-add units.
constexpr int kStripVectors = 8;
constexpr Index kStripColumns = kStripVectors * kLanes<double>;

// One part for each thread, since memory is read fastest in long runs.
template <class T>
void take_one_sum(const CombineRows<T>& op, int threads) {
  WeightedRows<T> rows;
  for (Index t = op.start(0); t < op.start(1); ++t) {
    rows.add(op.row(t), op.weights[t]);
  }
  const Index columns = op.columns;
  parallel_for(threads, threads, [&](Index part) {
    const Index begin = columns * part / threads;
    rows.sum(begin, columns * (part + 1) / threads - begin, op.out + begin);
  });
}

// Keeps a sum's totals in registers. load(at) gives a vector of a row's values in float64.
template <int vectors, class T, class Load>
VCFAST_INLINE void sum_columns(const CombineRows<T>& op, Index sum, Index first, Load load) {
  Vec<double> totals[vectors] = {};
  for (Index t = op.start(sum), end = op.start(sum + 1); t < end; ++t) {
    if (op.weights[t] == 0) continue;
    const T* row = op.row(t) + first;
    VCFAST_UNROLL
    for (int v = 0; v < vectors; ++v) {
      totals[v] = multiply_add(op.weights[t], load(row + v * kLanes<double>), totals[v]);
    }
  }
  for (int v = 0; v < vectors; ++v, first += kLanes<double>) {
    store_up_to(op.out + sum * op.columns + first, totals[v], op.columns - first);
  }
}

template <class T>
void sum_strip(const CombineRows<T>& op, Index sum, Index first) {
  const Index columns = op.columns;
  if (first + kStripColumns <= columns) {
    return sum_columns<kStripVectors>(op, sum, first, [](const T* at) { return widen<T>(at); });
  }
  if (columns == 1)
    return sum_columns<1>(op, sum, 0, [](const T* at) { return splat<double>(*at); });
  for (; first < columns; first += kLanes<double>) {
    sum_columns<1>(op, sum, first, [&](const T* at) { return load_wide(at, columns - first); });
  }
}

}  // namespace

template <class T>
void run(const Context& context, const CombineRows<T>& op) {
  const Index columns = op.columns;
  const int threads = threads_for(context.threads, double(op.count) * double(columns + 2));
  if (op.sums == 1) return take_one_sum(op, threads);
  // Many sums share a strip of the columns, which stays in the cache.
  const Index strips = ceil_div(columns, kStripColumns);
  const Index runs = std::min<Index>(op.sums, strips < 4 * threads ? 4 * threads : 1);
  parallel_for(threads, strips * runs, [&](Index task) {
    const Index run = task % runs;
    for (Index sum = op.sums * run / runs; sum < op.sums * (run + 1) / runs; ++sum) {
      sum_strip(op, sum, task / runs * kStripColumns);
    }
  });
}

VCFAST_INSTANTIATE(CombineRows);

}  // namespace vcfast::VCFAST_ISA
