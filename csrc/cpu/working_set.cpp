// The working-set solver's own operations (common/working_set.h). Beside the round's product they
// are a few passes over a vector, and steps that follow one another.
#include "common/softmax_adam.h"
#include "cpu/backend.h"
#include "cpu/exact_solver.h"

namespace vcfast::VCFAST_ISA {
namespace {

// Also counts the rows with weight.
SideSummary summarise(const LargeProblem& problem, const WorkingSet& set, int side, Index& count) {
  const Index begin = problem.side_begin(side);
  SideSummary summary{0, 0, begin, begin, false};
  double least = INFINITY, greatest = -INFINITY;
  Index support = 0;
  for (Index i = begin; i < problem.side_end(side); ++i) {
    const double gradient = problem.gradient[i];
    const double as_donor = problem.weights[i] > 0 ? gradient : -INFINITY;
    if (gradient < least) least = gradient, summary.receiver = i;
    if (as_donor > greatest) greatest = as_donor, summary.donor = i;
    summary.mean_gradient += problem.weights[i] * gradient;
    support += problem.weights[i] > 0;
  }
  summary.spread = greatest - least;
  summary.support_fits = 2 * support <= set.side_size(side);
  count = support;
  return summary;
}

// Writes the `count` rows of greatest priority, in rising order.
void take_greatest(const std::uint32_t* priorities, Index begin, Index end, Index count,
                   Index* out) {
  // A histogram of the leading bits leaves few rows to rank.
  constexpr int kShift = 21;
  Index sizes[1 << (32 - kShift)] = {};
  for (Index i = begin; i < end; ++i) ++sizes[priorities[i] >> kShift];
  std::uint32_t bucket = UINT32_MAX >> kShift;
  for (Index above = 0; (above += sizes[bucket]) < count;) --bucket;
  std::vector<Index> rows;
  std::vector<std::uint32_t> ranked;
  for (Index i = begin; i < end; ++i) {
    if (priorities[i] >> kShift < bucket) continue;
    rows.push_back(i);
    ranked.push_back(priorities[i]);
  }

  std::nth_element(ranked.begin(), ranked.begin() + (count - 1), ranked.end(), std::greater<>());
  const std::uint32_t threshold = ranked[count - 1];
  Index ties = std::count(ranked.begin(), ranked.begin() + count, threshold);
  for (const Index i : rows) {
    if (priorities[i] > threshold || (priorities[i] == threshold && ties-- > 0)) *out++ = i;
  }
}

}  // namespace

template <class T>
void run(const Context&, const TakeGap<T>& op) {
  const LargeProblem& problem = op.problem;
  const Evaluation at = evaluate_rows(
      problem.program, problem.first_size, problem.rows, [&](Index i) { return problem.terms(i); },
      problem.gradient);
  problem.report(op.is_adam ? judge_adam<T>(problem.program, op.tol, at, *problem.value, false)
                            : judge<T>(problem.program, op.tol, at));
}

template <class T>
void run(const Context& context, const SelectWorkingSet<T>& op) {
  constexpr double kWorkPerRow = 40;  // a priority takes a random number and divisions
  const LargeProblem& problem = op.problem;
  const int threads = threads_for(context.threads, kWorkPerRow * double(problem.rows));
  SideSummary summaries[2];
  Index supports[2] = {};
  parallel_for(threads, problem.sides(), [&](Index side) {
    summaries[side] = summarise(problem, op.set, int(side), supports[side]);
  });
  *op.set.support = supports[0] + supports[1];

  Buffer<std::uint32_t> priorities(problem.rows);
  parallel_ranges(threads, problem.rows, 1, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) {
      const SideSummary& side = summaries[i >= problem.first_size];
      priorities[i] = priority(problem, side, i, op.recent_violations[i]);
    }
  });
  parallel_for(threads, problem.sides(), [&](Index task) {
    const int side = int(task);
    take_greatest(priorities.data(), problem.side_begin(side), problem.side_end(side),
                  op.set.side_size(side), op.set.rows + op.set.side_begin(side));
  });
}

template <class T>
void run(const Context&, const SolveWorkingSet<T>& op) {
  const LargeProblem& problem = op.problem;
  const WorkingSet& set = op.set;
  std::fill_n(op.changes, set.size, 0.0);
  if (*problem.status != kRunning) return;

  [[maybe_unused]] const FlushSubnormals flush;
  std::vector<double> ridges(set.size);
  Iterate<T> iterate;
  iterate.start(set.as_problem(op.block, ridges.data()));
  for (Index p = 0; p < set.size; ++p) {
    ridges[p] = problem.ridges[set.rows[p]];
    iterate.weights[p] = problem.weights[set.rows[p]];
    iterate.gradient[p] = problem.gradient[set.rows[p]];
  }

  const double sign = problem.program == Program::ball ? -1 : 1;
  Descent<T> descent;
  descent.objective = sign * *problem.value;
  descent.start(iterate);
  const Goal goal{0, kWorkingSetProgress * descent.gap(), -DBL_MAX};
  const Index limit = working_set_steps(problem, set.size, *set.support);
  Index taken = 0;
  for (Index stretch = 0, steps = 0; steps == stretch && taken < limit; taken += steps) {
    stretch = std::min(limit - taken, set.size / 2 + 64);
    descent.relaxation = relaxation_after(taken, set.size);
    steps = descent.descend(stretch, goal, op.history ? op.history + taken : nullptr);
  }
  descent.finish(iterate);

  for (Index t = 0; op.history && t < taken; ++t) op.history[t] *= sign;
  for (Index p = 0; p < set.size; ++p) {
    double& weight = problem.weights[set.rows[p]];
    op.changes[p] = (p < set.first_size ? 1 : -1) * (iterate.weights[p] - weight);
    weight = iterate.weights[p];
  }
  *problem.n_iter += taken;
  if (taken == 0) *problem.status = kStopped;
}

VCFAST_INSTANTIATE(TakeGap);
VCFAST_INSTANTIATE(SelectWorkingSet);
VCFAST_INSTANTIATE(SolveWorkingSet);

}  // namespace vcfast::VCFAST_ISA
