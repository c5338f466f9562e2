// Hulls of small classes, one pair to a vector lane, by linear solves.
//
// Pairwise steps on a few rows spend their time waiting for reductions across lanes. Here nothing
// crosses lanes. Guess the support, and minimise over its affine hulls; drop the rows that came out
// negative, or if none did, add those of lesser gradient; repeat. That takes a few rounds as a
// rule, but promises nothing, so the caller checks the gap and gives the failures to the usual
// solver.
#pragma once

#include <algorithm>

#include "common/program.h"
#include "cpu/memory.h"
#include "cpu/simd.h"

namespace vcfast::VCFAST_ISA {

// Nearer to touching than this, it takes judge() to tell.
template <class T>
bool is_clearly_apart(double value, double scale) {
  return value > 1e3 * kEpsilon<T> * scale;
}

template <class T>
class SmallPairs {
 public:
  using Lanes = Vec<double>;
  static constexpr int kPairs = kLanes<double>;
  // Beyond this the cubic cost of a factor overtakes the steps.
  static constexpr Index kMostClassRows = 24;
  // A support that has not settled by then is likely to be cycling.
  static constexpr Index kMostRounds = 8;

  // One class against a class in each lane. Rows are numbered as in a problem of the shared class
  // and then the lane's own, which is padded to the largest. Padding, like a row that is left out,
  // never enters the support.
  Lanes weights[2 * kMostClassRows];
  Lanes objective, gap;  // NaN where the weights are not feasible
  Index rounds;

  void set_lanes(const Problem<T>& any, const Side (&sides)[kPairs]) {
    own_rows_ = 0;
    for (const Side& side : sides) own_rows_ = std::max(own_rows_, side.size);
    own_block_.reserve(triangle(own_rows_));
    for (int lane = 0; lane < kPairs; ++lane) {
      Index* rows = rows_[lane];
      for (Index i = 0; i < own_rows_; ++i) {
        rows[i] = sides[lane].begin + std::min(i, sides[lane].size - 1);
        for (Index j = 0; j <= i; ++j) {
          own_block_[triangle(i) + j][lane] = any.matrix[rows[i] * any.stride + rows[j]];
        }
        const bool remains = i < sides[lane].size && !is_left_out(any.ridge[rows[i]]);
        own_remains_[i][lane] = remains ? -1 : 0;
        if (remains) own_block_[triangle(i) + i][lane] += any.ridge[rows[i]];
      }
    }
  }

  void solve(const Problem<T>& any, Side shared, double /*tol*/) {
    first_entry_ = std::abs(any.matrix[shared.begin * (any.stride + 1)]);
    // The smallest pairs are the most numerous, and loops of known length are unrolled.
    const auto solve_as = [&](auto shape) {
      solve_shape(shape, any.matrix, any.stride, any.ridge, shared.begin);
    };
    if (shared.size == 1 && own_rows_ == 2) return solve_as(FixedShape<1, 2>{});
    if (shared.size == 1 && own_rows_ == 3) return solve_as(FixedShape<1, 3>{});
    if (shared.size == 2 && own_rows_ == 2) return solve_as(FixedShape<2, 2>{});
    if (shared.size == 2 && own_rows_ == 3) return solve_as(FixedShape<2, 3>{});
    solve_as(AnyShape{shared.size, shared.size + own_rows_});
  }

  bool is_solved(int lane, double tol) const {
    return gap[lane] <= tol * objective[lane] &&
           is_clearly_apart<T>(objective[lane], scale_[lane] + first_entry_);
  }

 private:
  // Rows up to `split` are the shared class's.
  struct AnyShape {
    Index split, size;
  };
  template <Index shared_rows, Index own_rows>
  struct FixedShape {
    static constexpr Index split = shared_rows, size = shared_rows + own_rows;
  };

