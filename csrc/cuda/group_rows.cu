// Sorts rows by label. A warp finds a row's sorted index by counting the rows that precede it. That
// is O(rows^2) comparisons, far less than the Gram matrix which follows.
#include "common/random.h"
#include "cuda/backend.h"
#include "cuda/group_rows.cuh"
#include "cuda/launch.cuh"

namespace vcfast::cuda {
namespace {

// How many rows j below `end` satisfy test(j). The whole warp calls it.
template <class Test>
VCFAST_DEVICE Index count_rows(Index end, Test test) {
  unsigned count = 0;
#pragma unroll 4
  for (Index j = lane(); j < end; j += kWarpSize) count += test(j);
  return warp_count(count);
}

// The whole warp calls it.
template <class T>
VCFAST_DEVICE bool opens_class(const GroupRows<T>& op, Index i) {
  const Index label = op.labels.values[i];
  return count_rows(i, [&](Index j) { return op.labels.values[j] == label; }) == 0 &&
         label != op.labels.ignore_index;
}

template <class T>
__global__ void find_openers_kernel(GroupRows<T> op, bool* opens) {
  for (Index i = warp_in_grid(); i < op.x.rows; i += warps_in_grid()) {
    const bool found = opens_class(op, i);
    if (lane() == 0) opens[i] = found;
  }
}

// Gives the rows of the classes that are dropped the label that is ignored.
template <class T>
__global__ void drop_classes_kernel(GroupRows<T> op, const bool* opens, Index* labels) {
  const Index seed = *op.labels.seed;
  for (Index i = warp_in_grid(); i < op.x.rows; i += warps_in_grid()) {
    const std::uint64_t key = random_bits(seed, op.labels.values[i]);
    const Index preferred = count_rows(op.x.rows, [&](Index j) {
      return opens[j] && random_bits(seed, op.labels.values[j]) < key;
    });
    if (lane() == 0)
      labels[i] = preferred < op.labels.capacity ? op.labels.values[i] : op.labels.ignore_index;
  }
}

template <class T>
__global__ void sort_rows_kernel(GroupRows<T> op, int* marks) {
  for (Index i = warp_in_grid(); i < op.x.rows; i += warps_in_grid()) {
    const Index label = op.labels.values[i];
    const bool kept = label != op.labels.ignore_index, opens = opens_class(op, i);
    const Index sorted = count_rows(op.x.rows, [&](Index j) {
      const Index other = op.labels.values[j];
      if (other == label) return j < i;
      return other != op.labels.ignore_index && (other < label || !kept);
    });
    const Index class_rows =
        count_rows(op.x.rows, [&](Index j) { return op.labels.values[j] == label; });
    copy_row(op, i, sorted, kept);
    if (lane() != 0) continue;
    op.order[sorted] = i;
    marks[sorted] = kept ? int(opens) : kNoClass;
    op.ridges[sorted] = op.ridge.of_class(kept ? class_rows : 0);
  }
}

__global__ void number_classes_kernel(int* marks, Index rows, Index* starts, Index* count) {
  number_classes(marks, rows, starts, count);
}

}  // namespace

template <class T>
void sort_rows(const Context& context, const GroupRows<T>& op, int* marks) {
  const Grid grid = grid_of_warps(context, op.x.rows);
  GroupRows<T> kept = op;
  if (op.labels.seed) {
    bool* opens = context.scratch<bool>(op.x.rows);
    Index* labels = context.scratch<Index>(op.x.rows);
    launch(context, find_openers_kernel<T>, grid, op, opens);
    launch(context, drop_classes_kernel<T>, grid, op, opens, labels);
    kept.labels.values = labels;
  }
  launch(context, sort_rows_kernel<T>, grid, kept, marks);
}

template <class T>
void run(const Context& context, const GroupRows<T>& op) {
  int* marks = context.scratch<int>(op.x.rows);
  sort_rows(context, op, marks);
  launch(context, number_classes_kernel, Grid{1, kWarpSize, 0}, marks, op.x.rows, op.starts,
         op.count);
}

template void sort_rows(const Context&, const GroupRows<float>&, int*);
template void sort_rows(const Context&, const GroupRows<double>&, int*);
VCFAST_INSTANTIATE(GroupRows);

}  // namespace vcfast::cuda
