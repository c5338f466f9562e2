// K times weights, without storing K. The floor is the arithmetic of K's entries.
#include "cpu/backend.h"
#include "cpu/panel_sums.h"

namespace vcfast::VCFAST_ISA {
namespace {

template <class T>
void multiply_stored(const Context& context, const Product<T>& op) {
  const Index length = op.x.columns;
  const int threads = threads_for(context.threads, double(op.x.rows) * double(length));
  Buffer<T> weights(length);
  for (Index column = 0; column < op.weights.columns; ++column) {
    for (Index j = 0; j < length; ++j) weights[j] = op.weights.row(j)[column];
    parallel_ranges(threads, op.x.rows, 1, [&](Index begin, Index end) {
      for (Index i = begin; i < end; ++i) {
        op.out[i * op.weights.columns + column] = wide_dot(op.x.row(i), weights.data(), length);
      }
    });
  }
}

// Adds the chunk's values, times one column of the weights, to that column's sum.
template <class T, class Profile>
VCFAST_INLINE void add_weighted(const Product<T>& op, Index begin, Index count, Index column,
                                Profile profile, PanelSums<T>& sums) {
  Vec<T> parts[kPanelVectors] = {};
  for (Index j = 0; j < count; ++j) {
    const T weight = op.weights.row(begin + j)[column];
    VCFAST_UNROLL
    for (int v = 0; v < kPanelVectors; ++v) {
      parts[v] += weight * profile(load(sums.values + j * kPanelRows<T> + v * kLanes<T>));
    }
  }
  for (int v = 0; v < kPanelVectors; ++v) sums.add(column, v, parts[v]);
}

}  // namespace

template <class T>
void run(const Context& context, const Product<T>& op) {
  if (op.kernel.measure == Measure::stored) return multiply_stored(context, op);

  const Index columns = op.weights.columns;
  for_each_panel(context, op.x, op.z, columns, [&](PanelSums<T>& sums, Index first) {
    for (Index begin = 0; begin < op.z.rows; begin += kChunkRows) {
      const Index count = std::min(kChunkRows, op.z.rows - begin);
      measure_against_panel(op.kernel.measure, op.z, begin, begin + count, sums.panel(),
                            sums.values);
      if (columns == 1) {
        with_profile<T>(op.kernel,
                        [&](auto profile) { add_weighted(op, begin, count, 0, profile, sums); });
        continue;
      }
      apply_profile(op.kernel, sums.values, count * kPanelRows<T>, sums.values);
      for (Index column = 0; column < columns; ++column) {
        add_weighted(op, begin, count, column, [](Vec<T> value) { return value; }, sums);
      }
    }
    for (Index r = 0; r < sums.rows; ++r) {
      for (Index c = 0; c < columns; ++c) op.out[(first + r) * columns + c] = sums.total(c, r);
    }
  });
}

VCFAST_INSTANTIATE(Product);

}  // namespace vcfast::VCFAST_ISA
