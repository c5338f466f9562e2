// The exact solver (program.h). The iteration stays inside the kernel:
//
//   loop { evaluate the weights in float64; judge; take a round of SMO steps }
#include "cuda/backend.h"
#include "cuda/schedule.cuh"
#include "cuda/smo.cuh"

namespace vcfast::cuda {
namespace {

// An evaluation reads up to size^2 entries and a step 2 size, so with rounds this long the
// evaluations cost at most an eighth.
VCFAST_DEVICE Index longest_round(int size) {
  return max_of<Index>(4 * Index(size), 1000);
}

template <class T>
struct ExactSolver {
  SolveExact<T> op;

  template <class Workspace>
  VCFAST_DEVICE void solve(const Rows<T>& rows, Workspace& at) const {
    const Batch<T>& batch = op.batch;
    start(rows, at);

    const Index allowed = batch.max_iter - batch.steps_taken(rows.slot());
    Index taken = 0;
    Convergence convergence;
    while (true) {
      const EvaluatedWeights now = evaluate(batch.program, rows, at);
      convergence = judge<T>(batch.program, op.tol, now.evaluation);
      if (batch.history && at.rank() == 0) batch.history[taken] = convergence.value;
      if (convergence.status == kRunning && taken >= allowed) convergence.status = kStopped;
      if (convergence.status != kRunning || taken >= batch.steps) break;

      const Index left = min_of(allowed, batch.steps) - taken;
      Smo<T, Workspace> smo(rows, at, now.evaluation.objective, now.total_weight,
                            now.weighted_gradient);
      const Index steps = smo.descend(batch.program, min_of(left, longest_round(rows.size())),
                                      {op.tol, convergence.gap_floor, convergence.touching},
                                      batch.history ? batch.history + taken + 1 : nullptr);
      if (steps == 0) {
        convergence.status = kStopped;
        break;
      }
      taken += steps;
    }

    at.for_own(0, rows.size(), [&](int p) { batch.weights[rows.weight_at(p)] = at.weights[p]; });
    if (at.rank() != 0) return;
    batch.report(rows.slot(), convergence, batch.steps_taken(rows.slot()) + taken);
  }

  template <class Workspace>
  VCFAST_DEVICE void start(const Rows<T>& rows, Workspace& at) const {
    BySide<Least<T>> least;
    at.for_own(0, rows.size(), [&](int p) {
      at.diagonal[p] = T(rows.diagonal(p));
      least.update(rows.is_second(p), [&](auto& side) { side.offer(rows.entry(p, p), p); });
    });
    at.reduce(least.first, least.second);
    at.for_own(0, rows.size(), [&](int p) {
      const bool second = rows.is_second(p);
      const int side_size = second ? rows.size() - rows.first_size() : rows.first_size();
      at.weights[p] = op.warm ? op.batch.weights[rows.weight_at(p)]
                              : cold_weight(p == least.of(second).position, side_size, rows.size());
    });
  }
};

// The hulls of two single rows leave no step to take, so a thread is enough. In a batch with nearly
// as many classes as rows, most problems are of this kind.
template <class T>
__global__ void __launch_bounds__(kBlockThreads) single_rows_kernel(Batch<T> batch) {
  const Index problems = batch.candidates * batch.slots_in_use();
  for (Index number = thread_in_grid(); number < problems; number += threads_in_grid()) {
    const Problem<T> problem = numbered_problem(batch, number);
    if (!is_due(batch, problem, {2, 2})) continue;
    const Rows<T> rows(problem);
    const Convergence convergence = judge_single_rows<T>(
        rows.entry(0, 0), rows.entry(0, 1), rows.entry(1, 1), rows.ridge(0), rows.ridge(1));
    batch.weights[rows.weight_at(0)] = batch.weights[rows.weight_at(1)] = 1;
    if (batch.history) batch.history[0] = convergence.value;
    batch.report(rows.slot(), convergence, batch.steps_taken(rows.slot()));
  }
}

}  // namespace

template <class T>
void run(const Context& context, const SolveExact<T>& op) {
  const ExactSolver<T> solver{op};
  if (op.batch.program == Program::ball) return solve_batch<T>(context, solver, 1);
  launch(context, single_rows_kernel<T>, grid_of_threads(context, most_problems(op.batch, 2)),
         op.batch);
  solve_batch<T>(context, solver, 3);
}

VCFAST_INSTANTIATE(SolveExact);

}  // namespace vcfast::cuda
