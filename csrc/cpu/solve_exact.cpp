// Gives each problem of a batch to the method that suits its size: a formula for two single rows,
// linear solves in vector lanes for small classes, and pairwise steps for the rest.
#include "cpu/backend.h"
#include "cpu/exact_solver.h"
#include "cpu/small_pairs.h"

namespace vcfast::VCFAST_ISA {
namespace {

// One candidate's pairs of small classes.
template <class T>
class SmallClasses {
 public:
  static constexpr int kPairs = SmallPairs::kPairs;

  struct Workspace {
    SmallPairs pairs;
    ExactSolver<T> usual;
  };

  SmallClasses(const SolveExact<T>& op, Index candidate)
      : op_(op), candidate_(candidate), any_(op.batch.problem(candidate, {0, 1})) {
    for (Index c = 0; c < *op.batch.classes.count; ++c) {
      if (side(c).size <= kSmallClassRows) classes_.push_back(c);
    }
    // In order of size, neighbouring lanes need little padding.
    std::stable_sort(classes_.begin(), classes_.end(),
                     [&](Index a, Index b) { return side(a).size < side(b).size; });
    for (const Index c : classes_) {
      if (side(c).size > 1) break;
      const Index row = side(c).begin;
      singles_.push_back({row, any_.matrix[row * (any_.stride + 1)] + any_.ridge[row]});
    }
  }

  Index count() const { return Index(classes_.size()); }

  // Solves the classes at positions [begin, end) against all that come before them.
  void solve(Index begin, Index end, Workspace& work) const {
    for (; begin < std::min(end, Index(singles_.size())); ++begin) solve_single(begin);
    for (; begin < end; begin += kPairs) solve_lanes(begin, std::min(end, begin + kPairs), work);
  }

 private:
  struct Single {
    Index row;
    double diagonal;  // with the ridge
  };

  Side side(Index own, Index other = 0) const { return op_.batch.side(candidate_, own, other); }

  // Nearer to touching than this, it takes judge() to tell.
  static bool is_clearly_apart(double value, double scale) {
    return value > 1e3 * kEpsilon<T> * scale;
  }

  void solve_single(Index position) const {
    const Batch<T> batch = op_.batch;
    const Index own = classes_[position], first_slot = candidate_ * batch.slots();
    const T* row = any_.matrix + singles_[position].row * any_.stride;
    for (Index earlier = 0; earlier < position; ++earlier) {
      const double lengths_sq = singles_[position].diagonal + singles_[earlier].diagonal;
      const double value = lengths_sq - 2.0 * row[singles_[earlier].row];
      Verdict verdict{kConverged, value, 0, 0, 0};
      if (!is_clearly_apart(value, lengths_sq + value)) {
        verdict = judge<T>(Program::hulls, op_.rule, {value, 0, 2, 2 * std::abs(lengths_sq)});
      }
      batch.report(first_slot + pair_number(classes_[earlier], own), verdict.status, verdict.value,
                   verdict.gap, 0);
    }
    // Filling this class's whole table here saves writing down the columns of the others'.
    double* table = batch.weights + (candidate_ * batch.classes.capacity + own) * batch.rows;
    for (const Single& other : singles_) {
      if (&other != &singles_[position]) table[other.row] = 1;
    }
  }

  void solve_lanes(Index begin, Index end, Workspace& work) const {
    Side sides[kPairs];
    for (Index lane = 0; lane < kPairs; ++lane) {
      sides[lane] = side(classes_[std::min(begin + lane, end - 1)]);
    }
    work.pairs.set_lanes(any_.matrix, any_.stride, any_.ridge, sides);
    for (Index shared = 0; shared < end - 1; ++shared) {
      work.pairs.solve(any_.matrix, any_.stride, any_.ridge, side(classes_[shared]));
      for (Index own = std::max(shared + 1, begin); own < end; ++own) {
        finish(op_.batch.problem(candidate_, {classes_[shared], classes_[own]}), own - begin, work);
      }
    }
  }

  void finish(const Problem<T>& problem, Index lane, Workspace& work) const {
    const SmallPairs& pairs = work.pairs;
    const SmallPairs::Lanes* weights = pairs.weights;
    for (const Side& part : {problem.first, problem.second}) {
      double* out = op_.batch.weights + part.weights_at;
      for (Index i = 0; i < part.size; ++i) out[i] = (*weights++)[lane];
    }
    const double value = pairs.objective[lane], gap = pairs.gap[lane];
    const T first_entry = problem.matrix[problem.first.begin * (problem.stride + 1)];
    if (gap <= op_.rule.tol * value &&
        is_clearly_apart(value, pairs.scale[lane] + std::abs(first_entry))) {
      op_.batch.report(problem.slot, kConverged, value, std::max(gap, 0.0), pairs.rounds);
    } else {
      work.usual.solve(op_, problem, /*warm=*/std::isfinite(gap), 1);
    }
  }

  const SolveExact<T>& op_;
  Index candidate_;
  Problem<T> any_;  // for the candidate's matrix and ridge
  std::vector<Index> classes_;
  std::vector<Single> singles_;  // of the first classes
};

// Returns how many classes had their pairs with one another solved.
template <class T>
Index solve_small_classes(const Context& context, const SolveExact<T>& op) {
  constexpr Index kLeastClasses = 4;  // fewer would leave the lanes empty
  const Batch<T>& batch = op.batch;
  if (batch.program == Program::ball || op.warm || op.linear || batch.steps < kSmallPairRounds ||
      *batch.classes.count < kLeastClasses) {
    return 0;
  }
  Index count = 0;
  for (Index candidate = 0; candidate < batch.candidates; ++candidate) {
    const SmallClasses<T> classes(op, candidate);
    count = classes.count();
    // Neighbouring classes write to the same cache lines, so a thread takes many where it can.
    const Index run = round_up(count / 32 + 1, SmallPairs::kPairs);
    const Index tasks = ceil_div(count, run);
    parallel_for_with<typename SmallClasses<T>::Workspace>(
        threads_for(context.threads, batch), tasks, [&](auto& work, Index task) {
          const Index begin = (tasks - 1 - task) * run;  // the longest first
          classes.solve(begin, std::min(count, begin + run), work);
        });
  }
  return count;
}

}  // namespace

template <class T>
void run(const Context& context, const SolveExact<T>& op) {
  const Index solved = solve_small_classes(context, op);
  if (solved == *op.batch.classes.count) return;
  for_each_problem<ExactSolver<T>>(
      context, op.batch, [&](ExactSolver<T>& solver, const Problem<T>& problem, int threads) {
        const bool is_small = std::max(problem.first.size, problem.second.size) <= kSmallClassRows;
        if (!(solved && is_small)) solver.solve(op, problem, op.warm, threads);
      });
}

VCFAST_INSTANTIATE(SolveExact);

}  // namespace vcfast::VCFAST_ISA
