// The weights of one problem and their gradient, in float64, as both solvers keep them.
#pragma once

#include <vector>

#include "common/program.h"
#include "cpu/parallel.h"
#include "cpu/weighted_rows.h"

namespace vcfast::VCFAST_ISA {

// Writes the gradient, and evaluates the weights. terms(p) gives the RowTerms of each position.
template <class Terms>
Evaluation evaluate_rows(Program program, Index first_size, Index size, const Terms& terms,
                         double* gradient) {
  Evaluation total;
  for (const auto& [begin, end] : {std::pair{Index(0), first_size}, std::pair{first_size, size}}) {
    double least = DBL_MAX;
    for (Index p = begin; p < end; ++p) {
      gradient[p] = terms(p).gradient(program);
      least = std::min(least, gradient[p]);
    }
    for (Index p = begin; p < end; ++p) total.add(program, terms(p), gradient[p], least);
  }
  return total;
}

// A position counts a problem's rows from 0: the first side, then the second.
template <class T>
class Iterate {
 public:
  Problem<T> problem;
  std::vector<double> weights;  // by position, as are the next two
  std::vector<double> gradient;
  std::vector<double> diagonal;  // of K, without the ridge

  // The weights are left for the caller to set. With `is_second`, both sides span the same rows,
  // and each leaves the other's out.
  void start(const Problem<T>& chosen, const bool* is_second = nullptr) {
    problem = chosen;
    is_second_ = is_second;
    for (auto* array : {&weights, &gradient, &diagonal}) array->resize(size());
    for (Index p = 0; p < size(); ++p) diagonal[p] = matrix_row(p)[row_of(p)];
  }

  Index size() const { return problem.size(); }
  int sides() const { return problem.second.size ? 2 : 1; }
  const Side& side(int s) const { return s ? problem.second : problem.first; }
  Index side_begin(int s) const { return s ? problem.first.size : 0; }
  Index side_end(int s) const { return s ? size() : problem.first.size; }
  int side_of(Index p) const { return p >= problem.first.size; }
  Index row_of(Index p) const { return side(side_of(p)).begin + p - side_begin(side_of(p)); }
  const T* matrix_row(Index p) const { return problem.matrix + row_of(p) * problem.stride; }
  double ridge(Index p) const {
    const bool is_of_other_side = is_second_ && is_second_[row_of(p)] != side_of(p);
    return is_of_other_side ? INFINITY : problem.ridge[row_of(p)];
  }
  bool remains(Index p) const { return !is_left_out(ridge(p)); }

  RemainingRows count_remaining() const {
    Index counts[2] = {};
    for (Index p = 0; p < size(); ++p) counts[side_of(p)] += remains(p);
    return {counts[0], counts[1]};
  }

  void report_empty_side(const Batch<T>& batch, RemainingRows remaining) {
    const Convergence result = remaining.result_with_empty_side(batch.program);
    std::fill(weights.begin(), weights.end(), 0.0);
    store_weights(batch.weights);
    if (batch.history) batch.history[0] = result.value;
    batch.report(problem.result_at, result, 0);
  }

  void store_weights(double* table) const {
    for (int s = 0; s < sides(); ++s) {
      std::copy_n(&weights[side_begin(s)], side(s).size, table + side(s).weights_at);
    }
  }

  // Computes the gradient afresh from the rows that have weight.
  Evaluation evaluate(Program program, int threads) {
    support_.clear();
    for (Index p = 0; p < size(); ++p) {
      support_.add(matrix_row(p), side_of(p) ? -weights[p] : weights[p]);
    }
    threads = threads_for(threads, double(support_.count()) * double(size()));
    if (threads == 1) {
      multiply(0, size());
    } else {
      parallel_for(threads, threads, [&](Index part) {
        multiply(size() * part / threads, size() * (part + 1) / threads);
      });
    }
    const auto heaviest = std::max_element(weights.begin(), weights.begin() + side_end(0));
    const T* pivot = matrix_row(heaviest - weights.begin());
    const auto terms = [&](Index p) {
      return RowTerms{side_of(p) == 1, weights[p],  gradient[p],
                      ridge(p),        diagonal[p], pivot[row_of(p)]};
    };
    return evaluate_rows(program, side_end(0), size(), terms, gradient.data());
  }

 private:
  // Sets gradient[begin, end) to K (s w).
  void multiply(Index begin, Index end) {
    for (int s = 0; s < sides(); ++s) {
      const Index from = std::max(begin, side_begin(s)), to = std::min(end, side_end(s));
      if (from < to) support_.sum(row_of(from), to - from, &gradient[from]);
    }
  }

  WeightedRows<T> support_;
  const bool* is_second_ = nullptr;
};

template <class T>
double work_of_candidate(const Batch<T>& batch) {
  constexpr double kWorkPerEntry = 20;  // a solve reads the matrix several times
  return kWorkPerEntry * double(batch.rows) * double(batch.rows);
}

template <class T>
int threads_for(int available, const Batch<T>& batch) {
  return threads_for(available, double(batch.candidates) * work_of_candidate(batch));
}

// Calls body(state, problem, threads) for each problem that is still running. A lone problem gets
// the threads to itself.
template <class State, class T, class Body>
void for_each_problem(const Context& context, const Batch<T>& batch, const Body& body) {
  const Index per_candidate = batch.problem_count();
  const Index problems = per_candidate * batch.candidates;
  const int threads = threads_for(context.threads, batch);
  const Index run = std::clamp<Index>(problems / (16 * threads), 1, 4096);
  parallel_for_with<State>(threads, ceil_div(problems, run), [&](State& state, Index task) {
    Index candidate = task * run / per_candidate;
    ClassPair pair = pair_from_number(task * run % per_candidate);
    for (Index left = std::min(run, problems - task * run); left > 0; --left) {
      const Problem<T> problem = batch.problem(candidate, pair);
      if (batch.is_running(problem.result_at)) body(state, problem, problems == 1 ? threads : 1);
      if (++pair.first == pair.second) pair = {0, pair.second + 1};
      if (pair_number(pair.first, pair.second) == per_candidate) pair = {0, 1}, ++candidate;
    }
  });
}

}  // namespace vcfast::VCFAST_ISA
