// One problem of a batch, in the hands of a team (reduce.cuh). Its rows have positions from 0, the
// first side before the second, and a thread owns every team-size-th position.
#pragma once

#include <type_traits>

#include "common/program.h"
#include "cuda/reduce.cuh"

namespace vcfast::cuda {

// A Problem addressed by position. Its matrix is stored, so a row's number fits an int.
template <class T>
class Rows {
 public:
  VCFAST_DEVICE explicit Rows(const Problem<T>& problem)
      : matrix_(problem.matrix),
        ridges_(problem.ridge),
        result_at_(problem.result_at),
        weights_at_{problem.first.weights_at, problem.second.weights_at - problem.first.size},
        begins_{int(problem.first.begin), int(problem.second.begin - problem.first.size)},
        stride_(int(problem.stride)),
        first_size_(int(problem.first.size)),
        size_(int(problem.size())) {}

  VCFAST_DEVICE Index result_at() const { return result_at_; }
  VCFAST_DEVICE int size() const { return size_; }
  VCFAST_DEVICE int first_size() const { return first_size_; }
  VCFAST_DEVICE bool is_second(int p) const { return p >= first_size_; }
  VCFAST_DEVICE Index weight_at(int p) const { return weights_at_.of(is_second(p)) + p; }

  // Where a position lies along either axis of the matrix. A caller that knows the side says so.
  VCFAST_DEVICE int in_matrix(int p, bool second) const { return begins_.of(second) + p; }
  VCFAST_DEVICE int in_matrix(int p) const { return in_matrix(p, is_second(p)); }

  // Of K. Let threads differ in q, so that their loads are coalesced.
  VCFAST_DEVICE const T* row(int p) const { return matrix_ + Index(in_matrix(p)) * stride_; }
  VCFAST_DEVICE T entry(int p, int q) const { return __ldg(row(p) + in_matrix(q)); }

  VCFAST_DEVICE double ridge(int p) const { return __ldg(ridges_ + in_matrix(p)); }
  VCFAST_DEVICE bool remains(int p) const { return !is_left_out(ridge(p)); }
  VCFAST_DEVICE double diagonal(int p) const { return entry(p, p) + ridge(p); }  // of A

 private:
  const T* matrix_;
  const double* ridges_;
  Index result_at_;
  BySide<Index> weights_at_;  // this and the next are of position 0, were it on that side
  BySide<int> begins_;
  int stride_;
  int first_size_;
  int size_;
};

template <class T>
inline constexpr int kWorkspaceRowBytes = 2 * sizeof(double) + 3 * sizeof(T) + sizeof(int);

// A solver's vectors, in shared or global memory. A thread writes only its own positions, and a
// barrier must come between that and another's read. The team's size is a power of two.
template <class T, class Team>
struct Workspace : Team {
  using Team::rank;
  using Team::size;

  double* weights;
  double* exact_gradient;
  T* gradient;
  T* diagonal;
  T* ridge;
  int* support;

  VCFAST_DEVICE Workspace(void* memory, int rows)
      : weights(static_cast<double*>(memory)),
        exact_gradient(weights + rows),
        gradient(reinterpret_cast<T*>(exact_gradient + rows)),
        diagonal(gradient + rows),
        ridge(diagonal + rows),
        support(reinterpret_cast<int*>(ridge + rows)) {}

  VCFAST_DEVICE static bool owns(int p) { return (p & (size() - 1)) == rank(); }

  template <class Body>
  VCFAST_DEVICE static void for_own(int begin, int end, Body body) {
#pragma unroll 1
    for (int p = first_own(begin); p < end; p += size()) body(p);
  }

  // Calls body(second, p, load(second, p)), where the compiler knows `second`. A step's time is
  // mostly the latency of its loads from the matrix, so several start before the first is used.
  template <class Load, class Body>
  VCFAST_DEVICE static void for_own_by_side(const Rows<T>& rows, Load load, Body body) {
    constexpr int kInFlight = kIsAlone ? 1 : 2;  // on each side
#pragma unroll 1
    for (int a = rank(), b = first_own(rows.first_size()); a < rows.first_size() || b < rows.size();
         a += kInFlight * size(), b += kInFlight * size()) {
      const auto for_each = [&](auto action) {
#pragma unroll
        for (int k = 0; k < kInFlight; ++k) {
          if (a + k * size() < rows.first_size()) action(false, a + k * size(), 2 * k);
          if (b + k * size() < rows.size()) action(true, b + k * size(), 2 * k + 1);
        }
      };
      decltype(load(false, 0)) loaded[2 * kInFlight]{};
      for_each([&](bool second, int p, int k) { loaded[k] = load(second, p); });
      for_each([&](bool second, int p, int k) { body(second, p, loaded[k]); });
    }
  }

  VCFAST_DEVICE static void prefetch_row(const Rows<T>& rows, int p) {
    constexpr int kSector = 32 / sizeof(T);
#pragma unroll 1
    for (int q = rank() * kSector; !kIsAlone && q < rows.size(); q += size() * kSector) {
      prefetch(rows.row(p) + rows.in_matrix(q));
    }
  }

