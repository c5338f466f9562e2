// The steps of ridged.h with products from the rows, in time and memory linear in them.
//
// All pairs step together. A class's weights against a block of rivals are a vector for each row,
// one rival to a lane. One product with the rows gives the gradients, and another the hull points.
#pragma once

#include "cpu/ridged_batch.h"

namespace vcfast::VCFAST_ISA {

template <class T>
class RidgedByRows {
 public:
  using Lanes = Vec<T>;

  // In multiply-adds of vectors.
  static double work(const RidgedBatch<T>& batch, double steps) {
    constexpr double kRowOverhead = 40, kExchangeWork = 12;
    const double of_rows = double(batch.kept()) * (2 * double(batch.width) + kRowOverhead);
    const double of_pairs = kExchangeWork * double(batch.blocks() * kLanes<T> * batch.width);
    return steps * double(batch.blocks()) * (of_rows + of_pairs);
  }

  RidgedByRows(const RidgedBatch<T>& batch, int threads)
      : batch_(batch),
        blocks_(batch.blocks()),
        width_(batch.width),
        // Rows move between the cores' caches at every step, so a thread needs much work.
        threads_(threads_for(threads, work(batch, 1))),
        weights_(blocks_ * batch.kept() + kLaneTileRows),
        points_(batch.count * blocks_ * (width_ + 1)),
        differences_(batch.count * blocks_ * (width_ + 1)),
        states_(batch.count * blocks_) {
    std::fill_n(&weights_[blocks_ * batch.kept()], kLaneTileRows, Lanes{});
    batch.template for_each_class<char>(threads_, [&](char, Index a, int) { start(a); });
  }

  void solve(double tol, Index max_iter, double* distances_sq) {
    for (Index step = 0;; ++step) {
      parallel_for(threads_, blocks_ * blocks_,
                   [&](Index task) { exchange(task / blocks_, task % blocks_); });
      if (step == max_iter) break;
      std::atomic<bool> has_moved{false};
      batch_.template for_each_class<Workspace>(threads_, [&](auto& work, Index a, int threads) {
        for (Index block = 0; block < blocks_; ++block) {
          if (advance(a, block, T(gap_share(tol)), work, threads)) has_moved = true;
        }
      });
      if (!has_moved) break;
    }
    for (Index b = 1; b < batch_.count; ++b) {
      for (Index a = 0; a < b; ++a) {
        const auto ridge_term = &State::ridge_term;
        distances_sq[pair_number(a, b)] = double(of_pair(a, b, &State::length_sq)) +
                                          of_pair(a, b, ridge_term) + of_pair(b, a, ridge_term);
      }
    }
  }

  // Row i of class a gets 2 sum over b of grad_distance_sq_ab w_ib v_ab + 2 grad_scatter (x_i -
  // mean).
  void write_gradient(const RidgedLoss<T>& op, const double* grad_distance_sq,
                      T grad_scatter) const {
    const Index k = batch_.count, vectors = ceil_div(width_, kLanes<T>);
    batch_.template for_each_class<Buffer<Lanes>>(
        threads_, [&](auto& memory, Index a, int threads) {
          Lanes* pulls = memory.reserve(vectors * k);  // [vector of features, rival]
          std::fill_n(pulls, vectors * k, Lanes{});
          for (Index b = 0; b < k; ++b) {
            const T factor = a == b ? 0 : T(2 * grad_distance_sq[pair_number(a, b)]);
            const Lanes* difference = at(differences_, a, b / kLanes<T>);
            for (Index f = 0; f < width_; ++f) {
              pulls[f / kLanes<T> * k + b][f % kLanes<T>] = factor * difference[f][b % kLanes<T>];
            }
          }
          batch_.for_each_piece(a, threads, [&](Index, Index begin, Index end) {
            const Buffer<Lanes> tile(kLaneTileRows * vectors);
            for (Index top = begin; top < end; top += kLaneTileRows) {
              write_tile(op, a, top, std::min(kLaneTileRows, end - top), pulls, grad_scatter,
                         tile.data());
            }
          });
        });
  }

 private:
  // The points' product takes so many rows at a time, which then stay in the first-level cache.
  static constexpr Index kBandRows = 128;

  // Of one class against a block of rivals.
  struct State {
    Lanes ridge_term;  // r |w|^2 of this side
    Lanes moved_sq;    // of this side's last step
    Lanes length_sq;   // |v|^2
    Lanes mean;        // of this side's gradients, by weight
    StepLength<Lanes> step;
    bool is_due;  // whether any of these pairs has changed since this side was last looked at
  };

  struct PieceSums {
    LevelSums<T> level;
    Lanes gap{}, moved_sq{}, weights_sq{};
  };

  struct Workspace {
    Buffer<Lanes> trials, points;
    std::vector<PieceSums> pieces;
  };

