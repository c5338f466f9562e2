// The mean of the pairs' terms, and its derivatives. Blocks sum their shares of the pairs, and a
// second kernel adds those in order.
#include "common/loss.h"
#include "cuda/backend.h"
#include "cuda/launch.cuh"
#include "cuda/reduce.cuh"

namespace vcfast::cuda {
namespace {

// Each block first reads all the lengths, so it should have enough pairs to repay that.
constexpr Index kPairsPerBlock = 8 * kBlockThreads;

struct Share {
  double loss;
  double grad_radius_sq;
};

// Zero, or NaN if some length is not finite. The whole block calls it.
template <class T>
VCFAST_DEVICE double taint_of_lengths(const LossValue<T>& op) {
  const Index rows = op.classes.starts[*op.classes.count];
  Sum<double> taint;
  for (Index i = BlockTeam::rank(); i < rows; i += BlockTeam::size()) taint.add(0 * op.lengths[i]);
  BlockTeam::reduce(taint);
  return taint.value;
}

// A warp for each class (closest_term).
template <class T>
__global__ void pressures_kernel(LossValue<T> op, double* pressures) {
  const Index classes = *op.classes.count;
  for (Index a = warp_in_grid(); a < classes; a += warps_in_grid()) {
    double nearest = DBL_MAX, sum = 0;
    for (Index b = lane(); b < classes; b += kWarpSize) {
      if (b != a) nearest = std::fmin(nearest, op.distances_sq[pair_number(a, b)]);
    }
    nearest = warp_min(nearest);
    for (Index b = lane(); b < classes; b += kWarpSize) {
      if (b == a) continue;
      sum += std::exp((nearest - op.distances_sq[pair_number(a, b)]) / op.form.temperature);
    }
    sum = warp_sum(sum);
    if (lane() == 0) pressures[a] = std::log(sum) - nearest / op.form.temperature;
  }
}

template <class T>
VCFAST_DEVICE PairTerm term_of(const LossValue<T>& op, Index pair, const double* pressures) {
  const double distance_sq = op.distances_sq[pair];
  if (op.radius_sq) return ratio_term(distance_sq, *op.radius_sq);
  if (!pressures) return margin_term(distance_sq);
  const ClassPair classes = pair_from_number(pair);
  return closest_term(distance_sq, op.form.temperature, pressures[classes.first],
                      pressures[classes.second], *op.classes.count);
}

template <class T>
__global__ void __launch_bounds__(kBlockThreads, 1)
    pair_terms_kernel(LossValue<T> op, const double* pressures, Share* shares) {
  const Index pairs = pair_count(*op.classes.count);
  const double scale = 1 / double(max_of<Index>(pairs, 1)) + taint_of_lengths(op);
  Sum<double> loss, grad_radius_sq;
  for (Index pair = thread_in_grid(); pair < pairs; pair += threads_in_grid()) {
    const PairTerm term = term_of(op, pair, pressures);
    op.distances_sq[pair] = scale * term.grad_distance_sq;
    loss.add(term.value);
    grad_radius_sq.add(term.grad_radius_sq);
  }
  BlockTeam::reduce(loss, grad_radius_sq);
  if (BlockTeam::rank() == 0)
    shares[blockIdx.x] = {scale * loss.value, scale * grad_radius_sq.value};
}

// One warp. Only now that every block has read R^2 may its derivative replace it.
template <class T>
__global__ void add_shares_kernel(LossValue<T> op, const Share* shares, Index count) {
  Sum<double> loss, grad_radius_sq;
  for (Index i = lane(); i < count; i += kWarpSize) {
    loss.add(shares[i].loss);
    grad_radius_sq.add(shares[i].grad_radius_sq);
  }
  WarpTeam::reduce(loss, grad_radius_sq);
  if (lane() != 0) return;
  *op.loss = T(loss.value);
  if (op.radius_sq) *op.radius_sq = grad_radius_sq.value;
}

}  // namespace

template <class T>
void run(const Context& context, const LossValue<T>& op) {
  const Index blocks = max_of<Index>(1, ceil_div(pair_count(op.classes.capacity), kPairsPerBlock));
  const Grid grid = grid_of_blocks(context, blocks, kBlockThreads, sizeof(BlockTeam::Shared));
  Share* shares = context.scratch<Share>(grid.blocks);
  double* pressures = nullptr;
  if (op.form.objective == LossObjective::closest) {
    pressures = context.scratch<double>(op.classes.capacity);
    launch(context, pressures_kernel<T>, grid_of_warps(context, op.classes.capacity), op,
           pressures);
  }
  launch(context, pair_terms_kernel<T>, grid, op, pressures, shares);
  launch(context, add_shares_kernel<T>, Grid{1, kWarpSize, 0}, op, shares, grid.blocks);
}

VCFAST_INSTANTIATE(LossValue);

}  // namespace vcfast::cuda
