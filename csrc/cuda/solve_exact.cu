// The exact solver (program.h). The iteration stays inside the kernel:
//
//   loop { evaluate the weights in float64; judge; take a round of pairwise steps }
//
// Within a round the slopes are updated in T, and drift. Nothing that is reported depends on them.
#include "cuda/backend.h"
#include "cuda/schedule.cuh"

namespace vcfast::cuda {
namespace {

// An evaluation reads up to size^2 entries and a step 2 size, so with rounds this long the
// evaluations cost at most an eighth.
VCFAST_DEVICE Index longest_round(int size) {
  return max_of<Index>(4 * Index(size), 1000);
}

// What a step needs to know of the slopes.
template <class T>
struct Survey {
  BySide<Least<T>> least;
  BySide<Sum<T>> weighted;

  VCFAST_DEVICE void add(bool second, int p, T slope, T weight) {
    least.update(second, [&](auto& side) { side.offer(slope, p); });
    weighted.update(second, [&](auto& side) { side.add(weight * slope); });
  }
};

// The steps between two evaluations.
template <class T, class Workspace>
class Round {
 public:
  // A step depends only on the differences between a side's slopes. Holding them relative to the
  // side's weighted mean spends all of T's digits on those.
  VCFAST_DEVICE Round(const Rows<T>& rows, Workspace& at, const Appraisal& start)
      : rows_(rows),
        at_(at),
        total_{T(start.total_weight.first), T(start.total_weight.second)},
        inverse_total_{T(inverse(start.total_weight.first)), T(inverse(start.total_weight.second))},
        objective_(start.evaluation.objective) {
    const BySide<double> mean{start.weighted_slope.first * inverse(start.total_weight.first),
                              start.weighted_slope.second * inverse(start.total_weight.second)};
    Survey<T> own;
    at_.for_own(0, rows_.size(), [&](int p) {
      set_slope(p, T(at_.exact_slopes[p] - mean.of(rows_.is_second(p))), own);
    });
    finish_survey(own);
  }

  VCFAST_DEVICE double objective() const { return objective_; }
  VCFAST_DEVICE double gap() const { return 2 * double(share(false) + share(true)); }

  // False if there is no step to take.
  VCFAST_DEVICE bool step() {
    const bool second = share(true) > share(false);
    const Least<T> receiver = survey_.least.of(second);
    if (receiver.position == kNowhere) return false;
    const T receiver_diagonal = at_.fetch(at_.diagonal, receiver.position);
    const int donor = choose_donor(second, receiver, receiver_diagonal);
    if (donor == kNowhere) return false;

    const double excess = at_.fetch(at_.slopes, donor) - receiver.value;
    const double curvature = double(at_.fetch(at_.diagonal, donor)) + receiver_diagonal -
                             2 * double(rows_.entry(receiver.position, donor));
    const double length = step_length(excess, curvature, at_.fetch(at_.weights, donor));
    at_.finish_fetching();
    objective_ -= length * (2 * excess - length * curvature);
    move_weight(donor, receiver.position, length);
    return true;
  }

 private:
  // A side of a piece of a program may have no weight.
  VCFAST_DEVICE static double inverse(double total) { return total > 0 ? 1 / total : 0.0; }

  // Half of a side's share of the gap.
  VCFAST_DEVICE T share(bool second) const {
    if (total_.of(second) == 0) return 0;
    return survey_.weighted.of(second).value - total_.of(second) * survey_.least.of(second).value;
  }

  VCFAST_DEVICE int choose_donor(bool second, Least<T> receiver, T receiver_diagonal) {
    Least<T> negated_gain;
    const int begin = second ? rows_.first_size() : 0;
    const int end = second ? rows_.size() : rows_.first_size();
    const auto load = [&](int p) { return rows_.entry(receiver.position, p); };
    at_.for_own(begin, end, load, [&](int p, T to_receiver) {
      const T excess = at_.slopes[p] - receiver.value;
      const T curvature = at_.diagonal[p] + receiver_diagonal - 2 * to_receiver;
      // Equal rows have no curvature, or less by round-off. This floor, and dividing before
      // multiplying, work at any scale of K.
      const T gain = excess * (excess / std::fmax(curvature, T(kEpsilon<T>) * excess));
      if (excess > 0 && at_.weights[p] > 0) negated_gain.offer(-gain, p);
    });
    at_.reduce(negated_gain);
    return negated_gain.position;
  }

  // Also takes off the means that the last survey found, so that the slopes stay centred.
  VCFAST_DEVICE void move_weight(int donor, int receiver, double length) {
    struct Entries {
      T to_receiver;
      T to_donor;
    };
    const auto load = [&](int p) {
      return Entries{rows_.entry(receiver, p), rows_.entry(donor, p)};
    };
    const BySide<T> mean{survey_.weighted.first.value * inverse_total_.first,
                         survey_.weighted.second.value * inverse_total_.second};
    const T signed_length = rows_.is_second(donor) ? -T(length) : T(length);
    Survey<T> own;
    at_.for_own(0, rows_.size(), load, [&](int p, Entries entries) {
      if (p == receiver) {
        entries.to_receiver = at_.diagonal[p];
        at_.weights[p] += length;
      } else if (p == donor) {
        entries.to_donor = at_.diagonal[p];
        at_.weights[p] -= length;
      }
      const bool second = rows_.is_second(p);
      const T change = signed_length * (entries.to_receiver - entries.to_donor);
      set_slope(p, at_.slopes[p] + ((second ? -change : change) - mean.of(second)), own);
    });
    finish_survey(own);
  }

