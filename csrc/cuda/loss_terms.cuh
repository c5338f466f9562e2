// The loss and its derivatives (common/loss.h) in two stages. A kernel sums over each class's
// rivals, and from those sums any thread can then take any pair's derivative.
#pragma once

#include "cuda/launch.cuh"
#include "cuda/reduce.cuh"
#include "operations.h"

namespace vcfast::cuda {

// What a class adds to the sums over all pairs.
struct ClassShare {
  double loss;
  double taint;  // 0, or NaN if a length is not finite
  double grad_radius_sq;
  double pressure;
  double radius_sq;  // a copy, so that its derivative can overwrite the original
  double scatter = 0;
};

// The whole warp calls these three.
template <class T>
VCFAST_DEVICE ClassShare closest_share(const LossValue<T>& op, Index a, Index classes) {
  const auto for_rivals = [&, coldness = 1 / op.form.temperature](auto body) {
#pragma unroll 4
    for (Index b = lane(); b < classes; b += kWarpSize) {
      if (b != a) body(op.distances_sq[pair_number(a, b)] * coldness);
    }
  };
  double nearest = DBL_MAX, sum = 0;
  for_rivals([&](double scaled) { nearest = std::fmin(nearest, scaled); });
  nearest = warp_min(nearest);
  for_rivals([&](double scaled) { sum += share_of_pressure<T>(scaled, -nearest); });
  const double pressure = std::log(warp_sum(sum)) - nearest;
  return {classes < 2 ? 0 : pressure * double(classes - 1) / 2, 0, 0, pressure, 0};
}

template <class T>
VCFAST_DEVICE ClassShare share_of_earlier_pairs(const LossValue<T>& op, Index a) {
  const double radius_sq = op.radius_sq && a > 0 ? *op.radius_sq : 0;
  double loss = 0, grad_radius_sq = 0;
#pragma unroll 2
  for (Index b = lane(); b < a; b += kWarpSize) {
    const double distance_sq = op.distances_sq[pair_count(a) + b];
    const PairTerm term =
        op.radius_sq ? ratio_term(distance_sq, radius_sq) : margin_term(distance_sq);
    loss += term.value;
    grad_radius_sq += term.grad_radius_sq;
  }
  return {warp_sum(loss), 0, warp_sum(grad_radius_sq), 0, radius_sq};
}

template <class T>
VCFAST_DEVICE double scatter_of_class(const LossValue<T>& op, Index a) {
  const Index begin = op.classes.starts[a], size = op.classes.starts[a + 1] - begin;
  double trace = 0, sum = 0;
  for (Index j = begin + lane(); j < begin + size; j += kWarpSize) {
    trace += op.matrix.row(j)[j];
#pragma unroll 4
    for (Index i = begin; i < begin + size; ++i) sum += op.matrix.row(i)[j];
  }
  return warp_sum(trace - sum / double(size));
}

template <class T>
__global__ void __launch_bounds__(kBlockThreads)
    class_shares_kernel(LossValue<T> op, ClassShare* shares) {
  const Index classes = *op.classes.count;
  for (Index a = warp_in_grid(); a < classes; a += warps_in_grid()) {
    ClassShare share = op.form.objective == LossObjective::closest ? closest_share(op, a, classes)
                                                                   : share_of_earlier_pairs(op, a);
    for (Index i = op.classes.starts[a] + lane(); i < op.classes.starts[a + 1]; i += kWarpSize) {
      share.taint += 0 * op.lengths[i];
    }
    share.taint = warp_sum(share.taint);
    if (op.grad_scatter) share.scatter = scatter_of_class(op, a);
    if (lane() == 0) shares[a] = share;
  }
}

// `shares` has as many entries as the classes' capacity.
template <class T>
void take_class_shares(const Context& context, const LossValue<T>& op, ClassShare* shares) {
  launch(context, class_shares_kernel<T>, grid_of_warps(context, op.classes.capacity), op, shares);
}

template <class T>
class LossTerms {
 public:
  // The whole block calls it, with BlockTeam's shared memory. The first block writes the loss.
  VCFAST_DEVICE LossTerms(const LossValue<T>& op, const ClassShare* shares)
      : op_(op), shares_(shares) {
    const Index classes = *op.classes.count;
    const Index* starts = op.classes.starts;
    Sum<double> loss, taint, grad_radius_sq, scatter, inverse_sizes;
    for (Index a = BlockTeam::rank(); a < classes; a += BlockTeam::size()) {
      loss.add(shares[a].loss);
      taint.add(shares[a].taint);
      grad_radius_sq.add(shares[a].grad_radius_sq);
      scatter.add(shares[a].scatter);
      inverse_sizes.add(1 / double(starts[a + 1] - starts[a]));
    }
    BlockTeam::reduce(loss, taint, grad_radius_sq, scatter, inverse_sizes);
    scale_ = 1 / double(max_of<Index>(pair_count(classes), 1)) + taint.value;
    grad_scatter_ =
        scatter_factor(starts[classes], classes, inverse_sizes.value, op.form.temperature);
    if (thread_in_grid() == 0) *op.loss = T(scale_ * loss.value + grad_scatter_ * scatter.value);
    grad_radius_sq_ = scale_ * grad_radius_sq.value;
    coldness_ = 1 / op.form.temperature;
    if (op.form.objective == LossObjective::closest) scale_ *= coldness_ * double(classes - 1) / 2;
  }

  VCFAST_DEVICE double grad_radius_sq() const { return grad_radius_sq_; }
  VCFAST_DEVICE double grad_scatter() const { return grad_scatter_; }

  VCFAST_DEVICE double grad_distance_sq(Index a, Index b) const {
    const double distance_sq = op_.distances_sq[pair_number(a, b)];
    if (op_.radius_sq)
      return scale_ * ratio_term(distance_sq, shares_[1].radius_sq).grad_distance_sq;
    const double of_margin = scale_ * margin_term(distance_sq).grad_distance_sq;
    if (op_.form.objective == LossObjective::margin) return of_margin;
    return of_margin * (share_of_pressure<T>(distance_sq * coldness_, shares_[a].pressure) +
                        share_of_pressure<T>(distance_sq * coldness_, shares_[b].pressure));
  }

 private:
  const LossValue<T>& op_;
  const ClassShare* shares_;
  double scale_;
  double coldness_;
  double grad_radius_sq_;
  double grad_scatter_;
};

}  // namespace vcfast::cuda
