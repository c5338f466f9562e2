// Gives each problem of a batch to the method that suits its size: a formula for two single rows,
// vector lanes for small classes, and SMO for the rest.
#include "cpu/backend.h"
#include "cpu/exact_solver.h"
#include "cpu/small_pairs.h"

namespace vcfast::VCFAST_ISA {
namespace {

// Whether a class is small enough for the lanes, and has a row that is not left out.
template <class T>
bool fits_lanes(const Side& side, const double* ridges) {
  const double* own = ridges + side.begin;
  return side.size <= SmallPairs<T>::kMostClassRows &&
         !std::all_of(own, own + side.size, is_left_out);
}

// One candidate's pairs of small classes.
template <class T>
class SmallClasses {
 public:
  using Pairs = SmallPairs<T>;
  static constexpr int kPairs = Pairs::kPairs;

  struct Workspace {
    Pairs pairs;
    ExactSolver<T> usual;
  };

  SmallClasses(const SolveExact<T>& op, Index candidate)
      : op_(op), candidate_(candidate), any_(op.batch.problem(candidate, {0, 1})) {
    for (Index c = 0; c < *op.batch.classes.count; ++c) {
      if (fits_lanes<T>(side(c), any_.ridge)) classes_.push_back(c);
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
    for (Index position = begin; position < end; ++position) weigh_singles(classes_[position]);
    for (; begin < std::min(end, Index(singles_.size())); ++begin) solve_single(begin);
    for (; begin < end; begin += kPairs) solve_lanes(begin, std::min(end, begin + kPairs), work);
  }

 private:
  static constexpr Index kAhead = 4;  // classes to prefetch for, which hides a read from memory

  struct Single {
    Index row;
    double diagonal;
    double ridge;
  };

  Side side(Index own, Index other = 0) const { return op_.batch.side(candidate_, own, other); }

  void solve_single(Index position) const {
    const Batch<T> batch = op_.batch;
    const Index own = classes_[position], first_result = candidate_ * batch.result_count();
    const Single& b = singles_[position];
    const T* row = any_.matrix + b.row * any_.stride;
    for (Index earlier = 0; earlier < position; ++earlier) {
      const Single& a = singles_[earlier];
      const double length_a = a.diagonal + a.ridge, length_b = b.diagonal + b.ridge;
      const double value = length_a + length_b - 2.0 * row[a.row];
      batch.report(first_result + pair_number(classes_[earlier], own),
                   is_clearly_apart<T>(value, length_a + length_b + value)
                       ? Convergence{kConverged, value, 0, length_a - length_b}
                       : judge_single_rows<T>(a.diagonal, row[a.row], b.diagonal, a.ridge, b.ridge),
                   0);
    }
  }

  // Single rows have all the weight. Writing that along a rival's table saves writing down columns.
  void weigh_singles(Index rival) const {
    const Batch<T>& batch = op_.batch;
    double* table = batch.weights + (candidate_ * batch.classes.capacity + rival) * batch.rows;
    const Index own_row = side(rival).begin;
    for (const Single& single : singles_) {
      if (single.row != own_row) table[single.row] = 1;
    }
  }

  void solve_lanes(Index begin, Index end, Workspace& work) const {
    Side sides[kPairs];
    for (Index lane = 0; lane < kPairs; ++lane) {
      sides[lane] = side(classes_[std::min(begin + lane, end - 1)]);
    }
    work.pairs.set_lanes(any_, sides);
    for (Index shared = 0; shared < end - 1; ++shared) {
      if (shared + kAhead < begin) prefetch_results(classes_[shared + kAhead], begin, end);
      work.pairs.solve(any_, side(classes_[shared]), op_.tol);
      finish(classes_[shared], std::max<Index>(shared + 1 - begin, 0), end - begin,
             &classes_[begin], sides, work);
    }
  }

  // With many classes each pair's results lie in cache lines of their own.
  void prefetch_results(Index shared, Index begin, Index end) const {
    const double* values = op_.batch.values + candidate_ * op_.batch.result_count();
    for (Index own = begin; own < end; ++own) {
      __builtin_prefetch(op_.batch.weights + side(classes_[own], shared).weights_at, 1);
      __builtin_prefetch(values + pair_number(classes_[own], shared), 1);
    }
  }

  // Writes the results of one class against those in some lanes.
  void finish(Index shared, Index first_lane, Index end_lane, const Index* classes,
              const Side* sides, Workspace& work) const {
    const Batch<T>& batch = op_.batch;
    const Pairs& pairs = work.pairs;
    const Side part = side(shared);
    const Index rows = batch.rows, first_result = candidate_ * batch.result_count();
    for (int lane = int(first_lane); lane < end_lane; ++lane) {
      const Index own = classes[lane], result_at = first_result + pair_number(shared, own);
      double* out = batch.weights + part.weights_at + own * rows;
      for (Index i = 0; part.size > 1 && i < part.size; ++i) out[i] = pairs.weights[i][lane];
      out = batch.weights + sides[lane].weights_at + shared * rows;
      for (Index i = 0; i < sides[lane].size; ++i) out[i] = pairs.weights[part.size + i][lane];

      const auto problem = [&] {
        return batch.problem(candidate_, {std::min(shared, own), std::max(shared, own)});
      };
      const double value = pairs.objective[lane], gap = pairs.gap[lane];
      if (pairs.is_solved(lane, op_.tol)) {
        const double offset = batch.offsets ? offset_of(problem()) : 0;
        batch.report(result_at, {kConverged, value, std::max(gap, 0.0), offset}, pairs.rounds);
      } else {
        work.usual.solve(op_, problem(), /*warm=*/std::isfinite(gap), 1);
      }
    }
  }

  // Evaluation::offset. SmallPairs measures rows from another origin, so its gradient cannot tell.
  double offset_of(const Problem<T>& problem) const {
    const auto length_sq = [&](const Side& part) {
      const double* weights = op_.batch.weights + part.weights_at;
      double sum = 0;
      for (Index i = 0; i < part.size; ++i) {
        if (weights[i] == 0) continue;  // its ridge may be infinite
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

// Solves a candidate's pairs of small classes, and returns whether it has no other pairs.
template <class T>
bool solve_small_classes(const Context& context, const SolveExact<T>& op, Index candidate) {
  const SmallClasses<T> classes(op, candidate);
  const Index count = classes.count();
  // Neighbouring classes write to the same cache lines, so a thread takes many where it can.
  const Index run = round_up(count / 32 + 1, SmallPairs<T>::kPairs);
  const Index tasks = ceil_div(count, run);
  parallel_for_with<typename SmallClasses<T>::Workspace>(
      threads_for(context.threads, op.batch), tasks, [&](auto& work, Index task) {
        const Index end = count - task * run;  // the longest first
        classes.solve(std::max<Index>(end - run, 0), end, work);
      });
  return count == *op.batch.classes.count;
}

// Each side spans all rows, so that a step can read the matrix in whole vectors.
template <class T>
void solve_unsorted_pair(const Context& context, const SolveExact<T>& op) {
  for_each_problem<ExactSolver<T>>(context, op.batch,
                                   [&](ExactSolver<T>& solver, Problem<T> problem, int threads) {
                                     for (Side* side : {&problem.first, &problem.second}) {
                                       const Index table_start = side->weights_at - side->begin;
                                       *side = {0, op.batch.rows, table_start};
                                     }
                                     solver.solve(op, problem, op.warm, threads);
                                   });
}

}  // namespace

template <class T>
void run(const Context& context, const SolveExact<T>& op) {
  constexpr Index kLeastClasses = 4;  // fewer would leave the lanes empty
  const Batch<T>& batch = op.batch;
  if (op.is_second) return solve_unsorted_pair(context, op);
  const bool uses_lanes = batch.program == Program::hulls && !op.warm &&
                          *batch.classes.count >= kLeastClasses &&
                          batch.steps >= SmallPairs<T>::kMostRounds;
  std::atomic<bool> is_done{uses_lanes};
  for_each_in_stack(context, uses_lanes ? batch.candidates : 0, work_of_candidate(batch),
                    [&](const Context& own, Index candidate) {
                      if (!solve_small_classes(own, op, candidate)) is_done = false;
                    });
  if (is_done) return;
  for_each_problem<ExactSolver<T>>(
      context, batch, [&](ExactSolver<T>& solver, const Problem<T>& problem, int threads) {
        const bool is_solved = uses_lanes && fits_lanes<T>(problem.first, problem.ridge) &&
                               fits_lanes<T>(problem.second, problem.ridge);
        if (!is_solved) solver.solve(op, problem, op.warm, threads);
      });
}

VCFAST_INSTANTIATE(SolveExact);

}  // namespace vcfast::VCFAST_ISA
