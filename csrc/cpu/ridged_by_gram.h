// The steps of ridged.h with products from the Gram matrix, which is cheaper for small classes.
//
// A block of classes lies in the lanes, and meets each later class in turn. Those pairs' part of
// the matrix is computed just before they are solved, so it stays in the cache and is never stored.
#pragma once

#include "cpu/ridged_batch.h"

namespace vcfast::VCFAST_ISA {

template <class T>
class RidgedByGram {
 public:
  using Lanes = Vec<T>;

  // In multiply-adds of vectors.
  static double work(const RidgedBatch<T>& batch, double steps) {
    constexpr double kRowOverhead = 40;
    double total = 0, later_rows = 0, later_squares = 0;
    for (Index c = batch.count - 1; c >= 0; --c) {
      if (c % kLanes<T> == 0) {
        const double rows = double(padded_rows(batch, c / kLanes<T>)),
                     later = double(batch.count - 1 - c);
        const double step = later_squares + 2 * rows * later_rows + later * rows * rows +
                            kRowOverhead * (later_rows + later * rows);
        const Index block_rows =
            batch.starts[std::min(c + kLanes<T>, batch.count - 1)] - batch.starts[c];
        total += double(ceil_div(block_rows, kLanes<T>) * batch.width) * later_rows + steps * step;
      }
      const double size = double(batch.size(c));
      later_rows += size;
      later_squares += size * size;
      total += size * size * double(batch.width) / kLanes<T>;
    }
    return total;
  }

  RidgedByGram(const RidgedBatch<T>& batch, int threads)
      : batch_(batch), threads_(threads_for(threads, 4 * work(batch, 1))), own_starts_(1, 0) {
    for (Index c = 0; c < batch.count; ++c) {
      own_starts_.push_back(own_starts_.back() + batch.size(c) * batch.size(c));
    }
    own_blocks_.reserve(own_starts_.back());
    const int own_threads =
        threads_for(threads, double(own_starts_.back() * batch.width) / kLanes<T>);
    batch.template for_each_class<char>(own_threads,
                                        [&](char, Index c, int) { fill_own_block(c); });
  }

  // `weights` is laid out as Batch::weights, with zeros against a row's own class.
  void solve(double tol, Index max_iter, T* weights, double* distances_sq) const {
    for (Index c = 0; c < batch_.count; ++c) {
      std::fill_n(weights + c * batch_.kept() + batch_.starts[c], batch_.size(c), T(0));
    }
    // With few blocks, several threads share one, and each packs it. With many, a thread takes a
    // run of them, since neighbours write to the same cache lines.
    const Index blocks = ceil_div(batch_.count - 1, kLanes<T>);
    const Index shares = ceil_div(threads_, blocks), run = blocks / (4 * threads_) + 1;
    parallel_for_with<Block>(
        threads_, ceil_div(blocks, run) * shares, [&](Block& block, Index task) {
          const Index last = blocks - 1 - task / shares * run;
          for (Index number = last; number >= 0 && number > last - run; --number) {
            const Index first = number * kLanes<T> + 1, later = batch_.count - first;
            const Index begin = first + later * (task % shares) / shares;
            const Index end = first + later * (task % shares + 1) / shares;
            if (begin == end) continue;
            block.pack(*this, number, T(gap_share(tol)), max_iter);
            block.solve(begin, end, weights, distances_sq);
          }
        });
  }

 private:
  // The last class is no pair's earlier one, so it needs no lane.
  static Index padded_rows(const RidgedBatch<T>& batch, Index block) {
    return batch.size(std::max<Index>(std::min((block + 1) * kLanes<T>, batch.count - 1) - 1, 0));
  }

  const T* own_block(Index c) const { return &own_blocks_[own_starts_[c]]; }

  void fill_own_block(Index c) {
    const Index size = batch_.size(c), width = batch_.width;
    T* out = &own_blocks_[own_starts_[c]];
    for (Index i = 0; i < size; ++i) {
      for (Index j = 0; j <= i; ++j) {
        const T *a = batch_.row(batch_.starts[c] + i), *b = batch_.row(batch_.starts[c] + j);
        Lanes sum{};
        for (Index f = 0; f < width; f += kLanes<T>) {
          sum += load_up_to(a + f, width - f) * load_up_to(b + f, width - f);
        }
        out[i * size + j] = out[j * size + i] = lane_sum(sum);
      }
    }
  }

