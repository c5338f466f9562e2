// Scores rows from their kernel values (operations.h). Every result has one writer.
#include "common/knockout.h"
#include "cuda/backend.h"
#include "cuda/reduce.cuh"
#include "cuda/split_sum.cuh"

namespace vcfast::cuda {
namespace {

// A thread has one row of one split of one pair. A split takes a share of each class's vectors.
template <class T>
__global__ void all_pairs_kernel(Predict<T> op, Index splits, double* partials) {
  const Index pairs = pair_count(op.classes);
  for_each_entry(splits * pairs, op.rows, [&](Index part, Index row) {
    const Index split = part / pairs, number = part % pairs;
    const auto class_sum = [&](Index of, Index against) {
      const Index first = op.class_starts[of], count = op.class_starts[of + 1] - first;
      const Index end = first + count * (split + 1) / splits;
      double sum = 0;
      for (Index i = first + count * split / splits; i < end; ++i) {
        const double multiplier = op.multipliers.row(against)[i];
        if (multiplier != 0) sum += multiplier * op.kernel_values.row(i)[row];
      }
      return sum;
    };
    const ClassPair pair = pair_from_number(number);
    const double sum = class_sum(pair.first, pair.second) - class_sum(pair.second, pair.first);
    partials[part * op.rows + row] = split == 0 ? sum + op.offsets[number] : sum;
  });
}

// A whole warp calls this, and all of its lanes get the same bits.
template <class T>
VCFAST_DEVICE double score_by_warp(const Predict<T>& op, Index row, Index own, Index rival) {
  if (own == rival) return 0;
  const auto class_sum = [&](Index of, Index against) {
    double sum = 0;
    for (Index i = op.class_starts[of] + lane(); i < op.class_starts[of + 1]; i += kWarpSize) {
      sum += op.multipliers.row(against)[i] * op.kernel_values.row(row)[i];
    }
    return sum;
  };
  return warp_sum(class_sum(own, rival) - class_sum(rival, own)) + op.offset(own, rival);
}

template <class T>
__global__ void listed_pairs_kernel(Predict<T> op) {
  for (Index at = warp_in_grid(); at < op.rows * op.listed; at += warps_in_grid()) {
    const Index row = at / op.listed;
    const double score = score_by_warp(op, row, op.own_classes[row], op.rivals[at]);
    if (lane() == 0) op.scores[at] = score;
  }
}

template <class T>
__global__ void knockout_kernel(Predict<T> op) {
  for (Index row = warp_in_grid(); row < op.rows; row += warps_in_grid()) {
    const Index winner =
        knockout(op.classes, [&](Index a, Index b) { return score_by_warp(op, row, a, b); });
    if (lane() == 0) op.winners[row] = winner;
  }
}

template <class T>
void score_all_pairs(const Context& context, const Predict<T>& op) {
  constexpr Index kLeastVectors = 8;  // of each class, for a split
  const Index entries = pair_count(op.classes) * op.rows;
  if (entries == 0) return;
  const Index class_size = op.multipliers.columns / op.classes + 1;
  const Index blocks = ceil_div(entries, kBlockThreads);
  const Index splits = plan_splits(context, class_size, kLeastVectors, blocks, entries).count;
  double* partials = splits == 1 ? op.scores : context.scratch<double>(splits * entries);
  launch(context, all_pairs_kernel<T>, grid_of_threads(context, splits * entries), op, splits,
         partials);
  if (splits > 1) add_splits(context, partials, splits, entries, op.scores);
}

}  // namespace

template <class T>
void run(const Context& context, const Predict<T>& op) {
  switch (op.wanted) {
    case Predict<T>::Wanted::all_pairs:
      return score_all_pairs(context, op);
    case Predict<T>::Wanted::listed_pairs:
      return launch(context, listed_pairs_kernel<T>, grid_of_warps(context, op.rows * op.listed),
                    op);
    case Predict<T>::Wanted::winners:
      return launch(context, knockout_kernel<T>, grid_of_warps(context, op.rows), op);
  }
}

VCFAST_INSTANTIATE(Predict);

}  // namespace vcfast::cuda
