// The weights of one problem and their slopes, in float64, as both solvers keep them.
#pragma once

#include <vector>

#include "common/program.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace vcfast::VCFAST_ISA {

// A position counts a problem's rows from 0: the first side, then the second.
template <class T>
class Iterate {
 public:
  Problem<T> problem;
  std::vector<double> weights;  // by position, as are the next three
  std::vector<double> slopes;
  std::vector<double> linear;
  std::vector<double> diagonal;  // of K, without the ridge

  // The weights are left for the caller to set.
  void start(const Problem<T>& chosen, Program program, const double* extra_linear) {
    problem = chosen;
    for (auto* array : {&weights, &slopes, &linear, &diagonal}) array->resize(size());
    for (Index p = 0; p < size(); ++p) {
      diagonal[p] = matrix_row(p)[row_of(p)];
      linear[p] = extra_linear ? extra_linear[row_of(p)] : 0;
      if (program == Program::ball) linear[p] -= (diagonal[p] + ridge(p)) / 2;
    }
  }

  Index size() const { return problem.size(); }
  int sides() const { return problem.second.size ? 2 : 1; }
  const Side& side(int s) const { return s ? problem.second : problem.first; }
  Index side_begin(int s) const { return s ? problem.first.size : 0; }
  Index side_end(int s) const { return s ? size() : problem.first.size; }
  int side_of(Index p) const { return p >= problem.first.size; }
  Index row_of(Index p) const { return side(side_of(p)).begin + p - side_begin(side_of(p)); }
  const T* matrix_row(Index p) const { return problem.matrix + row_of(p) * problem.stride; }
  double ridge(Index p) const { return problem.ridge[row_of(p)]; }

  void load_weights(const double* table) {
    for (int s = 0; s < sides(); ++s) {
      std::copy_n(table + side(s).weights_at, side(s).size, &weights[side_begin(s)]);
    }
  }

  void store_weights(double* table) const {
    for (int s = 0; s < sides(); ++s) {
      std::copy_n(&weights[side_begin(s)], side(s).size, table + side(s).weights_at);
    }
  }

  // Computes the slopes afresh from the rows that have weight.
  Evaluation evaluate(int threads) {
    terms_.clear();
    for (Index p = 0; p < size(); ++p) {
      if (weights[p] != 0) terms_.push_back({matrix_row(p), side_of(p) ? -weights[p] : weights[p]});
    }
    threads = threads_for(threads, double(terms_.size()) * double(size()));
    while (terms_.size() % kTermsAtOnce) terms_.push_back({terms_.back().row, 0});
    if (threads == 1) {
      combine_rows(0, size());
    } else {
      parallel_for(threads, threads, [&](Index part) {
        combine_rows(size() * part / threads, size() * (part + 1) / threads);
      });
    }
    return summarise();
  }

 private:
  struct Term {
    const T* row;
    double coefficient;
  };
  static constexpr int kTermsAtOnce = 8;

  // Sets slopes[begin, end) to K (s w).
  void combine_rows(Index begin, Index end) {
    std::fill(slopes.data() + begin, slopes.data() + end, 0.0);
    for (std::size_t t = 0; t < terms_.size(); t += kTermsAtOnce) {
      Term terms[kTermsAtOnce];
      std::copy_n(&terms_[t], kTermsAtOnce, terms);
      for (int s = 0; s < sides(); ++s) {
        const Index stop = std::min(end, side_end(s));
        const Index to_column = side(s).begin - side_begin(s);
        double* sums = slopes.data();
        const auto add_terms = [&](Index p, Index count) {
          Vec<double> parts[2] = {load_up_to(sums + p, count), {}};  // two chains hide the latency
          VCFAST_UNROLL
          for (int i = 0; i < kTermsAtOnce; ++i) {
            parts[i % 2] += terms[i].coefficient * load_wide(terms[i].row + (p + to_column), count);
          }
          store_up_to(sums + p, parts[0] + parts[1], count);
        };
        Index p = std::max(begin, side_begin(s));
        for (; p + kLanes<double> <= stop; p += kLanes<double>) add_terms(p, kLanes<double>);
        if (p < stop) add_terms(p, stop - p);
      }
    }
  }

  Evaluation summarise() {
    const auto heaviest = std::max_element(weights.begin(), weights.begin() + side_end(0));
    const T* pivot = matrix_row(heaviest - weights.begin());
    Evaluation total{};
    for (int s = 0; s < sides(); ++s) {
      double least = DBL_MAX;
      for (Index p = side_begin(s); p < side_end(s); ++p) {
        slopes[p] = (s ? -slopes[p] : slopes[p]) + ridge(p) * weights[p] + linear[p];
        least = std::min(least, slopes[p]);
      }
      for (Index p = side_begin(s); p < side_end(s); ++p) {
        total.objective += weights[p] * (slopes[p] + linear[p]);
        total.gap += 2 * weights[p] * (slopes[p] - least);
        total.weight_norm_sq += weights[p] * weights[p];
        total.scale += weights[p] * (std::abs(diagonal[p]) + std::abs(pivot[row_of(p)]));
      }
    }
    return total;
  }

  std::vector<Term> terms_;
};

template <class T>
int threads_for(int available, const Batch<T>& batch) {
  constexpr double kWorkPerEntry = 20;
  const double rows = double(batch.rows);
  return threads_for(available, kWorkPerEntry * double(batch.candidates) * rows * rows);
}

// Calls body(state, problem, threads) for each problem that is still running. A lone problem gets
// the threads to itself.
template <class State, class T, class Body>
void for_each_problem(const Context& context, const Batch<T>& batch, const Body& body) {
  const Index slots = batch.slots_in_use();
  const Index problems = slots * batch.candidates;
  const int threads = threads_for(context.threads, batch);
  const Index run = std::clamp<Index>(problems / (16 * threads), 1, 4096);
  parallel_for_with<State>(threads, ceil_div(problems, run), [&](State& state, Index task) {
    Index candidate = task * run / slots;
    ClassPair pair = pair_from_number(task * run % slots);
    for (Index left = std::min(run, problems - task * run); left > 0; --left) {
      const Problem<T> problem = batch.problem(candidate, pair);
      if (batch.is_running(problem.slot)) body(state, problem, problems == 1 ? threads : 1);
      if (++pair.first == pair.second) pair = {0, pair.second + 1};
      if (pair_number(pair.first, pair.second) == slots) pair = {0, 1}, ++candidate;
    }
  });
}

}  // namespace vcfast::VCFAST_ISA
