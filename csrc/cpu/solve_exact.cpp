// Gives each problem of a batch to the method that suits its size: a formula for two single rows,
// linear solves in vector lanes for small classes, and SMO for the rest.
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
      singles_.push_back({row, any_.matrix[row * (any_.stride + 1)], any_.ridge[row]});
    }
  }

  Index count() const { return Index(classes_.size()); }

  // Solves the classes at positions [begin, end) against all that come before them.
  void solve(Index begin, Index end, Workspace& work) const {
    for (; begin < std::min(end, Index(singles_.size())); ++begin) solve_single(begin);
    for (; begin < end; begin += kPairs) solve_lanes(begin, std::min(end, begin + kPairs), work);
  }

 private:
  static constexpr Index kAhead = 4;

  struct Single {
    Index row;
    double diagonal;
    double ridge;
  };

  Side side(Index own, Index other = 0) const { return op_.batch.side(candidate_, own, other); }

  // Nearer to touching than this, it takes judge() to tell.
  static bool is_clearly_apart(double value, double scale) {
    return value > 1e3 * kEpsilon<T> * scale;
  }

  void solve_single(Index position) const {
    const Batch<T> batch = op_.batch;
    const Index own = classes_[position], first_slot = candidate_ * batch.slots();
    const Single& b = singles_[position];
    const T* row = any_.matrix + b.row * any_.stride;
    for (Index earlier = 0; earlier < position; ++earlier) {
      const Single& a = singles_[earlier];
      const double length_a = a.diagonal + a.ridge, length_b = b.diagonal + b.ridge;
      const double value = length_a + length_b - 2.0 * row[a.row];
      batch.report(first_slot + pair_number(classes_[earlier], own),
                   is_clearly_apart(value, length_a + length_b + value)
                       ? Convergence{kConverged, value, 0, length_a - length_b}
                       : judge_single_rows<T>(a.diagonal, row[a.row], b.diagonal, a.ridge, b.ridge),
                   0);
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
      if (shared + kAhead < begin) prefetch_results(classes_[shared + kAhead], begin, end);
      work.pairs.solve(any_.matrix, any_.stride, any_.ridge, side(classes_[shared]));
      for (Index own = std::max(shared + 1, begin); own < end; ++own) {
        finish({classes_[shared], classes_[own]}, own - begin, work);
      }
    }
  }

  // With many classes each pair's results lie in cache lines of their own.
  void prefetch_results(Index shared, Index begin, Index end) const {
    const double* values = op_.batch.values + candidate_ * op_.batch.slots();
    for (Index own = begin; own < end; ++own) {
      __builtin_prefetch(op_.batch.weights + side(classes_[own], shared).weights_at, 1);
      __builtin_prefetch(values + pair_number(classes_[own], shared), 1);
    }
  }

  // The lanes hold a pair's classes in order of size.
  void finish(ClassPair by_size, Index lane, Workspace& work) const {
    const auto [first, second] = std::minmax(by_size.first, by_size.second);
    const Problem<T> problem = op_.batch.problem(candidate_, {first, second});
    const SmallPairs& pairs = work.pairs;
    const SmallPairs::Lanes* weights = pairs.weights;
    for (const Side& part :
         {side(by_size.first, by_size.second), side(by_size.second, by_size.first)}) {
      double* out = op_.batch.weights + part.weights_at;
      for (Index i = 0; i < part.size; ++i) out[i] = (*weights++)[lane];
    }
    const double value = pairs.objective[lane], gap = pairs.gap[lane];
    const T first_entry = problem.matrix[problem.first.begin * (problem.stride + 1)];
    if (gap <= op_.tol * value &&
        is_clearly_apart(value, pairs.scale[lane] + std::abs(first_entry))) {
      const double offset = op_.batch.offsets ? offset_of(problem) : 0;
      op_.batch.report(problem.slot, {kConverged, value, std::max(gap, 0.0), offset}, pairs.rounds);
    } else {
      work.usual.solve(op_, problem, /*warm=*/std::isfinite(gap), 1);
    }
  }

  // Evaluation::offset. SmallPairs measures rows from another origin, so its gradient cannot tell.
  double offset_of(const Problem<T>& problem) const {
    const auto length_sq = [&](const Side& part) {
      const double* weights = op_.batch.weights + part.weights_at;
      double sum = 0;
      for (Index i = 0; i < part.size; ++i) {
        const T* row = problem.matrix + (part.begin + i) * problem.stride + part.begin;
        double product = problem.ridge[part.begin + i] * weights[i];
        for (Index j = 0; j < part.size; ++j) product += row[j] * weights[j];
        sum += weights[i] * product;
      }
      return sum;
    };
    return length_sq(problem.first) - length_sq(problem.second);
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
  if (batch.program == Program::ball || op.warm || batch.steps < kSmallPairRounds ||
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
