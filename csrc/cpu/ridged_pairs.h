// Hulls under a strong ridge, one pair to a vector lane, by projected gradient steps.
//
// The ridge bounds the condition number whatever the classes' sizes, so a few products with the
// matrix do the work of a factor, in the matrix's own precision. The step lengths are Barzilai and
// Borwein's. They promise no descent, so the caller gives the failures to the usual solver.
#pragma once

#include <algorithm>

#include "common/program.h"
#include "cpu/memory.h"
#include "cpu/simd.h"

namespace vcfast::VCFAST_ISA {

// Its interface is that of SmallPairs.
template <class T>
class RidgedPairs {
 public:
  using Lanes = Vec<T>;
  static constexpr int kPairs = kLanes<T>;
  // The lanes' matrices then stay in the second-level cache.
  static constexpr Index kMostClassRows = 80;
  // One slow pair holds up all lanes, so it then goes to the usual solver.
  static constexpr Index kMostRounds = 48;

  Lanes weights[2 * kMostClassRows];
  Lanes objective, gap;
  Index rounds;

  // Whether the problems are well conditioned and fill half of the lanes, and round-off is far
  // below the tolerance. A batch that reports its gaps needs them in float64.
  static bool suits(const Batch<T>& batch, double tol) {
    constexpr double kMostCondition = 64;  // the rounds grow with its root
    if (batch.status || batch.candidates != 1 || tol < 200 * kEpsilon<T>) return false;
    if (2 * *batch.classes.count <= kPairs) return false;
    const Problem<T> any = batch.problem(0, {0, 1});
    const Index* starts = batch.classes.starts;
    double scale = 0, least_ridge = DBL_MAX;
    for (Index c = 0; c < *batch.classes.count; ++c) {
      for (Index i = starts[c]; i < starts[c + 1]; ++i) {
        if (any.ridge[i] != any.ridge[starts[c]]) return false;
        const double size = std::abs(any.matrix[i]) + std::abs(any.matrix[i * (any.stride + 1)]);
        scale = std::max(scale, size);
      }
      least_ridge = std::min(least_ridge, any.ridge[starts[c]] / double(starts[c + 1] - starts[c]));
    }
    return scale < kMostCondition * least_ridge;
  }

  void set_lanes(const Problem<T>& any, const Side (&sides)[kPairs]) {
    own_.rows = 0;
    for (const Side& side : sides) own_.rows = std::max(own_.rows, side.size);
    Lanes* block = own_block_.reserve(own_.rows * own_.rows);
    for (int lane = 0; lane < kPairs; ++lane) {
      const Side& side = sides[lane];
      own_.sizes[lane] = T(side.size);
      own_.ridges[lane] = T(any.ridge[side.begin]);
      own_.curvatures[lane] = curvature_of(any, side);
      for (Index i = 0; i < own_.rows; ++i) {
        const T* row = any.matrix + (side.begin + std::min(i, side.size - 1)) * any.stride;
        own_rows_[i][lane] = row;
        for (Index j = 0; j < own_.rows; ++j) {
          block[i * own_.rows + j][lane] = row[side.begin + std::min(j, side.size - 1)];
        }
      }
    }
  }

  void solve(const Problem<T>& any, Side shared, double tol) {
    shared_ = {shared.size, splat(T(shared.size)), splat(T(any.ridge[shared.begin])),
               splat(curvature_of(any, shared))};
    // The smallest pairs are the most numerous, and loops of known length are unrolled.
    if (shared.size == 1 && own_.rows == 2) return descend(any, shared.begin, tol, kOne, kTwo);
    if (shared.size == 1) return descend(any, shared.begin, tol, kOne, own_.rows);
    if (own_.rows == 2) return descend(any, shared.begin, tol, kTwo, kTwo);
    descend(any, shared.begin, tol, shared.size, own_.rows);
  }

  // The ridge keeps hulls far from touching.
  bool is_solved(int lane, double tol) const { return gap[lane] <= tol * objective[lane]; }

 private:
  using Mask = decltype(Lanes{} < Lanes{});
  static constexpr std::integral_constant<Index, 1> kOne{};
  static constexpr std::integral_constant<Index, 2> kTwo{};

  // One side of each lane's pair. It is padded to `rows`, with rows that never get weight.
  struct Part {
    Index rows;
    Lanes sizes, ridges, curvatures;

    Mask has(Index row) const { return T(int(row)) < sizes; }
  };

  // The curvature along a move of weight between two of its rows, which scales that side's steps.
  static T curvature_of(const Problem<T>& any, const Side& side) {
    const Index a = side.begin, b = a + side.size - 1, stride = any.stride;
    const T* matrix = any.matrix;
    return T(any.ridge[a]) + (matrix[a * stride + a] + matrix[b * stride + b]) / 2 -
           matrix[a * stride + b];
  }

