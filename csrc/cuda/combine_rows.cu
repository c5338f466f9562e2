// A weighted sum of a stored matrix's rows. A thread has one column of one split of the rows.
#include "cuda/backend.h"
#include "cuda/split_sum.cuh"

namespace vcfast::cuda {
namespace {

template <class T>
__global__ void combine_rows_kernel(CombineRows<T> op, Splits splits, double* partials) {
  for_each_entry(splits.count, op.matrix.columns, [&](Index split, Index column) {
    const Index end = min_of((split + 1) * splits.terms_each, op.count);
    double sum = 0;
    for (Index t = split * splits.terms_each; t < end; ++t) {
      const double weight = op.weights[t];
      if (weight != 0) sum += weight * op.matrix.row(op.rows[t])[column];
    }
    partials[split * op.matrix.columns + column] = sum;
  });
}

}  // namespace

template <class T>
void run(const Context& context, const CombineRows<T>& op) {
  constexpr Index kLeastRows = 16;
  const Index columns = op.matrix.columns;
  if (columns == 0 || op.count == 0) return fill_with_zeros(context, op.out, columns);
  const Splits splits =
      plan_splits(context, op.count, kLeastRows, ceil_div(columns, kBlockThreads), columns);
  double* partials = splits.count == 1 ? op.out : context.scratch<double>(splits.count * columns);
  launch(context, combine_rows_kernel<T>, grid_of_threads(context, splits.count * columns), op,
         splits, partials);
  if (splits.count > 1) add_splits(context, partials, splits.count, columns, op.out);
}

VCFAST_INSTANTIATE(CombineRows);

}  // namespace vcfast::cuda
