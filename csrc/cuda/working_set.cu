// The working-set solver's own operations (common/working_set.h). One block runs each, so nothing
// crosses blocks: beside the round's product they are a few passes over a vector, and steps that
// follow one another.
#include "common/softmax_adam.h"
#include "cuda/backend.h"
#include "cuda/schedule.cuh"
#include "cuda/smo.cuh"

namespace vcfast::cuda {
namespace {

constexpr int kThreads = 512;
constexpr int kWarps = kThreads / kWarpSize;

template <class Body>
VCFAST_DEVICE void for_own_rows(Index begin, Index end, Body body) {
  for (Index i = begin + BlockTeam::rank(); i < end; i += BlockTeam::size()) body(i);
}

template <class T>
__global__ void __launch_bounds__(kThreads, 1) take_gap_kernel(TakeGap<T> op) {
  const LargeProblem& problem = op.problem;
  BySide<Least<double>> least;
  for_own_rows(0, problem.rows, [&](Index i) {
    const double gradient = problem.gradient[i] = problem.terms(i).gradient(problem.program);
    least.update(i >= problem.first_size, [&](auto& side) { side.offer(gradient, int(i)); });
  });
  BlockTeam::reduce(least.first, least.second);

  Evaluation own;
  for_own_rows(0, problem.rows, [&](Index i) {
    const RowTerms row = problem.terms(i);
    own.add(problem.program, row, problem.gradient[i], least.of(row.is_second).value);
  });
  const Evaluation at = sum_over<BlockTeam>(own);
  if (BlockTeam::rank() != 0) return;
  problem.report(op.is_adam ? judge_adam<T>(problem.program, op.tol, at, *problem.value, false)
                            : judge<T>(problem.program, op.tol, at));
}

struct SelectionMemory {
  BlockTeam::Shared team;
  unsigned above[kWarps];
  unsigned ties[kWarps];
};

// Adds the side's rows with weight to `support`.
VCFAST_DEVICE SideSummary summarise(const LargeProblem& problem, const WorkingSet& set, int side,
                                    Index& support) {
  const Index begin = problem.side_begin(side);
  Least<double> least, negated_greatest;
  Sum<double> mean;
  Count count;
  for_own_rows(begin, problem.side_end(side), [&](Index i) {
    const double gradient = problem.gradient[i], weight = problem.weights[i];
    least.offer(gradient, int(i));
    if (weight > 0) negated_greatest.offer(-gradient, int(i));
    mean.add(weight * gradient);
    count.value += weight > 0;
  });
  BlockTeam::reduce(least, negated_greatest, mean, count);
  support += count.value;
  return {mean.value, -negated_greatest.value - least.value, least.position,
          negated_greatest.position, 2 * Index(count.value) <= set.side_size(side)};
}

// The greatest priority that at least `count` rows reach, found a bit at a time.
VCFAST_DEVICE unsigned threshold_for(const unsigned* priorities, Index begin, Index end,
                                     Index count) {
  unsigned threshold = 0;
  for (unsigned bit = 1u << 31; bit != 0; bit >>= 1) {
    Count reaching;
    for_own_rows(begin, end,
                 [&](Index i) { reaching.value += priorities[i] >= (threshold | bit); });
    BlockTeam::reduce(reaching);
    if (reaching.value >= count) threshold |= bit;
  }
  return threshold;
}

// Writes the `count` rows of greatest priority in rising order. Each warp has a run of the rows: it
// counts what it will write, learns from the others' counts where that goes, and writes it.
VCFAST_DEVICE void take_greatest(const unsigned* priorities, Index begin, Index end, Index count,
                                 Index* out) {
  const unsigned threshold = threshold_for(priorities, begin, end, count);
  const Index run = round_up(ceil_div(end - begin, kWarps), kWarpSize);
  const Index run_begin = begin + run * warp_in_block(), run_end = min_of(run_begin + run, end);
  const auto for_each_ballot = [&](auto body) {
    for (Index first = run_begin; first < run_end; first += kWarpSize) {
      const Index i = first + lane();
      const unsigned above = __ballot_sync(kAllLanes, i < run_end && priorities[i] > threshold);
      const unsigned ties = __ballot_sync(kAllLanes, i < run_end && priorities[i] == threshold);
      body(i, above, ties);
    }
  };

  SelectionMemory& shared = shared_memory<SelectionMemory>();
  unsigned own_above = 0, own_ties = 0;
  for_each_ballot([&](Index, unsigned above, unsigned ties) {
    own_above += __popc(above);
    own_ties += __popc(ties);
  });
  if (lane() == 0) {
    shared.above[warp_in_block()] = own_above;
    shared.ties[warp_in_block()] = own_ties;
  }
  __syncthreads();  // every warp has counted; a reduction comes before the next counts are written

  const bool is_earlier = lane() < warp_in_block();
  const unsigned ties_needed = count - warp_count(lane() < kWarps ? shared.above[lane()] : 0);
  unsigned above_before = warp_count(is_earlier ? shared.above[lane()] : 0);
  unsigned ties_before = warp_count(is_earlier ? shared.ties[lane()] : 0);
  for_each_ballot([&](Index i, unsigned above, unsigned ties) {
    const unsigned own = 1u << lane(), earlier_ties = ties_before + __popc(ties & (own - 1));
    if ((above & own) || ((ties & own) && earlier_ties < ties_needed)) {
      out[above_before + __popc(above & (own - 1)) + min_of(earlier_ties, ties_needed)] = i;
    }
    above_before += __popc(above);
    ties_before += __popc(ties);
  });
}

__global__ void __launch_bounds__(kThreads, 1)
    select_kernel(LargeProblem problem, WorkingSet set, double* recent_violations,
                  unsigned* priorities) {
  Index support = 0;
  for (int side = 0; side < problem.sides(); ++side) {
    const SideSummary summary = summarise(problem, set, side, support);
    const Index begin = problem.side_begin(side), end = problem.side_end(side);
    for_own_rows(begin, end, [&](Index i) {
      priorities[i] = priority(problem, summary, i, recent_violations[i]);
    });
    take_greatest(priorities, begin, end, set.side_size(side), set.rows + set.side_begin(side));
  }
  if (BlockTeam::rank() == 0) *set.support = support;
}

template <class T, bool kOverflows>
__global__ void __launch_bounds__(kSmallBlockThreads, 1)
    solve_working_set_kernel(SolveWorkingSet<T> op, double* overflow) {
  const LargeProblem& problem = op.problem;
  const WorkingSet& set = op.set;
  if (*problem.status != kRunning) {
    return for_own_rows(0, set.size, [&](Index p) { op.changes[p] = 0; });
  }
  const Index limit = working_set_steps(problem, set.size, *set.support);
  const double objective = problem.program == Program::ball ? -*problem.value : *problem.value;

  const Rows<T> rows(set.as_problem(op.block, nullptr));
  Workspace<T, BlockTeam> at(kOverflows ? overflow : workspace_memory(), rows.size());
  BySide<Sum<double>> total, weighted;
  at.for_own(0, rows.size(), [&](int p) {
    const Index i = set.rows[p];
    const double weight = at.weights[p] = problem.weights[i];
    const double gradient = at.exact_gradient[p] = problem.gradient[i];
    at.diagonal[p] = T(rows.entry(p, p) + problem.ridges[i]);
    at.ridge[p] = T(problem.ridges[i]);
    total.update(rows.is_second(p), [&](auto& side) { side.add(weight); });
    weighted.update(rows.is_second(p), [&](auto& side) { side.add(weight * gradient); });
  });
  // Its barriers also stand between the reads of the problem's numbers above and their writes
  // below.
  at.reduce(total.first, total.second, weighted.first, weighted.second);

  Smo<T, BlockTeam> smo(rows, at, objective, {total.first.value, total.second.value},
                        {weighted.first.value, weighted.second.value});
  const Index taken = smo.descend(problem.program, int(limit), 0,
                                  {0, kWorkingSetProgress * smo.gap(), -DBL_MAX}, op.history);
  at.for_own(0, rows.size(), [&](int p) {
    double& weight = problem.weights[set.rows[p]];
    op.changes[p] = rows.is_second(p) ? weight - at.weights[p] : at.weights[p] - weight;
    weight = at.weights[p];
  });
  if (at.rank() != 0) return;
  *problem.n_iter += taken;
  if (taken == 0) *problem.status = kStopped;
}

}  // namespace

template <class T>
void run(const Context& context, const TakeGap<T>& op) {
  launch(context, take_gap_kernel<T>, {1, kThreads, sizeof(BlockTeam::Shared)}, op);
}

template <class T>
void run(const Context& context, const SelectWorkingSet<T>& op) {
  launch(context, select_kernel, {1, kThreads, sizeof(SelectionMemory)}, op.problem, op.set,
         op.recent_violations, context.scratch<unsigned>(op.problem.rows));
}

template <class T>
void run(const Context& context, const SolveWorkingSet<T>& op) {
  const std::size_t team_bytes = sizeof(BlockTeam::Shared),
                    bytes = op.set.size * kWorkspaceRowBytes<T>;
  if (team_bytes + bytes <= shared_memory_limit(context)) {
    return launch(context, solve_working_set_kernel<T, false>,
                  {1, kSmallBlockThreads, team_bytes + bytes}, op, nullptr);
  }
  launch(context, solve_working_set_kernel<T, true>, {1, kSmallBlockThreads, team_bytes}, op,
         context.scratch<double>(ceil_div(bytes, sizeof(double))));
}

VCFAST_INSTANTIATE(TakeGap);
VCFAST_INSTANTIATE(SelectWorkingSet);
VCFAST_INSTANTIATE(SolveWorkingSet);

}  // namespace vcfast::cuda
