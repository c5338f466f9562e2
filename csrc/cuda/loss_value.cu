// The mean of the pairs' terms, and its derivatives: a thread has a pair.
#include "cuda/backend.h"
#include "cuda/classes.cuh"
#include "cuda/loss_terms.cuh"

namespace vcfast::cuda {
namespace {

template <class T>
__global__ void scatters_kernel(LossValue<T> op, double* scatters) {
  const Index* starts = op.classes.starts;
  for (Index i = warp_in_grid(); i < starts[*op.classes.count]; i += warps_in_grid()) {
    const Index own = class_containing(op.classes, i);
    const double scatter = scatter_of_row(op.matrix, i, starts[own], starts[own + 1]);
    if (lane() == 0) scatters[i] = scatter;
  }
}

template <class T>
__global__ void __launch_bounds__(kBlockThreads, 1)
    derivatives_kernel(LossValue<T> op, const ClassShare* shares) {
  const LossTerms<T> terms(op, shares);
  if (op.radius_sq && thread_in_grid() == 0) *op.radius_sq = terms.grad_radius_sq();
  if (op.grad_scatter && thread_in_grid() == 0) *op.grad_scatter = terms.grad_scatter();
  for (Index pair = thread_in_grid(); pair < pair_count(*op.classes.count);
       pair += threads_in_grid()) {
    const ClassPair classes = pair_from_number(pair);
    op.distances_sq[pair] = terms.grad_distance_sq(classes.first, classes.second);
  }
}

}  // namespace

template <class T>
void run(const Context& context, const LossValue<T>& given) {
  LossValue<T> op = given;
  if (op.grad_scatter && !op.scatters) {
    double* scatters = context.scratch<double>(op.matrix.rows);
    launch(context, scatters_kernel<T>, grid_of_warps(context, op.matrix.rows), op, scatters);
    op.scatters = scatters;
  }
  ClassShare* shares = context.scratch<ClassShare>(op.classes.capacity);
  take_class_shares(context, op, shares);
  const Index blocks = pair_count(op.classes.capacity) / kBlockThreads + 1;
  launch(context, derivatives_kernel<T>,
         grid_of_blocks(context, blocks, kBlockThreads, sizeof(BlockTeam::Shared)), op, shares);
}

VCFAST_INSTANTIATE(LossValue);

}  // namespace vcfast::cuda