  VCFAST_DEVICE void set_slope(int p, T slope, Survey<T>& own) {
    at_.slopes[p] = slope;
    own.add(rows_.is_second(p), p, slope, T(at_.weights[p]));
  }

  VCFAST_DEVICE void finish_survey(Survey<T> own) {
    if (rows_.first_size() == rows_.size()) {
      at_.reduce(own.least.first, own.weighted.first);
    } else {
      at_.reduce(own.least.first, own.weighted.first, own.least.second, own.weighted.second);
    }
    survey_ = own;
  }

  const Rows<T>& rows_;
  Workspace& at_;
  const BySide<T> total_;
  const BySide<T> inverse_total_;
  Survey<T> survey_;
  double objective_;
};

template <class T>
struct ExactSolver {
  SolveExact<T> op;

  template <class Workspace>
  VCFAST_DEVICE void solve(const Rows<T>& rows, Workspace& at) const {
    const Batch<T>& batch = op.batch;
    at.for_own(0, rows.size(), [&](int p) {
      at.weights[p] = starting_weight(rows, p);
      at.diagonal[p] = T(rows.diagonal(p));
    });

    const Index allowed = batch.max_iter - batch.steps_taken(rows.slot());
    Index taken = 0;
    Verdict verdict;
    while (true) {
      const Appraisal now = appraise(batch.program, rows, op.linear, at);
      verdict = judge<T>(batch.program, op.rule, now.evaluation);
      if (batch.history && at.rank() == 0) batch.history[taken] = verdict.value;
      if (verdict.status == kRunning && taken >= allowed) verdict.status = kStopped;
      if (verdict.status != kRunning || taken >= batch.steps) break;

      const Index left = min_of(allowed, batch.steps) - taken;
      const Index steps = take_round(Round<T, Workspace>(rows, at, now), verdict, taken,
                                     min_of(left, longest_round(rows.size())), at.rank() == 0);
      if (steps == 0) {
        verdict.status = kStopped;
        break;
      }
      taken += steps;
    }

    at.for_own(0, rows.size(), [&](int p) { batch.weights[rows.weight_at(p)] = at.weights[p]; });
    if (at.rank() != 0) return;
    batch.report(rows.slot(), verdict.status, verdict.value, verdict.gap,
                 batch.steps_taken(rows.slot()) + taken);
  }

  VCFAST_DEVICE double starting_weight(const Rows<T>& rows, int p) const {
    if (op.warm) return op.batch.weights[rows.weight_at(p)];
    const int first = rows.first_size();
    return rows.is_second(p) ? cold_weight(p - first, rows.size() - first, rows.size())
                             : cold_weight(p, first, rows.size());
  }

  // Returns the number of steps. The first is taken whatever the gap seems to be in T, since the
  // evaluation has just found it too large.
  template <class Workspace>
  VCFAST_DEVICE Index take_round(Round<T, Workspace> round, const Verdict& verdict, Index taken,
                                 Index most, bool keeps_history) const {
    Index steps = 0;
    while (steps < most && round.step()) {
      ++steps;
      const double objective = round.objective();
      if (op.batch.history && keeps_history) {
        const double value = op.batch.program == Program::ball ? -objective : objective;
        op.batch.history[taken + steps] = std::fmax(value, 0.0);
      }
      const double enough = std::fmax(op.rule.tol * std::fabs(objective), verdict.gap_floor);
      if (!(round.gap() > enough && objective > verdict.touching)) break;  // NaN ends it too
    }
    return steps;
  }
};

// The hulls of two single rows leave no step to take, so a thread is enough. In a batch with nearly
// as many classes as rows, most problems are of this kind.
template <class T>
__global__ void __launch_bounds__(kBlockThreads) single_rows_kernel(ExactSolver<T> solver) {
  const SolveExact<T>& op = solver.op;
  const Batch<T>& batch = op.batch;
  const Index problems = batch.candidates * batch.slots_in_use();
  for (Index number = thread_in_grid(); number < problems; number += threads_in_grid()) {
    const Problem<T> problem = numbered_problem(batch, number);
    if (!is_due(batch, problem, {2, 2})) continue;
    const Rows<T> rows(problem);
    const double a = solver.starting_weight(rows, 0), b = solver.starting_weight(rows, 1);
    const double aa = rows.entry(0, 0), ab = rows.entry(0, 1), bb = rows.entry(1, 1);
    const double linear = a * linear_term(Program::hulls, rows, op.linear, 0) +
                          b * linear_term(Program::hulls, rows, op.linear, 1);
    // The fields of an Evaluation, written out for two rows.
    const double objective = a * (a * (aa + rows.ridge(0)) - b * ab) +
                             b * (b * (bb + rows.ridge(1)) - a * ab) + 2 * linear;
    const double scale = 2 * a * std::fabs(aa) + b * (std::fabs(bb) + std::fabs(ab));
    const Verdict verdict = judge<T>(Program::hulls, op.rule, {objective, 0, a * a + b * b, scale});

    batch.weights[rows.weight_at(0)] = a;
    batch.weights[rows.weight_at(1)] = b;
    if (batch.history) batch.history[0] = verdict.value;
    batch.report(rows.slot(), verdict.status, verdict.value, verdict.gap,
                 batch.steps_taken(rows.slot()));
  }
}

}  // namespace

template <class T>
void run(const Context& context, const SolveExact<T>& op) {
  const ExactSolver<T> solver{op};
  if (op.batch.program == Program::ball) return solve_batch<T>(context, solver, 1);
  launch(context, single_rows_kernel<T>, grid_of_threads(context, most_problems(op.batch, 2)),
         solver);
  solve_batch<T>(context, solver, 3);
}

VCFAST_INSTANTIATE(SolveExact);

}  // namespace vcfast::cuda