  // The pairs of one block of classes. Arrays by row have the later class's rows first.
  class Block {
   public:
    void pack(const RidgedByGram& owner, Index number, T share, Index max_iter) {
      const RidgedBatch<T>& batch = owner.batch_;
      owner_ = &owner;
      first_ = number * kLanes<T>;
      rows_ = padded_rows(batch, number);
      share_ = share;
      max_iter_ = max_iter;
      lanes_ = batch.sides_of_block(number);
      const Index classes = std::min<Index>(kLanes<T>, batch.count - 1 - first_);
      Lanes* own_block = own_block_.reserve(rows_ * rows_);
      for (int lane = 0; lane < kLanes<T>; ++lane) {
        const Index c = first_ + std::min<Index>(lane, classes - 1), size = batch.size(c);
        lanes_.rows[lane] = T(size);
        for (Index i = 0; i < rows_; ++i) {
          const T* row = owner.own_block(c) + std::min(i, size - 1) * size;
          for (Index j = 0; j < rows_; ++j)
            own_block[i * rows_ + j][lane] = row[std::min(j, size - 1)];
        }
      }
      // The classes' first rows come first, then their second rows, and so on. Sizes rise, so the
      // classes that have a j-th row fill the last lanes, and one load puts each in its own.
      sources_.clear();
      offsets_.clear();
      for (Index j = 0, lane = 0; j < rows_; ++j) {
        while (batch.size(first_ + lane) <= j) ++lane;
        offsets_.push_back(Index(sources_.size()) - lane);
        for (Index c = first_ + lane; c < first_ + classes; ++c)
          sources_.push_back(batch.row(batch.starts[c] + j));
      }
      panels_ = ceil_div(Index(sources_.size()), kLanes<T>);
      sources_.resize(panels_ * kLanes<T>, sources_.back());
      Lanes* packed = packed_.reserve(panels_ * batch.width + kLanes<T>);
      for (Index panel = 0; panel < panels_; ++panel) {
        // What is read or written past a row's end is never used.
        for (Index f = 0; f < batch.width; f += kLanes<T>) {
          Lanes square[kLanes<T>];
          VCFAST_UNROLL
          for (int lane = 0; lane < kLanes<T>; ++lane)
            square[lane] = load(sources_[panel * kLanes<T> + lane] + f);
          transpose<T>(square);
          VCFAST_UNROLL
          for (int at = 0; at < kLanes<T>; ++at) packed[panel * batch.width + f + at] = square[at];
        }
      }
    }

    // Solves the block against the classes from `begin` up to `end`.
    void solve(Index begin, Index end, T* weights, double* distances_sq) {
      constexpr Index kBandRows = 64;  // small classes share a product of about so many rows
      const RidgedBatch<T>& batch = owner_->batch_;
      const Index* starts = batch.starts.data();
      while (begin < end) {
        Index stop = begin + 1;
        while (stop < end && starts[stop + 1] - starts[begin] <= kBandRows) ++stop;
        const Index top = starts[begin], band_rows = starts[stop] - top, width = batch.width;
        Lanes* across = across_.reserve(band_rows * panels_ + 1);
        across[band_rows * panels_] = Lanes{};  // the last load reaches into this
        multiply_columns(
            batch.row(top), band_rows, width, width, kOne, panels_,
            [&](Index f, Index j) { return packed_[j * width + f]; },
            [&](Index i, Index j, Lanes sum) { across[i * panels_ + j] = sum; });
        for (; begin < stop; ++begin) {
          solve_class(begin, across + (starts[begin] - top) * panels_, weights, distances_sq);
        }
      }
    }

   private:
    // The smallest pairs are the most numerous, and loops of known length are unrolled.
    void solve_class(Index b, const Lanes* across, T* weights, double* distances_sq) {
      const Index size = owner_->batch_.size(b);
      const auto solve = [&](auto later_rows, auto rows) {
        descend(b, across, later_rows, rows, weights, distances_sq);
      };
      if (rows_ == 1 && size == 1) return solve(kOne, kOne);
      if (rows_ == 1 && size == 2) return solve(kTwo, kOne);
      if (rows_ == 2 && size == 2) return solve(kTwo, kTwo);
      if (rows_ == 1 && size == 3) return solve(kThree, kOne);
      if (rows_ == 2 && size == 3) return solve(kThree, kTwo);
      solve(size, rows_);
    }

