// GroupRows in two stages, of which the second is so small that it can ride on another kernel.
#pragma once

#include "cuda/reduce.cuh"
#include "operations.h"

namespace vcfast::cuda {

inline constexpr int kNoClass = -1;

// All but the classes' starts and count. By grouped row, `marks` becomes 1 for the first of a
// class, 0 for its others, and kNoClass for a row that is left out.
template <class T>
void sort_rows(const Context& context, const GroupRows<T>& op, int* marks);

// Writes one of the grouped rows and its length, by a warp.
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
  if (lane() == 0) op.lengths[to] = length;
}

// The rest, by one warp. It also replaces each mark by the row's class.
VCFAST_DEVICE void number_classes(int* marks, Index rows, Index* starts, Index* count) {
  int classes = 0, kept = 0, next = lane() < rows ? marks[lane()] : kNoClass;
  for (Index i = lane(); i - lane() < rows; i += kWarpSize) {
    const int mark = next;
    next = i + kWarpSize < rows ? marks[i + kWarpSize] : kNoClass;
    const unsigned openers = __ballot_sync(kAllLanes, mark == 1);
    const int own = classes + __popc(openers << (kWarpSize - 1 - lane())) - 1;
    if (mark != kNoClass) marks[i] = own;
    if (mark == 1) starts[own] = i;
    classes += __popc(openers);
    kept += __popc(__ballot_sync(kAllLanes, mark != kNoClass));
  }
  if (lane() != 0) return;
  *count = classes;
  starts[classes] = kept;
}

}  // namespace vcfast::cuda
