// The exact solver (program.h). The iteration stays inside the kernel:
//
//   loop { evaluate the weights in float64; judge; take a round of SMO steps }
#include "cuda/backend.h"
#include "cuda/schedule.cuh"
#include "cuda/smo.cuh"

namespace vcfast::cuda {
namespace {

// An evaluation reads up to size^2 entries and a step 2 size, so rounds this long repay it.
VCFAST_DEVICE int longest_round(int size) {
  return 16 * (size + 64);
}

// Whatever is kept through the steps takes registers, which run short. A member takes none.
template <class T>
struct ExactSolver {
  SolveExact<T> op;
  double goal_tol = kGoalShare * op.tol;
  double* history_of_steps = op.batch.history ? op.batch.history + 1 : nullptr;

  template <class Team>
  VCFAST_DEVICE void solve(const Rows<T>& rows, Workspace<T, Team>& at) const {
    const Batch<T>& batch = op.batch;
    const RemainingRows remaining = count_remaining(rows, at);
    if (remaining.has_empty_side(batch.program)) {
      return report_empty_side(batch, rows, at, remaining);
    }
    start(rows, at, remaining);

    Index taken = 0;
    Convergence convergence;
    for (bool has_stalled = false;;) {
      // Read before the evaluation, whose barriers keep it apart from the report's write.
      const Index allowed =
          has_stalled ? taken : batch.max_iter - batch.steps_taken(rows.result_at());
      const EvaluatedWeights now = evaluate(batch.program, rows, at);
      convergence = judge<T>(batch.program, op.tol, now.evaluation);
      if (batch.history && at.rank() == 0) batch.history[taken] = convergence.value;
      if (convergence.status == kRunning && taken >= allowed) convergence.status = kStopped;
      if (convergence.status != kRunning || taken >= batch.steps) break;

      const Index left = min_of(allowed, batch.steps) - taken;
      Smo<T, Team> smo(rows, at, now.evaluation.objective, now.total_weight, now.weighted_gradient);
      const Goal goal{goal_tol, kGoalShare * convergence.gap_floor, convergence.touching / 2};
      const int most = int(min_of<Index>(left, longest_round(rows.size())));
      const int steps = smo.descend(batch.program, most, taken, goal, history_of_steps);
      has_stalled = steps == 0;  // judged afresh, so that `convergence` need not be kept
      taken += steps;
    }

    at.for_own(0, rows.size(), [&](int p) { batch.weights[rows.weight_at(p)] = at.weights[p]; });
    if (at.rank() != 0) return;
    batch.report(rows.result_at(), convergence, batch.steps_taken(rows.result_at()) + taken);
  }

  template <class Team>
  VCFAST_DEVICE void start(const Rows<T>& rows, Workspace<T, Team>& at,
                           RemainingRows remaining) const {
    BySide<Least<T>> least;
    BySide<Sum<double>> given;
    at.for_own(0, rows.size(), [&](int p) {
      at.diagonal[p] = T(rows.diagonal(p));
      at.ridge[p] = T(rows.ridge(p));
      at.weights[p] = 0;
      if (!rows.remains(p)) return;
      if (op.warm) at.weights[p] = op.batch.weights[rows.weight_at(p)];
      least.update(rows.is_second(p), [&](auto& side) { side.offer(rows.entry(p, p), p); });
      given.update(rows.is_second(p), [&](auto& side) { side.add(at.weights[p]); });
    });
    at.reduce(least.first, least.second, given.first, given.second);
    at.for_own(0, rows.size(), [&](int p) {
      if (!rows.remains(p)) return;
      const bool second = rows.is_second(p);
      const double sum = given.of(second).value;
      at.weights[p] = can_start_warm(sum)
                          ? at.weights[p] / warm_divisor(sum)
                          : cold_weight(p == least.of(second).position, second, remaining);
    });
  }
};

}  // namespace

template <class T>
void run(const Context& context, const SolveExact<T>& op) {
  solve_batch<T>(context, ExactSolver<T>{op});
}

VCFAST_INSTANTIATE(SolveExact);

}  // namespace vcfast::cuda