  // Calls body(p, (K (s w))_p) for this thread's positions, reading only the rows of K that have
  // weight. A reduction must come between this and the next write to a weight.
  template <class Body>
  VCFAST_DEVICE void for_own_products(const Rows<T>& rows, Body body) {
    constexpr int kAtOnce = kIsAlone ? 1 : 4;
    const int count = list_support(rows.size());
#pragma unroll 1
    for (int first = rank(); first < rows.size(); first += kAtOnce * size()) {
      double sums[kAtOnce]{};
#pragma unroll 4
      for (int k = 0; k < count; ++k) {
        const int q = support[k];
        const double weight = rows.is_second(q) ? -weights[q] : weights[q];
#pragma unroll
        for (int n = 0; n < kAtOnce; ++n) {
          sums[n] += weight * rows.entry(q, min_of(first + n * size(), rows.size() - 1));
        }
      }
#pragma unroll
      for (int n = 0; n < kAtOnce; ++n) {
        if (first + n * size() < rows.size()) exact_gradient[first + n * size()] = sums[n];
      }
    }
    for_own(0, rows.size(), [&](int p) { body(p, exact_gradient[p]); });
  }

 private:
  static constexpr bool kIsAlone = std::is_same_v<Team, ThreadTeam>;

  VCFAST_DEVICE static int first_own(int begin) {
    return begin + ((rank() - begin) & (size() - 1));
  }

  // With a list, the loop over the support has no branch, and keeps several loads in flight.
  VCFAST_DEVICE int list_support(int rows) {
    int count = 0;
    Team::sync();  // every weight is written
    if constexpr (kIsAlone) {
      for_own(0, rows, [&](int p) {
        if (weights[p] != 0) support[count++] = p;
      });
    } else {
      for (int first = 0; first < rows; first += kWarpSize) {
        const int p = first + lane();
        const bool has_weight = p < rows && weights[p] != 0;
        const unsigned lanes = __ballot_sync(kAllLanes, has_weight);
        if (has_weight && owns(p)) support[count + __popc(lanes & ((1u << lane()) - 1))] = p;
        count += __popc(lanes);
      }
    }
    Team::sync();  // and so is the list
    return count;
  }
};

template <class T, class Team>
VCFAST_DEVICE RemainingRows count_remaining(const Rows<T>& rows, Workspace<T, Team>& at) {
  BySide<Count> count;
  at.for_own(0, rows.size(), [&](int p) {
    count.update(rows.is_second(p), [&](auto& side) { side.value += rows.remains(p); });
  });
  at.reduce(count.first, count.second);
  return {count.first.value, count.second.value};
}

template <class T, class Team>
VCFAST_DEVICE void report_empty_side(const Batch<T>& batch, const Rows<T>& rows,
                                     Workspace<T, Team>& at, RemainingRows remaining) {
  at.for_own(0, rows.size(), [&](int p) { batch.weights[rows.weight_at(p)] = 0; });
  if (at.rank() != 0) return;
  const Convergence result = remaining.result_with_empty_side(batch.program);
  if (batch.history) batch.history[0] = result.value;
  batch.report(rows.result_at(), result, 0);
}

template <class Team>
VCFAST_DEVICE Evaluation sum_over(const Evaluation& own) {
  Sum<double> objective{own.objective}, gap{own.gap}, offset{own.offset};
  Sum<double> norm_sq{own.weight_norm_sq}, scale{own.scale};
  Team::reduce(objective, gap, offset, norm_sq, scale);
  return {objective.value, gap.value, offset.value, norm_sq.value, scale.value};
}

struct EvaluatedWeights {
  Evaluation evaluation;
  BySide<double> total_weight;
  BySide<double> weighted_gradient;  // the sum of w_i gradient_i
  double least_gradient;             // of the first side
};

// Sets exact_gradient from the weights, in float64.
template <class T, class Team>
VCFAST_DEVICE EvaluatedWeights evaluate(Program program, const Rows<T>& rows,
                                        Workspace<T, Team>& at) {
  BySide<Least<double>> least;
  BySide<Sum<double>> total, weighted;
  Least<double> negated_heaviest;
  at.for_own_products(rows, [&](int p, double product) {
    const bool second = rows.is_second(p);
    const double weight = at.weights[p];
    const RowTerms row{second, weight, product, rows.ridge(p), rows.entry(p, p), 0};
    const double gradient = row.gradient(program);
    at.exact_gradient[p] = gradient;
    least.update(second, [&](auto& side) { side.offer(gradient, p); });
    total.update(second, [&](auto& side) { side.add(weight); });
    weighted.update(second, [&](auto& side) { side.add(weight * gradient); });
    if (!second) negated_heaviest.offer(-weight, p);
  });
  at.reduce(least.first, least.second, total.first, total.second, weighted.first, weighted.second,
            negated_heaviest);

  const int heaviest = negated_heaviest.position == kNowhere ? 0 : negated_heaviest.position;
  Evaluation own;
  at.for_own(0, rows.size(), [&](int p) {
    const RowTerms row{rows.is_second(p), at.weights[p],    0,
                       rows.ridge(p),     rows.entry(p, p), rows.entry(heaviest, p)};
    own.add(program, row, at.exact_gradient[p], least.of(row.is_second).value);
  });
  return {sum_over<Team>(own),
          {total.first.value, total.second.value},
          {weighted.first.value, weighted.second.value},
          least.first.value};
}

}  // namespace vcfast::cuda
