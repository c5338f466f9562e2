// The paper's solver (softmax_adam.h), with the whole Adam loop inside the kernel. A row's logit
// and moments stay in global memory, where only its owner touches them.
#include "common/softmax_adam.h"
#include "cuda/backend.h"
#include "cuda/schedule.cuh"

namespace vcfast::cuda {
namespace {

template <class T>
struct AdamSolver {
  SolveAdam<T> op;

  template <class Team>
  VCFAST_DEVICE void solve(const Rows<T>& rows, Workspace<T, Team>& at) const {
    const Batch<T>& batch = op.batch;
    const RemainingRows remaining = count_remaining(rows, at);
    if (remaining.has_empty_side(batch.program)) {
      return report_empty_side(batch, rows, at, remaining);
    }
    start_logits(rows, at);

    const bool is_ball = batch.program == Program::ball;
    const Index earlier = batch.steps_taken(rows.result_at());
    double previous = NAN;
    for (Index taken = 0;; ++taken) {
      softmax(rows, at);
      const EvaluatedWeights now = evaluate(batch.program, rows, at);
      const Convergence convergence = judge_adam<T>(batch.program, op.tol, now.evaluation, previous,
                                                    earlier + taken >= batch.max_iter);
      const double value = convergence.value;
      if (batch.history && at.rank() == 0) batch.history[taken] = value;

      if (convergence.status != kRunning || taken >= batch.steps) {
        at.for_own(0, rows.size(),
                   [&](int p) { batch.weights[rows.weight_at(p)] = at.weights[p]; });
        if (at.rank() == 0) batch.report(rows.result_at(), convergence, earlier + taken);
        return;
      }

      const BySide<double> mean =
          is_ball ? differentiate_ball(rows, at, now.least_gradient, value) : now.weighted_gradient;
      const AdamStep adam(op.lr, earlier + taken + 1);
      at.for_own(0, rows.size(), [&](int p) {
        const Index i = rows.weight_at(p);
        const double grad_logit =
            2 * at.weights[p] * (at.exact_gradient[p] - mean.of(rows.is_second(p)));
        adam.apply(grad_logit, op.logits[i], op.means[i], op.squares[i]);
      });
      previous = value;
    }
  }

  template <class Team>
  VCFAST_DEVICE void start_logits(const Rows<T>& rows, Workspace<T, Team>& at) const {
    BySide<Sum<double>> usable;
    at.for_own(0, rows.size(), [&](int p) {
      const double term = rows.remains(p) ? usable_logit(op.logits[rows.weight_at(p)]) : 0;
      usable.update(rows.is_second(p), [&](auto& sum) { sum.add(term); });
    });
    at.reduce(usable.first, usable.second);
    at.for_own(0, rows.size(), [&](int p) {
      double& logit = op.logits[rows.weight_at(p)];
      logit = first_logit(logit, rows.ridge(p), usable.of(rows.is_second(p)).value);
    });
  }

  template <class Team>
  VCFAST_DEVICE void softmax(const Rows<T>& rows, Workspace<T, Team>& at) const {
    BySide<Least<double>> negated_top;
    at.for_own(0, rows.size(), [&](int p) {
      const double logit = op.logits[rows.weight_at(p)];
      negated_top.update(rows.is_second(p), [&](auto& top) { top.offer(-logit, p); });
    });
    at.reduce(negated_top.first, negated_top.second);

    BySide<Sum<double>> total;
    at.for_own(0, rows.size(), [&](int p) {
      const double weight =
          std::exp(op.logits[rows.weight_at(p)] + negated_top.of(rows.is_second(p)).value);
      at.weights[p] = weight;
      total.update(rows.is_second(p), [&](auto& sum) { sum.add(weight); });
    });
    at.reduce(total.first, total.second);
    at.for_own(0, rows.size(), [&](int p) { at.weights[p] /= total.of(rows.is_second(p)).value; });
  }

  // For the hulls, exact_gradient is half the value's derivative with respect to the weights. This
  // makes it the same for the ball, and returns its mean under the weights.
  template <class Team>
  VCFAST_DEVICE BySide<double> differentiate_ball(const Rows<T>& rows, Workspace<T, Team>& at,
                                                  double least_gradient, double greatest) const {
    Least<float> first_tie;
    at.for_own(0, rows.size(), [&](int p) {
      const double distance_sq = greatest - 2 * (at.exact_gradient[p] - least_gradient);
      if (distance_sq >= tie_threshold<T>(greatest)) first_tie.offer(0, p);
    });
    at.reduce(first_tie);

    const int farthest = first_tie.position == kNowhere ? 0 : first_tie.position;
    Sum<double> mean;
    at.for_own(0, rows.size(), [&](int p) {
      if (!rows.remains(p)) return;
      const double to_farthest = p == farthest ? rows.diagonal(p) : rows.entry(farthest, p);
      at.exact_gradient[p] += rows.diagonal(p) / 2 - to_farthest;
      mean.add(at.weights[p] * at.exact_gradient[p]);
    });
    at.reduce(mean);
    return {mean.value, 0};
  }
};

}  // namespace

template <class T>
void run(const Context& context, const SolveAdam<T>& op) {
  solve_batch<T>(context, AdamSolver<T>{op});
}

VCFAST_INSTANTIATE(SolveAdam);

}  // namespace vcfast::cuda