  template <class Shape>
  void solve_shape(Shape shape, const T* matrix, Index stride, const double* ridges, Index begin) {
    gather(shape, matrix, stride, ridges, begin);
    for (Index i = 0; i < shape.size; ++i) in_support_[i] = remains_[i];
    for (rounds = 1;; ++rounds) {
      factorise(shape);
      minimise_on_support(shape);
      if (!update_support(shape) || rounds == kMostRounds) return;
    }
  }

  using Mask = decltype(Lanes{} < Lanes{});

  static Index triangle(Index rows) { return rows * (rows + 1) / 2; }

  // Leaves the lower triangle of the signed Gram matrix of the rows' differences from the first.
  // Unlike a relative form, that is positive semi-definite. Also marks the remaining rows.
  template <class Shape>
  void gather(Shape shape, const T* matrix, Index stride, const double* ridges, Index begin) {
    Lanes* gram = gram_.reserve(triangle(shape.size));
    for (Index i = 0; i < shape.split; ++i) {
      const T* row = matrix + (begin + i) * stride + begin;
      for (Index j = 0; j <= i; ++j) gram[triangle(i) + j] = splat<double>(row[j]);
      const bool remains = !is_left_out(ridges[begin + i]);
      remains_[i] = remains ? ~Mask{} : Mask{};
      if (remains) gram[triangle(i) + i] += ridges[begin + i];
    }
    for (Index i = 0; i < shape.size - shape.split; ++i) {
      remains_[shape.split + i] = own_remains_[i];
      Lanes* out = gram + triangle(shape.split + i);
      for (Index j = 0; j < shape.split; ++j) {
        Lanes entries{};
        VCFAST_UNROLL
        for (int lane = 0; lane < kPairs; ++lane) {
          entries[lane] = matrix[rows_[lane][i] * stride + begin + j];
        }
        out[j] = entries;
      }
      for (Index j = 0; j <= i; ++j) out[shape.split + j] = own_block_[triangle(i) + j];
    }

    // Measure from the first row that remains. One that is left out may lie far from the rest.
    const double* own = ridges + begin;
    const Index first = std::find_if_not(own, own + shape.split, is_left_out) - own;
    Lanes to_first[2 * kMostClassRows];
    for (Index i = 0; i < shape.size; ++i) {
      to_first[i] = gram[triangle(std::max(i, first)) + std::min(i, first)];
    }
    scale_ = Lanes{};
    for (Index i = 0; i < shape.size; ++i) {
      Lanes* row = gram + triangle(i);
      const Lanes shift = to_first[first] - to_first[i];
      for (Index j = 0; j <= i; ++j) {
        const Lanes entry = row[j] - to_first[j] + shift;
        row[j] = j < shape.split && i >= shape.split ? -entry : entry;
      }
      scale_ = greater(scale_, remains_[i] ? row[i] : Lanes{});
    }
  }

  // L D L' of the support's matrix. Adding `scale` within each side changes nothing for weights
  // that sum to one, and makes it definite unless the rows are affinely dependent; a little on the
  // diagonal serves then. Rows outside the support get an inverse pivot of zero, which drops them.
  template <class Shape>
  void factorise(Shape shape) {
    Lanes* factor = factor_.reserve(triangle(shape.size));
    Lanes unscaled[2 * kMostClassRows];
    for (Index i = 0; i < shape.size; ++i) {
      const Lanes* row = &gram_[triangle(i)];
      const Index side_begin = i < shape.split ? 0 : shape.split;
      for (Index j = 0; j <= i; ++j) unscaled[j] = j < side_begin ? row[j] : row[j] + scale_;
      Lanes pivot = unscaled[i] + 1e-11 * scale_;
      // Each step updates the whole rest of the row, so the multiply-adds are independent.
      for (Index k = 0; k < i; ++k) {
        const Lanes entry = unscaled[k];
        Lanes* column = factor + column_at(k, shape.size);
        for (Index j = k + 1; j < i; ++j) unscaled[j] -= entry * column[j];
        column[i] = entry * inverse_pivots_[k];
        pivot -= entry * column[i];
      }
      inverse_pivots_[i] = in_support_[i] ? 1 / pivot : Lanes{};
    }
  }

