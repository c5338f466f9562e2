// The loss and its derivatives (common/loss.h) in two stages. A kernel sums over each class's
// rivals, and from those sums any thread can then take any pair's derivative.
#pragma once

#include "cuda/launch.cuh"
#include "cuda/reduce.cuh"
#include "operations.h"

namespace vcfast::cuda {

// What a class adds to the sums over all pairs.
struct ClassShare {
  double loss;   // but for the closest rivals
  double taint;  // 0, or NaN if a length is not finite
  double grad_radius_sq;
  double pressure;
  double radius_sq;  // a copy, so that its derivative can overwrite the original
  double scatter;
};

// A row's share of the scatter, from its class's block of K. The whole warp calls it.
template <class T>
VCFAST_DEVICE double scatter_of_row(Matrix<const T> matrix, Index i, Index begin, Index end) {
  double sum = 0;
#pragma unroll 4
  for (Index j = begin + lane(); j < end; j += kWarpSize) sum += matrix.row(i)[j];
  return matrix.row(i)[i] - warp_sum(sum) / double(end - begin);
}

// The whole block calls these two.
template <class T>
VCFAST_DEVICE double pressure_on(const LossValue<T>& op, Index a, Index classes) {
  const auto for_rivals = [&, coldness = 1 / op.form.temperature](auto body) {
    for (Index b = BlockTeam::rank(); b < classes; b += BlockTeam::size()) {
      if (b != a) body(op.distances_sq[pair_number(a, b)] * coldness);
    }
  };
  Least<double> nearest;
  for_rivals([&](double scaled) { nearest.offer(scaled, 0); });
  BlockTeam::reduce(nearest);
  Sum<double> sum;
  for_rivals([&](double scaled) { sum.add(share_of_pressure<T>(scaled, -nearest.value)); });
  BlockTeam::reduce(sum);
  return std::log(sum.value) - nearest.value;
}

template <class T>
VCFAST_DEVICE ClassShare share_of_class(const LossValue<T>& op, Index a, Index classes) {
  const bool is_closest = op.form.objective == LossObjective::closest;
  const double radius_sq = op.radius_sq && a > 0 ? *op.radius_sq : 0;
  Sum<double> loss, taint, grad_radius_sq, scatter;
  for (Index b = BlockTeam::rank(); !is_closest && b < a; b += BlockTeam::size()) {
    const double distance_sq = op.distances_sq[pair_count(a) + b];
    const PairTerm term =
        op.radius_sq ? ratio_term(distance_sq, radius_sq) : margin_term(distance_sq);
    loss.add(term.value);
    grad_radius_sq.add(term.grad_radius_sq);
  }
  const Index end = op.classes.starts[a + 1];
  for (Index i = op.classes.starts[a] + BlockTeam::rank(); i < end; i += BlockTeam::size()) {
    taint.add(0 * op.lengths[i]);
    if (op.grad_scatter) scatter.add(op.scatters[i]);
  }
  BlockTeam::reduce(loss, taint, grad_radius_sq, scatter);
  const double pressure = is_closest && classes > 1 ? pressure_on(op, a, classes) : 0;
  return {loss.value, taint.value, grad_radius_sq.value, pressure, radius_sq, scatter.value};
}

template <class T>
__global__ void __launch_bounds__(kBlockThreads)
    class_shares_kernel(LossValue<T> op, ClassShare* shares) {
  const Index classes = *op.classes.count;
  for (Index a = blockIdx.x; a < classes; a += gridDim.x) {
    const ClassShare share = share_of_class(op, a, classes);
    if (BlockTeam::rank() == 0) shares[a] = share;
  }
}

// `shares` has as many entries as the classes' capacity. Any scatter must be in op.scatters.
template <class T>
void take_class_shares(const Context& context, const LossValue<T>& op, ClassShare* shares) {
  const Grid grid =
      grid_of_blocks(context, op.classes.capacity, kBlockThreads, sizeof(BlockTeam::Shared));
  launch(context, class_shares_kernel<T>, grid, op, shares);
}

template <class T>
class LossTerms {
 public:
  // The whole block calls it, with BlockTeam's shared memory. The first block writes the loss.
  VCFAST_DEVICE LossTerms(const LossValue<T>& op, const ClassShare* shares)
      : op_(op), shares_(shares), coldness_(1 / op.form.temperature) {
    const Index classes = *op.classes.count;
    const Index* starts = op.classes.starts;
    Sum<double> loss, taint, grad_radius_sq, scatter, inverse_sizes, gates;
    for (Index a = BlockTeam::rank(); a < classes; a += BlockTeam::size()) {
      loss.add(shares[a].loss);
      taint.add(shares[a].taint);
      grad_radius_sq.add(shares[a].grad_radius_sq);
      scatter.add(shares[a].scatter);
      inverse_sizes.add(1 / double(starts[a + 1] - starts[a]));
    }
    BlockTeam::reduce(loss, taint, grad_radius_sq, scatter, inverse_sizes);
    const double factor = op.grad_scatter ? scatter_factor(starts[classes], classes,
                                                           inverse_sizes.value, op.form.temperature)
                                          : 0;
    offset_ = op.form.offset(factor > 0 ? factor * scatter.value : 0);
    Index terms = pair_count(classes);
    if (op.form.objective == LossObjective::closest && classes > 1) {
      terms = classes;
      loss = {};
      for (Index a = BlockTeam::rank(); a < classes; a += BlockTeam::size()) {
        const ClassTerm term = op.form.class_term(shares[a].pressure, offset_);
        loss.add(term.value);
        gates.add(term.gate);
      }
      BlockTeam::reduce(loss, gates);
    }
    scale_ = 1 / double(max_of<Index>(terms, 1)) + taint.value;
    grad_scatter_ = classes > 1 ? factor * scale_ * gates.value : 0;
    grad_radius_sq_ = scale_ * grad_radius_sq.value;
    if (thread_in_grid() != 0) return;
    *op.loss = T(scale_ * loss.value);
    if (op.offset) *op.offset = offset_;
  }

  VCFAST_DEVICE double grad_radius_sq() const { return grad_radius_sq_; }
  VCFAST_DEVICE double grad_scatter() const { return grad_scatter_; }

  VCFAST_DEVICE double grad_distance_sq(Index a, Index b) const {
    const double distance_sq = op_.distances_sq[pair_number(a, b)];
    if (op_.radius_sq)
      return scale_ * ratio_term(distance_sq, shares_[1].radius_sq).grad_distance_sq;
    const double of_margin = scale_ * margin_term(distance_sq).grad_distance_sq;
    if (op_.form.objective == LossObjective::margin) return of_margin;
    return of_margin * coldness_ * (pull_on(a, distance_sq) + pull_on(b, distance_sq));
  }

 private:
  // A pair's share of a class's pressure, times the gate of LossForm::class_term.
  VCFAST_DEVICE T pull_on(Index a, double distance_sq) const {
    const double pressure = shares_[a].pressure;
    const T share = share_of_pressure<T>(distance_sq * coldness_, pressure);
    if (!op_.form.has_target) return share;
    return share / (1 + std::exp(T(-pressure - (offset_ + op_.form.target) * coldness_)));
  }

  const LossValue<T>& op_;
  const ClassShare* shares_;
  double coldness_;
  double offset_;
  double scale_;
  double grad_radius_sq_;
  double grad_scatter_;
};

}  // namespace vcfast::cuda
