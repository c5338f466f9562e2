// One step of common/ridged.h on one pair, by a team, whatever gives the products.
#pragma once

#include "common/ridged.h"
#include "cuda/reduce.cuh"
#include "operations.h"

namespace vcfast::cuda {

// What all pairs share.
template <class T>
struct RidgedPairs {
  Matrix<const T> x;  // the grouped rows
  Classes classes;
  LossRidge ridge;
  T share;               // gap_share()
  T* weights;            // [capacity, x.rows], as in Batch
  double* distances_sq;  // by pair number

  VCFAST_DEVICE Index size(Index c) const { return classes.starts[c + 1] - classes.starts[c]; }
};

// One class of a pair. Its arrays begin at its first row.
template <class T>
struct PairSide {
  Index begin;  // among the grouped rows
  int size;
  RidgedSide<T> rules;
  T* weights;
  T* gradient;  // of the last step
  T* moves;     // the same
  int stride;   // of those two

  // `variance` may be a guess, since it only scales the steps and the round-off.
  VCFAST_DEVICE PairSide(const RidgedPairs<T>& pairs, Index own, Index rival, T variance)
      : begin(pairs.classes.starts[own]),
        size(int(pairs.size(own))),
        rules(RidgedSide<T>::of(T(size), T(pairs.ridge.of_class(size)), variance, variance)),
        weights(pairs.weights + rival * pairs.x.rows + begin) {}

  VCFAST_DEVICE void use(T* own_gradient, T* own_moves, int own_stride) {
    gradient = own_gradient;
    moves = own_moves;
    stride = own_stride;
  }

  // A thread keeps the same rows throughout, so only `weights` is ever read by another.
  template <class Team, class Body>
  VCFAST_DEVICE void for_rows(Body body) const {
    for (int i = Team::rank(); i < size; i += Team::size()) body(i, Index(i) * stride);
  }

