// One problem of a batch, in the hands of a warp or a block. Its rows have positions from 0, the
// first side before the second, and a thread owns every team-size-th position.
#pragma once

#include "common/program.h"
#include "cuda/reduce.cuh"

namespace vcfast::cuda {

// A Problem addressed by position. Its matrix is stored, so a row's number fits an int.
template <class T>
class Rows {
 public:
  VCFAST_DEVICE explicit Rows(const Problem<T>& problem) : problem_(problem) {}

  VCFAST_DEVICE Index slot() const { return problem_.slot; }
  VCFAST_DEVICE int size() const { return int(problem_.first.size) + int(problem_.second.size); }
  VCFAST_DEVICE int first_size() const { return int(problem_.first.size); }
  VCFAST_DEVICE bool is_second(int p) const { return p >= first_size(); }

  VCFAST_DEVICE int matrix_row(int p) const {
    return is_second(p) ? int(problem_.second.begin) + p - first_size()
                        : int(problem_.first.begin) + p;
  }

  VCFAST_DEVICE Index weight_at(int p) const {
    return is_second(p) ? problem_.second.weights_at + p - first_size()
                        : problem_.first.weights_at + p;
  }

  // Of K. Let threads differ in q, so that their loads are coalesced.
  VCFAST_DEVICE T entry(int p, int q) const {
    return __ldg(problem_.matrix + Index(matrix_row(p)) * int(problem_.stride) + matrix_row(q));
  }

  VCFAST_DEVICE double ridge(int p) const { return __ldg(problem_.ridge + matrix_row(p)); }
  VCFAST_DEVICE double diagonal(int p) const { return entry(p, p) + ridge(p); }  // of A

 private:
  Problem<T> problem_;
};

// The two workspaces below have the same members, so that each solver is written once. A thread
// indexes an array only at its own positions, and uses fetch() for any other.

// For up to 32 rows: a lane keeps its one row in registers.
template <class T>
struct WarpWorkspace : WarpTeam {
  template <class V>
  struct Register {
    V value{};
    VCFAST_DEVICE V& operator[](int) { return value; }
  };

  Register<double> weights;
  Register<double> exact_gradient;
  Register<T> gradient;
  Register<T> diagonal;

  template <class Body>
  VCFAST_DEVICE static void for_own(int begin, int end, Body body) {
    if (begin <= lane() && lane() < end) body(lane());
  }

  // Calls body(p, load(p)).
  template <class Load, class Body>
  VCFAST_DEVICE static void for_own(int begin, int end, Load load, Body body) {
    for_own(begin, end, [&](int p) { body(p, load(p)); });
  }

  template <class V>
  VCFAST_DEVICE static V fetch(Register<V> array, int p) {
    return __shfl_sync(kAllLanes, array.value, p);
  }

  VCFAST_DEVICE static void finish_fetching() {}

  // Calls body(p, (K (s w))_p) for this thread's positions.
  template <class Body>
  VCFAST_DEVICE void for_own_products(const Rows<T>& rows, Body body) {
    const int own = min_of(lane(), rows.size() - 1);  // spare lanes must still take part
    const double signed_weight = rows.is_second(own) ? -weights.value : weights.value;
    double sum = 0;
#pragma unroll 4
    for (int q = 0; q < rows.size(); ++q) {
      sum += __shfl_sync(kAllLanes, signed_weight, q) * rows.entry(q, own);
    }
    if (lane() < rows.size()) body(lane(), sum);
  }
};

// For any number of rows, in shared or global memory. The block's size is a power of two.
template <class T>
struct BlockWorkspace : BlockTeam {
  static constexpr std::size_t kBytesPerRow = 2 * sizeof(double) + 2 * sizeof(T) + sizeof(int);

  double* weights;
  double* exact_gradient;
  T* gradient;
  T* diagonal;
  int* support;

  VCFAST_DEVICE BlockWorkspace(void* memory, int rows)
      : weights(static_cast<double*>(memory)),
        exact_gradient(weights + rows),
        gradient(reinterpret_cast<T*>(exact_gradient + rows)),
        diagonal(gradient + rows),
        support(reinterpret_cast<int*>(diagonal + rows)) {}

  template <class Body>
  VCFAST_DEVICE static void for_own(int begin, int end, Body body) {
    for (int p = first_own(begin); p < end; p += size()) body(p);
  }

  // Calls body(p, load(p)). A step's time is mostly the latency of its loads from the matrix, so
  // several are started before the first is used.
  template <class Load, class Body>
  VCFAST_DEVICE static void for_own(int begin, int end, Load load, Body body) {
    constexpr int kInFlight = 16 / sizeof(T);
    for (int first = first_own(begin); first < end; first += kInFlight * size()) {
      decltype(load(0)) loaded[kInFlight];
#pragma unroll
      for (int k = 0; k < kInFlight; ++k) loaded[k] = load(min_of(first + k * size(), end - 1));
#pragma unroll
      for (int k = 0; k < kInFlight; ++k) {
        if (first + k * size() < end) body(first + k * size(), loaded[k]);
      }
    }
  }

  // A reduction must come between the owner's write and this.
  template <class V>
  VCFAST_DEVICE static V fetch(const V* array, int p) {
    return array[p];
  }

  // After this the owners may write again.
  VCFAST_DEVICE static void finish_fetching() { __syncthreads(); }

  // Calls body(p, (K (s w))_p) for this thread's positions, reading only the rows of K that have
  // weight. A reduction must come between this and the next write to a weight.
  template <class Body>
  VCFAST_DEVICE void for_own_products(const Rows<T>& rows, Body body) {
    const int count = list_support(rows.size());
    for_own(0, rows.size(), [&](int p) {
      double sum = 0;
#pragma unroll 8
      for (int k = 0; k < count; ++k) {
        const int q = support[k];
        sum += (rows.is_second(q) ? -weights[q] : weights[q]) * rows.entry(q, p);
      }
      body(p, sum);
    });
  }

 private:
  VCFAST_DEVICE static int first_own(int begin) {
    return begin + ((rank() - begin) & (size() - 1));
  }

  // With a list, the loop over the support has no branch, and keeps several loads in flight.
  VCFAST_DEVICE int list_support(int rows) {
    __syncthreads();  // every weight is written
    int count = 0;
    if (warp_in_block() == 0) {
      for (int first = 0; first < rows; first += kWarpSize) {
        const int p = first + lane();
        const bool has_weight = p < rows && weights[p] != 0;
        const unsigned lanes = __ballot_sync(kAllLanes, has_weight);
        if (has_weight) support[count + __popc(lanes & ((1u << lane()) - 1))] = p;
        count += __popc(lanes);
      }
    }
    return broadcast(count);  // whose barrier also publishes the list
  }
};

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
template <class T, class Workspace>
VCFAST_DEVICE EvaluatedWeights evaluate(Program program, const Rows<T>& rows, Workspace& at) {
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
  return {sum_over<Workspace>(own),
          {total.first.value, total.second.value},
          {weighted.first.value, weighted.second.value},
          least.first.value};
}

}  // namespace vcfast::cuda
