// Sorting a batch by label and scaling its rows, and the way back for the gradient.
#include <numeric>

#include "common/random.h"
#include "cpu/backend.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace vcfast::VCFAST_ISA {
namespace {

// The greatest random_bits that is kept.
template <class T>
std::uint64_t last_key(const GroupRows<T>& op) {
  std::vector<std::uint64_t> keys;
  for (Index i = 0; i < op.x.rows; ++i) {
    if (op.labels[i] != op.ignore_index) keys.push_back(random_bits(*op.seed, op.labels[i]));
  }
  std::sort(keys.begin(), keys.end());
  const Index classes = std::unique(keys.begin(), keys.end()) - keys.begin();
  return classes > op.capacity ? keys[op.capacity - 1] : UINT64_MAX;
}

// Fills order, starts and count, and returns how many rows are kept.
template <class T>
Index sort_by_label(const GroupRows<T>& op) {
  const std::uint64_t last = op.seed ? last_key(op) : 0;
  std::iota(op.order, op.order + op.x.rows, 0);
  Index* kept_end = std::stable_partition(op.order, op.order + op.x.rows, [&](Index i) {
    const Index label = op.labels[i];
    return label != op.ignore_index && (!op.seed || random_bits(*op.seed, label) <= last);
  });
  std::stable_sort(op.order, kept_end,
                   [&](Index i, Index j) { return op.labels[i] < op.labels[j]; });

  const Index kept = kept_end - op.order;
  Index count = 0;
  for (Index i = 0; i < kept; ++i) {
    if (i == 0 || op.labels[op.order[i]] != op.labels[op.order[i - 1]]) op.starts[count++] = i;
  }
  op.starts[count] = kept;
  *op.count = count;
  return kept;
}

}  // namespace

template <class T>
void run(const Context& context, const GroupRows<T>& op) {
  const Index kept = sort_by_label(op);
  const Index width = op.x.columns;
  const int threads = threads_for(context.threads, 2.0 * double(kept) * double(width));
  parallel_ranges(threads, kept, 1, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) {
      const T* row = op.x.row(op.order[i]);
      const double length = op.lengths[i] = std::sqrt(wide_dot(row, row, width));
      const double factor = op.normalize && length != 0 ? 1 / length : 1;
      T* out = op.grouped + i * width;
      for (Index f = 0; f < width; ++f) out[f] = T(factor * row[f]);
    }
  });
  std::fill(op.grouped + kept * width, op.grouped + op.x.rows * width, T(0));
  for (const Index* start = op.starts; start < op.starts + *op.count; ++start) {
    std::fill(op.ridges + start[0], op.ridges + start[1], op.ridge.of_class(start[1] - start[0]));
  }
  std::fill(op.ridges + kept, op.ridges + op.x.rows, op.ridge.constant);
  std::fill(op.lengths + kept, op.lengths + op.x.rows, 0.0);
}

template <class T>
void run(const Context& context, const UngroupGradient<T>& op) {
  const Index kept = op.classes.starts[*op.classes.count];
  const Index width = op.grad_x.columns;
  const int threads = threads_for(context.threads, 2.0 * double(op.grad_x.rows) * double(width));
  parallel_ranges(threads, op.grad_x.rows, 1, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) {
      T* out = op.grad_x.row(op.order[i]);
      if (i >= kept || (op.normalize && op.lengths[i] == 0)) {
        std::fill_n(out, width, T(0));
        continue;
      }
      const T* gradient = op.grad_grouped + i * width;
      if (!op.normalize) {
        std::copy_n(gradient, width, out);
        continue;
      }
      // Moving a row along itself does not move its unit vector.
      const T* unit = op.grouped.row(i);
      const T along = T(wide_dot(unit, gradient, width));
      const T inverse_length = T(1 / op.lengths[i]);
      for (Index f = 0; f < width; ++f) out[f] = (gradient[f] - along * unit[f]) * inverse_length;
    }
  });
}

VCFAST_INSTANTIATE(GroupRows);
VCFAST_INSTANTIATE(UngroupGradient);

}  // namespace vcfast::VCFAST_ISA
