// Weighted sums of a stored matrix's rows. A thread has one column of one split of one sum.
#include "cuda/backend.h"
#include "cuda/split_sum.cuh"

namespace vcfast::cuda {
namespace {

template <class T>
__global__ void combine_rows_kernel(CombineRows<T> op, Index splits, double* partials) {
  for_each_entry(splits * op.sums, op.columns, [&](Index part, Index column) {
    const Index split = part / op.sums, which = part % op.sums;
    const Index first = op.start(which), terms = op.start(which + 1) - first;
    const Index end = first + terms * (split + 1) / splits;
    double sum = 0;
    for (Index t = first + terms * split / splits; t < end; ++t) {
      const double weight = op.weights[t];
      if (weight != 0) sum += weight * op.row(t)[column];
    }
    partials[part * op.columns + column] = sum;
  });
}

}  // namespace

template <class T>
void run(const Context& context, const CombineRows<T>& op) {
  constexpr Index kLeastRows = 16;
  const Index entries = op.sums * op.columns;
  if (entries == 0 || op.count == 0) return fill_with_zeros(context, op.out, entries);
  const Index mean_terms = ceil_div(op.count, op.sums), blocks = ceil_div(entries, kBlockThreads);
  const Index splits = plan_splits(context, mean_terms, kLeastRows, blocks, entries).count;
  double* partials = splits == 1 ? op.out : context.scratch<double>(splits * entries);
  launch(context, combine_rows_kernel<T>, grid_of_threads(context, splits * entries), op, splits,
         partials);
  if (splits > 1) add_splits(context, partials, splits, entries, op.out);
}

VCFAST_INSTANTIATE(CombineRows);

}  // namespace vcfast::cuda