  // L is kept by columns, below its diagonal: entry (i, k) is at column_at(k) + i.
  static Index column_at(Index k, Index size) { return k * size - triangle(k); }

  // The minimum has  (L D L') w = a 1_first + b 1_second,  with a and b such that each side sums
  // to one.
  template <class Shape>
  void minimise_on_support(Shape shape) {
    Lanes first[2 * kMostClassRows], second[2 * kMostClassRows];
    for (Index i = 0; i < shape.size; ++i) {
      first[i] = splat(i < shape.split ? 1.0 : 0.0);
      second[i] = 1 - first[i];
    }
    Lanes ff{}, fs{}, ss{};
    for (Index k = 0; k < shape.size; ++k) {
      const Lanes* column = &factor_[column_at(k, shape.size)];
      const Lanes f = first[k], s = second[k];
      for (Index i = k + 1; i < shape.size; ++i) {
        first[i] -= f * column[i];
        second[i] -= s * column[i];
      }
      ff += f * f * inverse_pivots_[k];
      fs += f * s * inverse_pivots_[k];
      ss += s * s * inverse_pivots_[k];
    }
    // Up to a common factor, which the division by each side's sum takes out.
    const Lanes a = ss - fs, b = ff - fs;
    Lanes sums[2] = {};
    for (Index k = shape.size - 1; k >= 0; --k) {
      const Lanes* column = &factor_[column_at(k, shape.size)];
      Lanes weight = (a * first[k] + b * second[k]) * inverse_pivots_[k];
      for (Index i = shape.size - 1; i > k; --i) weight -= column[i] * weights[i];
      weights[k] = weight;
      sums[k >= shape.split] += weight;
    }
    const Lanes inverse_sums[2] = {1 / sums[0], 1 / sums[1]};
    for (Index i = 0; i < shape.size; ++i) weights[i] *= inverse_sums[i >= shape.split];
  }

  // Also sets the objective and the gap. Returns whether any lane's support changed.
  template <class Shape>
  bool update_support(Shape shape) {
    Lanes gradient[2 * kMostClassRows];
    Mask feasible = ~Mask{};
    for (Index i = 0; i < shape.size; ++i) {
      const Lanes* row = &gram_[triangle(i)];
      Lanes derivative = row[i] * weights[i];
      for (Index j = 0; j < i; ++j) {
        derivative += row[j] * weights[j];
        gradient[j] += row[j] * weights[i];
      }
      gradient[i] = derivative;
      feasible &= weights[i] >= 0;
    }
    objective = gap = feasible ? Lanes{} : splat<double>(NAN);
    Mask changed{};
    for (const auto& [begin, end] :
         {std::pair{Index(0), shape.split}, std::pair{shape.split, shape.size}}) {
      Lanes mean{}, least = splat(DBL_MAX);
      for (Index i = begin; i < end; ++i) mean += weights[i] * gradient[i];
      for (Index i = begin; i < end; ++i) {
        least = remains_[i] ? lesser(gradient[i], least) : least;
        const Mask joins = feasible & remains_[i] & (gradient[i] < mean - 1e-9 * scale_);
        const Mask next = (in_support_[i] & (weights[i] >= 0)) | joins;
        changed |= next ^ in_support_[i];
        in_support_[i] = next;
      }
      objective += mean;
      gap += 2 * (mean - least);
    }
    return lane_bits(changed);
  }

  Lanes scale_;  // the greatest squared distance from the first row
  double first_entry_;
  Index own_rows_;
  Index rows_[kPairs][kMostClassRows];
  Mask own_remains_[kMostClassRows];
  Mask remains_[2 * kMostClassRows];
  Mask in_support_[2 * kMostClassRows];
  Lanes inverse_pivots_[2 * kMostClassRows];
  Buffer<Lanes> own_block_, gram_, factor_;
};

}  // namespace vcfast::VCFAST_ISA
