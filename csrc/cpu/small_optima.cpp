// Whole small problems, each on one thread from its labels to its report.
#include "cpu/backend.h"
#include "cpu/exact_solver.h"
#include "cpu/memory.h"
#include "cpu/tile.h"

namespace vcfast::VCFAST_ISA {
namespace {

template <class T>
class SmallProblem {
 public:
  // Returns whether all went well.
  bool solve(const SmallOptima<T>& op, Index at) {
    if (!sort_rows(op, at)) return false;
    take_matrix(op, at);
    Index result_at = at * op.programs();
    return (!op.labels || solve_program(op, Program::hulls, result_at++)) &&
           (!op.with_ball || solve_program(op, Program::ball, result_at));
  }

 private:
  static constexpr Context kOneThread{1, 0, nullptr, nullptr, nullptr};

  // A row that is left out joins the class of the first that is not.
  bool sort_rows(const SmallOptima<T>& op, Index at) {
    const Index rows = op.x.rows;
    const double* ridges = op.ridges + at * rows;
    const Index first = std::find_if_not(ridges, ridges + rows, is_left_out) - ridges;
    if (first == rows) return false;
    const auto label = [&](Index i) {
      return op.labels ? op.labels[at * rows + (is_left_out(ridges[i]) ? first : i)] : 0;
    };
    Index least = label(0), greatest = least;
    for (Index i = 1; i < rows; ++i) {
      least = std::min(least, label(i));
      greatest = std::max(greatest, label(i));
    }
    order_.clear();
    ridges_.clear();
    classes_ = op.labels ? 2 : 1;
    for (Index code = 0; code < classes_; ++code) {
      for (Index i = 0; i < rows; ++i) {
        if (label(i) != (code ? greatest : least) || std::isnan(ridges[i])) continue;
        order_.push_back(i);
        ridges_.push_back(ridges[i]);
        op.codes[at * rows + i] = code;
      }
      starts_[code + 1] = Index(order_.size());
    }
    return starts_[classes_] == rows && (least < greatest || !op.labels);
  }

  void take_matrix(const SmallOptima<T>& op, Index at) {
    const Index rows = op.x.rows, width = op.x.columns;
    const auto row = [&](Index i) { return op.x.row(at * rows + order_[i]); };
    T* matrix = matrix_.reserve(rows * rows);
    if (op.kernel.measure == Measure::stored) {
      for (Index i = 0; i < rows; ++i) {
        for (Index j = 0; j < rows; ++j) matrix[i * rows + j] = row(i)[order_[j]];
      }
      return;
    }
    T* sorted = sorted_.reserve(rows * width);
    for (Index i = 0; i < rows; ++i) std::copy_n(row(i), width, sorted + i * width);
    Kernel kernel = op.kernel;
    kernel.gamma += at;
    const Matrix<const T> x{sorted, rows, width};
    run(kOneThread, Gram<T>{{kernel, {x}, {x}}, matrix});
  }

  bool solve_program(const SmallOptima<T>& op, Program program, Index result_at) {
    const Index rows = op.x.rows;
    double value, gap, offset;
    Index n_iter = 0;
    std::int32_t status = kRunning;
    Batch<T> batch{};
    batch.program = program;
    batch.matrices = matrix_.data();
    batch.ridges = ridges_.data();
    batch.candidates = 1;
    batch.rows = rows;
    batch.classes = {starts_, &classes_, classes_};
    batch.weights = tables_.reserve(2 * rows);
    batch.values = &value;
    batch.gaps = &gap;
    batch.offsets = &offset;
    batch.n_iter = &n_iter;
    batch.status = &status;
    batch.max_iter = batch.steps = op.max_iter;
    solver_.solve({batch, op.tol, false}, batch.problem(0, {0, 1}), false, 1);

    op.values[result_at] = T(value);
    const double report[] = {gap, double(n_iter), 1, value};
    std::copy_n(report, 4, op.report + 4 * result_at);
    for (Index i = 0; i < rows; ++i) {
      const double weight = program == Program::ball ? tables_[i]
                            : i < starts_[1]         ? tables_[rows + i]
                                                     : -tables_[i];
      op.weights[result_at * rows + order_[i]] = weight;
    }
    return status == kConverged;
  }

  Index classes_ = 0, starts_[3] = {};
  std::vector<Index> order_;
  std::vector<double> ridges_;  // in that order, as is the rest
  Buffer<T> sorted_, matrix_;
  Buffer<double> tables_;
  ExactSolver<T> solver_;
};

}  // namespace

template <class T>
void run(const Context& context, const SmallOptima<T>& op) {
  constexpr double kWorkPerRow = 200;  // of the solver's steps, whatever their length
  const Index rows = op.x.rows;
  const double work = stacked_kernel_work<T>(rows, rows, op.x.columns) + kWorkPerRow * double(rows);
  std::atomic<bool> is_solved{true};
  parallel_for_with<SmallProblem<T>>(threads_for(context.threads, work * double(op.problems)),
                                     op.problems, [&](SmallProblem<T>& problem, Index at) {
                                       if (is_solved && !problem.solve(op, at)) is_solved = false;
                                     });
  *op.is_solved = is_solved;
}

VCFAST_INSTANTIATE(SmallOptima);

}  // namespace vcfast::VCFAST_ISA