  // The spare vector keeps the classes' points out of one set of the cache.
  Lanes* at(const Buffer<Lanes>& table, Index a, Index block) const {
    return &table[(a * blocks_ + block) * (width_ + 1)];
  }
  Lanes* weights_of(Index block) const { return &weights_[block * batch_.kept()]; }
  T of_pair(Index a, Index b, Lanes State::* field) const {
    return (states_[a * blocks_ + b / kLanes<T>].*field)[b % kLanes<T>];
  }

  void start(Index a) {
    const RidgedSide<T>& side = batch_.sides[a];
    for (Index block = 0; block < blocks_; ++block) {
      std::fill_n(weights_of(block) + batch_.starts[a], batch_.size(a), splat(1 / side.rows));
      for (Index f = 0; f < width_; ++f) {
        at(points_, a, block)[f] = splat(batch_.means[a * width_ + f]);
        at(differences_, a, block)[f] = Lanes{};
      }
      states_[a * blocks_ + block] = State{splat(side.ridge / side.rows), Lanes{}, Lanes{}, Lanes{},
                                           StepLength<Lanes>(),           true};
    }
  }

  // Takes the differences of the hull points of two blocks of classes, and from their change the
  // steps' lengths. It writes only what no other call reads.
  void exchange(Index own_block, Index block) {
    const Index first = own_block * kLanes<T>, k = batch_.count;
    const Index classes = std::min<Index>(kLanes<T>, k - first);
    const auto rival = [&](int lane) { return std::min(block * kLanes<T> + lane, k - 1); };
    Lanes length_sq[kLanes<T>] = {}, change_sq[kLanes<T>] = {}, mean[kLanes<T>] = {};
    for (Index f = 0; f < width_; ++f) {
      Lanes rivals[kLanes<T>];
      VCFAST_UNROLL
      for (int lane = 0; lane < kLanes<T>; ++lane)
        rivals[lane] = at(points_, rival(lane), own_block)[f];
      transpose<T>(rivals);
      for (Index c = 0; c < classes; ++c) {
        const Lanes point = at(points_, first + c, block)[f], difference = point - rivals[c];
        Lanes& kept = at(differences_, first + c, block)[f];
        length_sq[c] += difference * difference;
        change_sq[c] += (difference - kept) * (difference - kept);
        mean[c] += point * difference;
        kept = difference;
      }
    }
    const RidgedSide<Lanes> other = batch_.sides_of_block(block);
    for (Index c = 0; c < classes; ++c) {
      State& state = states_[(first + c) * blocks_ + block];
      const RidgedSide<T>& own = batch_.sides[first + c];
      Lanes other_sq{}, other_ridge_term{};
      for (int lane = 0; lane < kLanes<T>; ++lane) {
        other_sq[lane] = of_pair(rival(lane), first + c, &State::moved_sq);
        other_ridge_term[lane] = of_pair(rival(lane), first + c, &State::ridge_term);
      }
      const Lanes moved = own.curvature * state.moved_sq + other.curvature * other_sq;
      const Lanes bent = change_sq[c] + own.ridge * state.moved_sq + other.ridge * other_sq;
      state.step.update(length_sq[c] + (state.ridge_term + other_ridge_term), moved,
                        moved > 0 ? bent : Lanes{});
      state.length_sq = length_sq[c];
      state.mean = mean[c] + state.ridge_term;
      state.is_due |= lane_bits(moved > 0) != 0;
    }
  }

