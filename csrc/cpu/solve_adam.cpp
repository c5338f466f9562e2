// The paper's solver (common/softmax_adam.h). The floor is one reading of the matrix for each step.
#include "common/softmax_adam.h"
#include "cpu/backend.h"
#include "cpu/exp.h"
#include "cpu/iterate.h"

namespace vcfast::VCFAST_ISA {
namespace {

template <class T>
class AdamSolver {
 public:
  void solve(const SolveAdam<T>& op, const Problem<T>& problem, int threads) {
    const Batch<T>& batch = op.batch;
    iterate_.start(problem);
    const RemainingRows remaining = iterate_.count_remaining();
    if (remaining.has_empty_side(batch.program)) {
      return iterate_.report_empty_side(batch, remaining);
    }
    for (int s = 0; s < iterate_.sides(); ++s) start_logits(s, op.logits);
    const Index before = batch.steps_taken(problem.result_at);
    double previous = NAN;
    for (Index taken = 0;; ++taken) {
      softmax(op.logits);
      const Convergence now =
          judge_adam<T>(batch.program, op.tol, iterate_.evaluate(batch.program, threads), previous,
                        before + taken >= batch.max_iter);
      if (batch.history) batch.history[taken] = now.value;
      if (now.status != kRunning || taken == batch.steps) {
        iterate_.store_weights(batch.weights);
        return batch.report(problem.result_at, now, before + taken);
      }
      if (batch.program == Program::ball) differentiate_ball(now.value);
      update_logits(op, AdamStep(op.lr, before + taken + 1));
      previous = now.value;
    }
  }

 private:
  void start_logits(int s, double* table) const {
    const Index begin = iterate_.side_begin(s), size = iterate_.side(s).size;
    double* logits = table + iterate_.side(s).weights_at;
    double usable = 0;
    for (Index i = 0; i < size; ++i) {
      if (iterate_.remains(begin + i)) usable += usable_logit(logits[i]);
    }
    for (Index i = 0; i < size; ++i) {
      logits[i] = first_logit(logits[i], iterate_.ridge(begin + i), usable);
    }
  }

  void softmax(const double* table) {
    for (int s = 0; s < iterate_.sides(); ++s) {
      const Index size = iterate_.side(s).size;
      const double* logits = table + iterate_.side(s).weights_at;
      double* weights = &iterate_.weights[iterate_.side_begin(s)];
      const double greatest = *std::max_element(logits, logits + size);
      for (Index i = 0; i < size; ++i) weights[i] = logits[i] - greatest;
      exponentiate(weights, size);
      double sum = 0;
      for (Index i = 0; i < size; ++i) sum += weights[i];
      for (Index i = 0; i < size; ++i) weights[i] /= sum;
    }
  }

  // Turns the ball's gradient into half the derivative of the farthest row's distance.
  void differentiate_ball(double greatest) {
    std::vector<double>& gradient = iterate_.gradient;
    // A row's distance falls by twice the rise in its gradient.
    const double least = *std::min_element(gradient.begin(), gradient.end());
    const double tied = least + (greatest - tie_threshold<T>(greatest)) / 2;
    Index farthest = 0;
    while (gradient[farthest] > tied) ++farthest;
    const T* row = iterate_.matrix_row(farthest);
    for (Index p = 0; p < iterate_.size(); ++p) {
      if (!iterate_.remains(p)) continue;
      gradient[p] += (iterate_.diagonal[p] + iterate_.ridge(p)) / 2 - row[p];
    }
    gradient[farthest] -= iterate_.ridge(farthest);
  }

  void update_logits(const SolveAdam<T>& op, const AdamStep step) {
    for (int s = 0; s < iterate_.sides(); ++s) {
      const Side side = iterate_.side(s);
      const double* weights = &iterate_.weights[iterate_.side_begin(s)];
      const double* gradient = &iterate_.gradient[iterate_.side_begin(s)];
      double* __restrict logits = op.logits + side.weights_at;
      double* __restrict means = op.means + side.weights_at;
      double* __restrict squares = op.squares + side.weights_at;
      double mean_gradient = 0;
      for (Index i = 0; i < side.size; ++i) mean_gradient += weights[i] * gradient[i];
      for (Index i = 0; i < side.size; ++i) {
        step.apply(2 * weights[i] * (gradient[i] - mean_gradient), logits[i], means[i], squares[i]);
      }
    }
  }

  Iterate<T> iterate_;
};

}  // namespace

template <class T>
void run(const Context& context, const SolveAdam<T>& op) {
  for_each_problem<AdamSolver<T>>(
      context, op.batch, [&](AdamSolver<T>& solver, const Problem<T>& problem, int threads) {
        solver.solve(op, problem, threads);
      });
}

VCFAST_INSTANTIATE(SolveAdam);

}  // namespace vcfast::VCFAST_ISA