  template <class Team>
  VCFAST_DEVICE void start() const {
    for_rows<Team>([&](int i, Index at) {
      weights[i] = 1 / rules.rows;
      gradient[at] = moves[at] = 0;
    });
  }
};

// A feature of a point amid some rows. The median of three ignores an outlier.
template <class T>
VCFAST_DEVICE T middle_of(Matrix<const T> x, Index rows, Index f) {
  const T a = x.row(0)[f], b = x.row(rows / 2)[f], c = x.row(rows - 1)[f];
  return max_of(min_of(a, b), min_of(max_of(a, b), c));
}

// Takes a pair's v, and each side's products s_i x_i . v, from the rows. The whole block calls it.
// `origin` is a point amid the rows. `by_warp` is scratch for [kBlockWarps, width].
template <class T>
VCFAST_DEVICE void take_row_products(Matrix<const T> x, const T* origin, const PairSide<T>& first,
                                     const PairSide<T>& second, T* first_products,
                                     T* second_products, T* difference, T* by_warp) {
  const Index width = x.columns;
  for (Index f = lane(); f < width; f += kWarpSize) {
    const auto point_of = [&](const PairSide<T>& side) {
      T sum = 0;
#pragma unroll 4
      for (int i = warp_in_block(); i < side.size; i += kBlockWarps) {
        sum += side.weights[i] * (x.row(side.begin + i)[f] - origin[f]);
      }
      return sum;
    };
    by_warp[warp_in_block() * width + f] = point_of(first) - point_of(second);
  }
  __syncthreads();  // every warp's share is written
  for (Index f = threadIdx.x; f < width; f += kBlockThreads) {
    T sum = 0;
    for (int warp = 0; warp < kBlockWarps; ++warp) sum += by_warp[warp * width + f];
    difference[f] = sum;
  }
  __syncthreads();  // v is whole
  const auto multiply = [&](const PairSide<T>& side, T sign, T* products) {
    for (int i = warp_in_block(); i < side.size; i += kBlockWarps) {
      const T* row = x.row(side.begin + i);
      T sum = 0;
      for (Index f = lane(); f < width; f += kWarpSize) sum += (row[f] - origin[f]) * difference[f];
      sum = warp_sum(sum);
      if (lane() == 0) products[i] = sign * sum;
    }
  };
  multiply(first, 1, first_products);
  multiply(second, -1, second_products);
  __syncthreads();  // so are the products
}

// What a pair carries from one step to the next.
template <class T>
struct Progress {
  StepLength<T> step;
  double value = 0;  // D^2 at the weights that the last products were taken at
  bool is_open = true;
};

// Takes a projected step if the side's gap is more than allowed, and returns whether it did.
template <class Team, class T>
VCFAST_DEVICE bool step_side(const PairSide<T>& side, T mean, T step, T allowed_gap) {
  constexpr int kMostPasses = 24;  // round-off may keep a row at the level going in and out
  if (side.size == 1) return false;
  const T length = step / side.rules.curvature, inverse_ridge = 1 / side.rules.ridge;
  const auto trial = [&](int i, Index at) {
    return side.weights[i] - length * (side.gradient[at] - mean);
  };
  Sum<T> gap;
  side.template for_rows<Team>([&](int i, Index at) {
    gap.add(gap_term(side.weights[i], side.gradient[at] - mean, side.rules.ridge, inverse_ridge));
    side.moves[at] = 0;
  });
  Team::reduce(gap);
  if (!(gap.value > allowed_gap)) return false;

  // Newton's method finds the level by which the projection onto the simplex lowers all weights.
  T level = 0;
  for (unsigned pass = 0, last_count = UINT_MAX; pass < kMostPasses; ++pass) {
    Sum<T> sum;
    Count count;
    side.template for_rows<Team>([&](int i, Index at) {
      if (const T found = trial(i, at); found > level) {
        sum.add(found);
        ++count.value;
      }
    });
    Team::reduce(sum, count);
    if (count.value == last_count) break;
    last_count = count.value;
    level = (sum.value - 1) / T(max_of(count.value, 1u));
  }
  side.template for_rows<Team>([&](int i, Index at) {
    const T next = max_of(trial(i, at) - level, T(0));
    side.moves[at] = next - side.weights[i];
    side.weights[i] = next;
  });
  return true;
}

// product(side, rival, i) is s_i (K (s w))_i. With `may_move` false this only takes the value.
// Afterwards the whole team sees the new weights.
template <class Team, class T, class Product>
VCFAST_DEVICE void advance(const PairSide<T>& first, const PairSide<T>& second, T share,
                           bool may_move, Progress<T>& progress, Product product) {
  Sum<T> first_mean, first_ridge, second_mean, second_ridge, moved, bent;
  const auto measure = [&](const PairSide<T>& side, const PairSide<T>& rival, Sum<T>& mean,
                           Sum<T>& ridge_term) {
    side.template for_rows<Team>([&](int i, Index at) {
      const T held = side.rules.ridge * side.weights[i], found = product(side, rival, i) + held;
      mean.add(side.weights[i] * found);
      ridge_term.add(side.weights[i] * held);
      moved.add(side.rules.curvature * side.moves[at] * side.moves[at]);
      bent.add(side.moves[at] * (found - side.gradient[at]));
      side.gradient[at] = found;
    });
  };
  measure(first, second, first_mean, first_ridge);
  measure(second, first, second_mean, second_ridge);
  Team::reduce(first_mean, first_ridge, second_mean, second_ridge, moved,
               bent);  // all weights are read
  const T value = first_mean.value + second_mean.value;
  progress.value = value;
  progress.is_open = false;
  if (!may_move) return;
  progress.step.update(value, moved.value, bent.value);

  // The extents here are the classes' variances. Products also grow with the classes' distance.
  const T length_sq = value - first_ridge.value - second_ridge.value;
  const auto step = [&](const PairSide<T>& side, const PairSide<T>& rival, T mean, T ridge_term) {
    const T allowed =
        side.rules.allowed_gap(share, ridge_term, length_sq, rival.rules.extent_sq + value);
    progress.is_open |= step_side<Team>(side, mean, progress.step.length, allowed);
  };
  step(first, second, first_mean.value, first_ridge.value);
  step(second, first, second_mean.value, second_ridge.value);
  Team::sync();
}

}  // namespace vcfast::cuda