  // Steps one class against a block of rivals, and returns whether any weight has moved.
  bool advance(Index a, Index block, T share, Workspace& work, int threads) {
    State& state = states_[a * blocks_ + block];
    state.moved_sq = Lanes{};
    if (!std::exchange(state.is_due, false) || batch_.size(a) == 1) return false;
    const RidgedSide<Lanes> side = batch_.side_in_all_lanes(a);
    const Index first = batch_.starts[a];
    Lanes *weights = weights_of(block), *trials = work.trials.reserve(batch_.size(a));
    const auto sum_over_pieces = [&](auto body) {
      work.pieces.resize(batch_.pieces(a));
      batch_.for_each_piece(a, threads, [&](Index piece, Index begin, Index end) {
        PieceSums sums;
        body(sums, piece, begin, end);
        work.pieces[piece] = sums;
      });
      PieceSums total;
      for (const PieceSums& sums : work.pieces) {
        total.level += sums.level;
        total.gap += sums.gap;
        total.moved_sq += sums.moved_sq;
        total.weights_sq += sums.weights_sq;
      }
      return total;
    };

    const Lanes step = state.step.length / side.curvature, mean = state.mean,
                inverse_ridge = 1 / side.ridge;
    const PieceSums tried = sum_over_pieces([&](PieceSums& sums, Index, Index begin, Index end) {
      multiply_lanes<8>(
          batch_.row(begin), end - begin, width_, width_, kOne, at(differences_, a, block),
          [&](Index i, Lanes product) {
            const Lanes weight = weights[begin + i], excess = product + side.ridge * weight - mean;
            const Lanes trial = weight - step * excess;
            sums.gap += gap_term(weight, excess, side.ridge, inverse_ridge);
            sums.level.add(trial, Lanes{});
            trials[begin + i - first] = trial;
          },
          [rows = batch_.row(begin), width = width_](Index top, Index j) {
            prefetch(rows, (top + 32) * width + 8 * j);
          });
    });
    const Lanes rivals = lane_numbers<T>() + T(block * kLanes<T>),
                rival_extent_sq = batch_.sides_of_block(block).extent_sq;
    const Mask<T> is_open =
        (tried.gap > side.allowed_gap(share, state.ridge_term, state.length_sq, rival_extent_sq)) &
        (rivals < T(batch_.count)) & (rivals != T(a));
    if (!lane_bits(is_open)) return false;

    const Lanes level = projection_level<T>(tried.level, is_open, [&](Lanes level) {
      const auto add_rows = [&](PieceSums& sums, Index, Index begin, Index end) {
        for (Index i = begin; i < end; ++i) sums.level.add(trials[i - first], level);
      };
      return sum_over_pieces(add_rows).level;
    });
    Lanes* by_piece = work.points.reserve(batch_.pieces(a) * width_);
    const PieceSums moved =
        sum_over_pieces([&](PieceSums& sums, Index piece, Index begin, Index end) {
          Lanes* points = by_piece + piece * width_;
          std::fill_n(points, width_, Lanes{});
          for (Index top = begin; top < end; top += kBandRows) {
            const Index bottom = std::min(top + kBandRows, end);
            for (Index i = top; i < bottom; ++i) {
              const Lanes next = is_open ? greater(trials[i - first] - level, Lanes{}) : weights[i];
              sums.moved_sq += (next - weights[i]) * (next - weights[i]);
              sums.weights_sq += next * next;
              weights[i] = next;
            }
            multiply_lanes(
                batch_.row(top), width_, kOne, bottom - top, width_, weights + top,
                [&](Index f, Lanes sum) { points[f] += sum; },
                [next = batch_.row(bottom), width = width_](Index f, Index i) {
                  prefetch(next, f * kBandRows + i * kLaneTileRows);
                });
          }
        });
    Lanes* points = at(points_, a, block);
    for (Index piece = 1; piece < batch_.pieces(a); ++piece) {
      for (Index f = 0; f < width_; ++f) by_piece[f] += by_piece[piece * width_ + f];
    }
    for (Index f = 0; f < width_; ++f) points[f] = is_open ? by_piece[f] : points[f];
    state.moved_sq = moved.moved_sq;
    state.ridge_term = is_open ? side.ridge * moved.weights_sq : state.ridge_term;
    return lane_bits(moved.moved_sq > 0);
  }

  void write_tile(const RidgedLoss<T>& op, Index a, Index top, Index rows, const Lanes* pulls,
                  T grad_scatter, Lanes* tile) const {
    const Index k = batch_.count, vectors = ceil_div(width_, kLanes<T>);
    for (Index i = top; i < top + rows; ++i) {  // the rows to write lie anywhere
      for (Index f = 0; f < width_; f += 64 / sizeof(T)) {
        prefetch(op.grad_x, batch_.order[std::min(i + rows, batch_.kept() - 1)] * width_ + f);
        prefetch(batch_.row(i), rows * width_ + f);
      }
    }
    for (Index v = 0; v < vectors; ++v) {
      const Index f = v * kLanes<T>;
      const Lanes mean = load_up_to(&batch_.means[a * width_ + f], width_ - f);
      for (Index i = 0; i < rows; ++i) {
        tile[i * vectors + v] =
            2 * grad_scatter * (load_up_to(batch_.row(top + i) + f, width_ - f) - mean);
      }
      for (Index b = 0; b < k; b += kLanes<T>) {
        const T* weights = reinterpret_cast<const T*>(weights_of(b / kLanes<T>) + top);
        multiply_lanes(weights, rows, kWholeVector<T>, std::min<Index>(kLanes<T>, k - b), kOne,
                       pulls + v * k + b,
                       [&](Index i, Lanes sum) { tile[i * vectors + v] += sum; });
      }
    }
    for (Index i = top; i < top + rows; ++i) {
      batch_.write_gradient(op, i, tile + (i - top) * vectors);
    }
  }

  const RidgedBatch<T>& batch_;
  Index blocks_, width_;
  int threads_;
  Buffer<Lanes> weights_;               // [block, row]
  Buffer<Lanes> points_, differences_;  // [class, block, feature]: its hull point, and v
  Buffer<State> states_;                // [class, block]
};

}  // namespace vcfast::VCFAST_ISA