  template <class Split, class Rows>
  void descend(const Problem<T>& any, Index begin, double tol, Split split, Rows rows) {
    Lanes* across = across_.reserve(rows * split);
    for (Index i = 0; i < rows; ++i) {
      for (Index j = 0; j < split; ++j) {
        Lanes entries{};
        VCFAST_UNROLL
        for (int lane = 0; lane < kPairs; ++lane) entries[lane] = own_rows_[i][lane][begin + j];
        across[i * split + j] = entries;
      }
    }
    const auto for_both_sides = [&](auto body) {
      body(shared_, Index(0), split);
      body(own_, Index(split), rows);
    };
    for_both_sides([&](const Part& part, Index at, auto count) {
      const Lanes equal = 1 / part.sizes;
      for (Index i = 0; i < count; ++i) {
        weights[at + i] = part.has(i) ? equal : Lanes{};
        moves_[at + i] = gradient_[at + i] = Lanes{};
      }
    });

    Lanes length = splat(T(1));
    for (rounds = 1;; ++rounds) {
      multiply(any.matrix + begin * (any.stride + 1), any.stride, split, rows);
      Lanes value{}, duality_gap{}, moved{}, bent{};
      for_both_sides([&](const Part& part, Index at, auto count) {
        Lanes mean{}, least = splat(kLargest<T>), moved_sq{};
        for (Index i = 0; i < count; ++i) {
          const Lanes gradient = products_[at + i] + part.ridges * weights[at + i];
          mean += weights[at + i] * gradient;
          least = part.has(i) ? lesser(gradient, least) : least;
          moved_sq += moves_[at + i] * moves_[at + i];
          bent += moves_[at + i] * (gradient - gradient_[at + i]);
          gradient_[at + i] = gradient;
        }
        value += mean;
        duality_gap += 2 * (mean - least);
        moved += part.curvatures * moved_sq;
      });
      objective = value;
      gap = duality_gap;
      const Mask is_open = duality_gap > T(0.99 * tol) * value;
      if (!lane_bits(is_open) || rounds == kMostRounds) return;
      length = bent > 0 ? moved / bent : length;
      for_both_sides([&](const Part& part, Index at, auto count) {
        if (count > 1) step(part, at, count, length / part.curvatures, is_open);
      });
    }
  }

  // Sets products_ to s K (s w).
  template <class Split, class Rows>
  VCFAST_INLINE void multiply(const T* shared_block, Index stride, Split split, Rows rows) {
    const Lanes *own_block = own_block_.data(), *across = across_.data();
    multiply_side(
        split, weights, rows, weights + split, products_,
        [&](Index i, Index j) { return shared_block[i * stride + j]; },
        [&](Index i, Index j) { return across[j * split + i]; });
    multiply_side(
        rows, weights + split, split, weights, products_ + split,
        [&](Index i, Index j) { return own_block[i * rows + j]; },
        [&](Index i, Index j) { return across[i * split + j]; });
  }

  template <class Rows, class Rivals, class Within, class Across>
  static VCFAST_INLINE void multiply_side(Rows rows, const Lanes* own, Rivals rivals,
                                          const Lanes* other, Lanes* out, Within within,
                                          Across across) {
    const auto multiply_rows = [&](Index top, auto count) {
      constexpr Index kCount = decltype(count)::value;
      Lanes sums[kCount] = {};
      for (Index j = 0; j < rows; ++j) {
        VCFAST_UNROLL
        for (Index r = 0; r < kCount; ++r) sums[r] += within(top + r, j) * own[j];
      }
      for (Index j = 0; j < rivals; ++j) {
        VCFAST_UNROLL
        for (Index r = 0; r < kCount; ++r) sums[r] -= across(top + r, j) * other[j];
      }
      VCFAST_UNROLL
      for (Index r = 0; r < kCount; ++r) out[top + r] = sums[r];
    };
    constexpr std::integral_constant<Index, 4> kAtOnce{};  // which hides the latency
    Index top = 0;
    for (; top + kAtOnce <= rows; top += kAtOnce) multiply_rows(top, kAtOnce);
    for (; top < rows; ++top) multiply_rows(top, kOne);
  }

  // Steps against the gradient, and projects onto the simplex. That lowers all weights by one
  // level, which Michelot's method raises until those that stay positive sum to 1.
  template <class Rows>
  VCFAST_INLINE void step(const Part& part, Index at, Rows rows, Lanes length, Mask is_open) {
    Lanes *const stepped = products_ + at, sum{}, least = splat(kLargest<T>);
    for (Index i = 0; i < rows; ++i) {
      const Lanes found = weights[at + i] - length * (gradient_[at + i] - gradient_[at]);
      stepped[i] = part.has(i) ? found : splat(-kLargest<T>);
      sum += part.has(i) ? found : Lanes{};
      least = part.has(i) ? lesser(found, least) : least;
    }
    Lanes level = (sum - 1) / part.sizes;
    for (Index pass = 1; pass < rows && lane_bits(least < level); ++pass) {
      Lanes count{};
      sum = Lanes{};
      least = splat(kLargest<T>);
      for (Index i = 0; i < rows; ++i) {
        const Mask stays = stepped[i] >= level;
        sum += stays ? stepped[i] : Lanes{};
        count += stays ? splat(T(1)) : Lanes{};
        least = stays ? lesser(stepped[i], least) : least;
      }
      level = (sum - 1) / count;
    }
    for (Index i = 0; i < rows; ++i) {
      const Lanes next = is_open ? greater(stepped[i] - level, Lanes{}) : weights[at + i];
      moves_[at + i] = next - weights[at + i];
      weights[at + i] = next;
    }
  }

  Part shared_, own_;
  const T* own_rows_[kMostClassRows][kPairs];
  Lanes products_[2 * kMostClassRows], gradient_[2 * kMostClassRows], moves_[2 * kMostClassRows];
  Buffer<Lanes> own_block_, across_;
};

}  // namespace vcfast::VCFAST_ISA
