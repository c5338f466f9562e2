// Sorts rows by label. A warp finds a row's place by counting the rows that precede it. That is
// O(rows^2) comparisons, far less than the Gram matrix which follows, and it takes two launches.
#include "common/random.h"
#include "cuda/backend.h"
#include "cuda/launch.cuh"
#include "cuda/reduce.cuh"

namespace vcfast::cuda {
namespace {

// By row of x.
struct Marks {
  bool* opens_class;  // no earlier row has its label, which is not ignored
  bool* kept;
};

// How many rows j below `end` satisfy test(j). The whole warp calls it.
template <class Test>
VCFAST_DEVICE Index count_rows(Index end, Test test) {
  unsigned count = 0;
#pragma unroll 4
  for (Index j = lane(); j < end; j += kWarpSize) count += test(j);
  return warp_count(count);
}

template <class T>
__global__ void mark_rows_kernel(GroupRows<T> op, Marks marks) {
  for (Index i = warp_in_grid(); i < op.x.rows; i += warps_in_grid()) {
    const Index label = op.labels[i];
    const Index earlier = count_rows(i, [&](Index j) { return op.labels[j] == label; });
    if (lane() != 0) continue;
    marks.kept[i] = label != op.ignore_index;
    marks.opens_class[i] = label != op.ignore_index && earlier == 0;
  }
}

template <class T>
__global__ void drop_classes_kernel(GroupRows<T> op, Marks marks) {
  const Index seed = *op.seed;
  for (Index i = warp_in_grid(); i < op.x.rows; i += warps_in_grid()) {
    const std::uint64_t key = random_bits(seed, op.labels[i]);
    const Index preferred = count_rows(op.x.rows, [&](Index j) {
      return marks.opens_class[j] && random_bits(seed, op.labels[j]) < key;
    });
    if (lane() == 0 && preferred >= op.capacity) marks.kept[i] = false;
  }
}

template <class T>
VCFAST_DEVICE void copy_row(const GroupRows<T>& op, Index from, Index to, bool kept) {
  const T* source = op.x.row(from);
  double length_sq = 0;
  for (Index f = lane(); kept && f < op.x.columns; f += kWarpSize) {
    length_sq += double(source[f]) * source[f];
  }
  const double length = std::sqrt(warp_sum(length_sq));
  const double scale = op.normalize && length != 0 ? 1 / length : 1.0;
  for (Index f = lane(); f < op.x.columns; f += kWarpSize) {
    op.grouped[to * op.x.columns + f] = kept ? T(source[f] * scale) : T(0);
  }
  if (lane() != 0) return;
  op.order[to] = from;
  op.lengths[to] = length;
  op.ridges[to] = op.ridge;
}

template <class T>
__global__ void place_rows_kernel(GroupRows<T> op, Marks marks) {
  const Index rows = op.x.rows;
  for (Index i = warp_in_grid(); i < rows; i += warps_in_grid()) {
    const Index label = op.labels[i];
    const bool kept = marks.kept[i];
    const Index place = count_rows(rows, [&](Index j) {
      const Index other = op.labels[j];
      if (!kept) return marks.kept[j] || j < i;
      return marks.kept[j] && (other < label || (other == label && j < i));
    });
    copy_row(op, i, place, kept);

    const auto opens_kept_class = [&](Index j) { return marks.kept[j] && marks.opens_class[j]; };
    if (opens_kept_class(i)) {
      const Index number =
          count_rows(rows, [&](Index j) { return op.labels[j] < label && opens_kept_class(j); });
      if (lane() == 0) op.starts[number] = place;
    }
    if (i == 0) {
      const Index classes = count_rows(rows, opens_kept_class);
      const Index kept_rows = count_rows(rows, [&](Index j) { return marks.kept[j]; });
      if (lane() == 0) {
        *op.count = classes;
        op.starts[classes] = kept_rows;
      }
    }
  }
}

}  // namespace

template <class T>
void run(const Context& context, const GroupRows<T>& op) {
  bool* scratch = context.scratch<bool>(2 * op.x.rows);
  const Marks marks{scratch, scratch + op.x.rows};
  const Grid grid = grid_of_warps(context, op.x.rows);
  launch(context, mark_rows_kernel<T>, grid, op, marks);
  if (op.seed) launch(context, drop_classes_kernel<T>, grid, op, marks);
  launch(context, place_rows_kernel<T>, grid, op, marks);
}

VCFAST_INSTANTIATE(GroupRows);

}  // namespace vcfast::cuda
