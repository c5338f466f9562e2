// The hulls of the linear kernel under a strong ridge: the rules by which both back ends solve
// them.
//
// A pair's weights w lie on one simplex for each side. With v the difference of its two hull points
// and r a side's ridge,
//
//   D^2 = least |v|^2 + sum over sides of r |w|^2,    gradient_i = s_i x_i . v + r w_i.
//
// The ridge bounds the condition number, whatever the classes' sizes. So projected gradient steps
// with Barzilai and Borwein's lengths need a dozen or so products, and no row is chosen alone.
//
// V is a number on CUDA, and on the CPU a vector with one pair to a lane.
#pragma once

#include <cmath>

#include "common/types.h"

namespace vcfast {

// A row's term of a duality gap, where `excess` is its gradient less the side's weighted mean.
// Unlike the gap of program.h this falls as the square of the error, and it is at least the error
// in |v|^2 + r |w|^2.
template <class V>
VCFAST_SHARED V gap_term(V weight, V excess, V ridge, V inverse_ridge) {
  const V held = ridge * weight;
  return held >= excess ? excess * excess * inverse_ridge : weight * (2 * excess - held);
}

// The share of r |w|^2 and of |v|^2 that a side's gap may be. The loss's gradient is w times v, so
// its relative error is at most 50 tol. The gaps also add up to at most tol D^2.
VCFAST_SHARED double gap_share(double tol) {
  return std::fmin(tol, 2500 * tol * tol);
}

// A pair's step length. Barzilai and Borwein's promises no descent, and after a projection it may
// cycle. So if the value rises three times without a new low, the length is bounded from then on,
// and each new low doubles that bound.
template <class V>
struct StepLength {
  V length = V{} + 1;
  V bound = V{} + 1e30f;
  V lowest = V{} + 1e37f;
  V last = lowest;
  V rises = V{};

  // `moved` is the last step's squared length in units of the curvature, and `bent` its product
  // with the gradient's change.
  VCFAST_SHARED void update(V value, V moved, V bent) {
    constexpr float kRoundOff = 0x1p-20f;
    const auto is_low = value < lowest - kRoundOff * lowest;
    const V counted = value > last + kRoundOff * last ? rises + 1 : rises;
    bound = is_low ? 2 * bound : counted > rises && counted >= 3 ? length / 2 : bound;
    rises = is_low ? V{} : counted;
    lowest = is_low ? value : lowest;
    last = value;
    length = bent > 0 ? moved / bent : length;
    length = length < bound ? length : bound;
  }
};

// What a class brings to each of its pairs.
template <class V>
struct RidgedSide {
  V rows;
  V ridge;
  V curvature;  // a guess at the largest along its simplex, which scales its steps
  V extent_sq;  // the size of its products, which sets their round-off

  // `variance` is the rows' mean squared distance from their mean.
  VCFAST_SHARED static RidgedSide of(V rows, V ridge, V variance, V extent_sq) {
    // Few rows are about orthogonal. Many have about an eighth of their variance on one axis.
    return {rows, ridge, ridge + variance * (1 + rows / 8), extent_sq};
  }

  // The gap under which this side takes no step. `ridge_term` is its r |w|^2.
  template <class T>
  VCFAST_SHARED V allowed_gap(T share, V ridge_term, V length_sq, V rival_extent_sq) const {
    const V error = T(8 * kEpsilon<T>) * (extent_sq + rival_extent_sq);
    const V round_off = error * error * rows / ridge;
    const V wanted = share * (ridge_term < 4 * length_sq ? ridge_term : 4 * length_sq);
    return wanted > round_off ? wanted : round_off;
  }
};

}  // namespace vcfast