    template <class Split, class Rows>
    void descend(Index b, const Lanes* across, Split split, Rows rows, T* table,
                 double* distances_sq) {
      const RidgedBatch<T>& batch = owner_->batch_;
      Lanes* const weights = by_row_.reserve(4 * (split + rows));
      Lanes *const products = weights + split + rows, *const gradient = products + split + rows;
      Lanes* const moves = gradient + split + rows;
      const RidgedSide<Lanes> later = batch.side_in_all_lanes(b);
      const Mask<T> is_pair = lane_numbers<T>() < T(std::min<Index>(b - first_, kLanes<T>));
      // A lane without a j-th row gets another's product, which its weight of zero cancels.
      const auto with_lanes = [across, panels = panels_, offsets = offsets_.data()](Index i,
                                                                                    Index j) {
        return load(reinterpret_cast<const T*>(across + i * panels) + offsets[j]);
      };
      const auto for_both_sides = [&](auto body) {
        body(0, later, lanes_, Index(0), split);
        body(1, lanes_, later, Index(split), rows);
      };
      for_both_sides([&](int, const auto& side, const auto&, Index at, auto count) {
        const Lanes equal = 1 / side.rows;
        for (Index i = 0; i < count; ++i) {
          weights[at + i] = T(int(i)) < side.rows ? equal : Lanes{};
          moves[at + i] = gradient[at + i] = Lanes{};
        }
      });

      Lanes value;
      StepLength<Lanes> step;
      for (Index iteration = 0;; ++iteration) {
        const T* later_block = owner_->own_block(b);
        multiply_side(
            split, weights, rows, weights + split, products,
            [&](Index i, Index j) { return later_block[i * split + j]; },
            [&](Index i, Index j) { return with_lanes(i, j); });
        multiply_side(
            rows, weights + split, split, weights, products + split,
            [&](Index i, Index j) { return own_block_[i * rows + j]; },
            [&](Index i, Index j) { return with_lanes(j, i); });
        Lanes means[2] = {}, ridge_terms[2] = {}, moved{}, bent{};
        for_both_sides([&](int s, const auto& side, const auto&, Index at, auto count) {
          for (Index i = at; i < at + count; ++i) {
            const Lanes held = side.ridge * weights[i], found = products[i] + held;
            means[s] += weights[i] * found;
            ridge_terms[s] += weights[i] * held;
            moved += side.curvature * moves[i] * moves[i];
            bent += moves[i] * (found - gradient[i]);
            gradient[i] = found;
          }
        });
        value = means[0] + means[1];
        if (iteration == max_iter_) break;
        step.update(value, moved, bent);
        const Lanes length_sq = value - ridge_terms[0] - ridge_terms[1];
        bool has_moved = false;
        for_both_sides([&](int s, const auto& side, const auto& rival, Index at, auto count) {
          if (count == 1) return;
          const Lanes allowed =
              side.allowed_gap(share_, ridge_terms[s], length_sq, rival.extent_sq);
          has_moved |=
              advance(side, count, {weights + at, gradient + at, products + at, moves + at},
                      means[s], step.length, allowed, is_pair);
        });
        if (!has_moved) break;
      }

      const Index n = batch.kept(), pairs = std::min<Index>(b - first_, kLanes<T>);
      for (Index lane = 0; lane < pairs; ++lane) {
        const Index a = first_ + lane;
        distances_sq[pair_count(b) + a] = value[lane];
        for (Index i = 0; i < split; ++i) table[a * n + batch.starts[b] + i] = weights[i][lane];
        for (Index i = 0; i < std::min<Index>(rows, batch.size(a)); ++i) {
          table[b * n + batch.starts[a] + i] = weights[split + i][lane];
        }
      }
    }

    struct SideArrays {
      Lanes *weights, *gradient, *trials, *moves;
    };

    // Steps one side, and returns whether it was still open in any lane.
    template <class Rows>
    static VCFAST_INLINE bool advance(const RidgedSide<Lanes>& side, Rows rows, SideArrays own,
                                      Lanes mean, Lanes step, Lanes allowed, Mask<T> is_pair) {
      const Lanes inverse_ridge = 1 / side.ridge, length = step / side.curvature;
      Lanes gap{};
      LevelSums<T> at_zero;
      for (Index i = 0; i < rows; ++i) {
        const Mask<T> is_row = T(int(i)) < side.rows;
        const Lanes excess = own.gradient[i] - mean;
        gap += is_row ? gap_term(own.weights[i], excess, side.ridge, inverse_ridge) : Lanes{};
        own.trials[i] = is_row ? own.weights[i] - length * excess : splat(-kLargest<T>);
        own.moves[i] = Lanes{};
        at_zero.add(own.trials[i], Lanes{});
      }
      const Mask<T> is_open = is_pair & (gap > allowed) & (side.rows > 1);
      if (!lane_bits(is_open)) return false;
      const Lanes level = projection_level<T>(at_zero, is_open, [&](Lanes level) {
        LevelSums<T> sums;
        for (Index i = 0; i < rows; ++i) sums.add(own.trials[i], level);
        return sums;
      });
      for (Index i = 0; i < rows; ++i) {
        const Lanes next = is_open ? greater(own.trials[i] - level, Lanes{}) : own.weights[i];
        own.moves[i] = next - own.weights[i];
        own.weights[i] = next;
      }
      return true;
    }

    // Sets `out` to one side's s K (s w).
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

    const RidgedByGram* owner_;
    Index first_;  // the class in the first lane
    Index rows_;   // of the largest class in a lane; the others are padded with rows of no weight
    T share_;
    Index max_iter_;
    RidgedSide<Lanes> lanes_;
    Index panels_;  // vectors that the lanes' rows fill
    std::vector<const T*> sources_;
    std::vector<Index> offsets_;  // by row of a lane: where to load its products from
    Buffer<Lanes> packed_;        // [panel, feature]
    Buffer<Lanes> own_block_;     // [row, row]
    Buffer<Lanes> across_;        // [row of a later class, panel]
    Buffer<Lanes> by_row_;
  };

  const RidgedBatch<T>& batch_;
  int threads_;
  std::vector<Index> own_starts_;
  Buffer<T> own_blocks_;  // each class's own Gram matrix
};

}  // namespace vcfast::VCFAST_ISA
