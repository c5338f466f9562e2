// Spans and linear systems on the support (common/span.h), with L kept as panels.
#include "common/span.h"

#include <mutex>

#include "cpu/backend.h"
#include "cpu/iterate.h"
#include "cpu/memory.h"
#include "cpu/tile.h"

namespace vcfast::VCFAST_ISA {
namespace {

// From here on a factor has enough panels to share between threads. That evens out their loads, and
// one factor takes less memory than one for each.
constexpr Index kSharedFactorRows = 1024;
// With fewer problems than this for each thread, some threads would idle, so smaller factors are
// shared too.
constexpr Index kProblemsPerThread = 4;
// A smaller factor has too few panels to share, even then.
constexpr Index kLeastSharedRows = 256;

template <class T>
class SpanSolver {
 public:
  // Returns how many rows have weight.
  Index list_support(const Span<T>& op, const Problem<T>& problem) {
    rows_.clear();
    weights_at_.clear();
    // The wanted rows come last, where their columns of the inverse are short.
    for (const bool is_wanted : {false, true}) {
      first_wanted_ = Index(rows_.size());
      for (const Side& side : {problem.first, problem.second}) {
        for (Index i = 0; i < side.size; ++i) {
          if (!(op.batch.weights[side.weights_at + i] > 0)) continue;
          if ((!op.wanted || op.wanted[side.begin + i]) != is_wanted) continue;
          rows_.push_back(side.begin + i);
          weights_at_.push_back(side.weights_at + i);
        }
      }
    }
    Index origin = Index(rows_.size()) - 1;
    for (Index at = 0; at < Index(rows_.size()); ++at) {
      if (problem.ridge[rows_[at]] < problem.ridge[rows_[origin]]) origin = at;
    }
    if (origin < 0) return 0;
    std::rotate(rows_.begin() + origin, rows_.begin() + origin + 1, rows_.end());
    std::rotate(weights_at_.begin() + origin, weights_at_.begin() + origin + 1, weights_at_.end());
    first_wanted_ -= origin < first_wanted_;
    return Index(rows_.size());
  }

  // For the rows that were last listed, as is the next.
  void solve(const Span<T>& op, const Problem<T>& problem, int threads) {
    factor(problem, threads);
    const Index size = Index(rows_.size()) - 1;
    // The row of ones takes a spare lane, or a panel of its own. That is the longest task.
    const Index skipped = first_wanted_ / kWidth, tasks = size / kWidth + 1 - skipped;
    parallel_for_with<Buffer<T>>(threads, tasks, [&](Buffer<T>& sides, Index task) {
      const Index first = (skipped + (task + tasks - 1) % tasks) * kWidth;
      invert(op, first, sides.reserve(ceil_div(size, kWidth) * kBlock));
    });
  }

  void solve(const SolveOnSupport<T>& op, const Problem<T>& problem, int threads) {
    factor(problem, threads);
    const Index size = Index(rows_.size()) - 1;
    const auto is_first = [&](Index i) {
      return double(rows_[i] < problem.first.begin + problem.first.size);
    };
    const auto lower = [&](Index i, Index k) { return panel(i / kWidth)[k * kWidth + i % kWidth]; };
    double* right = vectors_.reserve(2 * size);
    double* signs = right + size;
    double overlap = 0, signs_sq = 0;
    for (Index i = 0; i < size; ++i) {
      double own = op.right[weights_at_[i]] - op.right[weights_at_[size]];
      double sign = is_first(i) - is_first(size);
      for (Index k = 0; k < i; ++k) {
        own -= lower(i, k) * right[k];
        sign -= lower(i, k) * signs[k];
      }
      right[i] = own * inverse_diagonal_[i];
      signs[i] = sign * inverse_diagonal_[i];
      overlap += right[i] * signs[i];
      signs_sq += signs[i] * signs[i];
    }
    for (Index i = 0; signs_sq > 0 && i < size; ++i) right[i] -= overlap / signs_sq * signs[i];
    double total = 0, greatest_inverse = 0, extent_sq = 0;
    const T* origin_row = problem.matrix + rows_[size] * problem.stride;
    for (Index i = size - 1; i >= 0; --i) {
      const double found = right[i] * inverse_diagonal_[i];
      for (Index k = 0; k < i; ++k) right[k] -= lower(i, k) * found;
      total += op.out[weights_at_[i]] = found;
      greatest_inverse = std::max<double>(greatest_inverse, inverse_diagonal_[i]);
      extent_sq =
          std::max<double>(extent_sq, problem.matrix[rows_[i] * (problem.stride + 1)] +
                                          origin_row[rows_[size]] - 2 * origin_row[rows_[i]]);
    }
    op.out[weights_at_[size]] = -total;
    op.pivot_shares[problem.result_at] = pivot_share(greatest_inverse, extent_sq);
  }

 private:
  void factor(const Problem<T>& problem, int threads) {
    const Index size = Index(rows_.size()) - 1;
    const Index panels = ceil_div(size, kWidth);
    factor_.reserve(kBlock * panels * (panels + 1) / 2);
    inverse_diagonal_.reserve(panels * kWidth);
    // A panel needs its predecessor only for its last block, so threads seldom wait.
    std::atomic<Index> finished{0};
    parallel_for(threads, panels, [&](Index p) {
      fill_differences(problem, p);
      for (Index block = 0; block < p; ++block) {
        while (finished <= block) std::this_thread::yield();
        substitute(panel(p), 0, block);
      }
      factor_diagonal_block(p);
      finished = p + 1;
    });
  }

  // L is kept as panels (tile.h), each as far as the diagonal. A block is a square part of one.
  static constexpr int kWidth = kPanelRows<T>;
  static constexpr Index kBlock = kWidth * kWidth;
  // Columns of two panels that stay in the first-level cache while all of a block's tiles use them.
  static constexpr Index kCachedColumns = 8192 / (kWidth * sizeof(T));

  T* panel(Index p) const { return factor_.data() + kBlock * p * (p + 1) / 2; }

  // Finds the spans of a panel's width of rows.
  void invert(const Span<T>& op, Index first, T* sides) const {
    const Index size = Index(rows_.size()) - 1;
    const Index panels = ceil_div(size, kWidth);
    const bool with_ones = first + kWidth > size;
    const Index begin = with_ones ? 0 : first / kWidth;
    std::fill(sides + begin * kBlock, sides + panels * kBlock, T(0));
    for (Index i = first; i < std::min(first + kWidth, size); ++i) {
      sides[i * kWidth + i - first] = 1;
    }
    for (Index i = 0; with_ones && i < size; ++i) sides[i * kWidth + size - first] = 1;
    for (Index block = begin; block < panels; ++block) substitute(sides, begin, block);

    T lengths_sq[kWidth] = {};
    for (Index i = begin * kWidth; i < size; ++i) {
      for (int lane = 0; lane < kWidth; ++lane) {
        lengths_sq[lane] += sides[i * kWidth + lane] * sides[i * kWidth + lane];
      }
    }
    for (Index i = first; i < std::min(first + kWidth, size + 1); ++i) {
      op.out[weights_at_[i]] = 1 / double(lengths_sq[i - first]);
    }
  }

  // Lanes past the last difference get rows of the identity.
  void fill_differences(const Problem<T>& problem, Index p) {
    const Index size = Index(rows_.size()) - 1;
    const Index origin = rows_.back();
    const T* origin_row = problem.matrix + origin * problem.stride;
    const T origin_sq = origin_row[origin] + T(problem.ridge[origin]);
    const Index first = p * kWidth, end = std::min(first + kWidth, size);
    T* out = panel(p);
    std::fill(out + end * kWidth, out + (p + 1) * kBlock, T(0));
    for (Index top = first; top < first + kWidth; top += kLanes<T>) {
      const T* rows[kLanes<T>];
      Vec<T> shifts{};
      for (int lane = 0; lane < kLanes<T>; ++lane) {
        const Index row = rows_[std::min(top + lane, size)];
        rows[lane] = problem.matrix + row * problem.stride;
        shifts[lane] = origin_sq - origin_row[row];
      }
      const auto is_used = lane_numbers<T>() < T(int(end - top));
      // Support vectors lie close together, so a transposed square serves several.
      Vec<T> square[kLanes<T>];
      for (Index j = 0, left = -kLanes<T>; j < end; ++j) {
        const Index column = rows_[j];
        if (column < left || column >= left + kLanes<T>) {
          left = column;
          VCFAST_UNROLL
          for (int r = 0; r < kLanes<T>; ++r) {
            square[r] = load_up_to(rows[r] + left, problem.stride - left);
          }
          transpose<T>(square);
        }
        const Vec<T> entries = square[column - left] + (shifts - origin_row[column]);
        store(out + j * kWidth + top - first, is_used ? entries : Vec<T>{});
      }
    }
    for (Index i = first; i < first + kWidth; ++i) {
      T& diagonal = out[i * kWidth + i - first];
      diagonal = i < end ? diagonal + T(problem.ridge[rows_[i]]) : 1;
    }
  }

  // Takes from a tile of a block of the right sides what the columns [left, right) explain.
  VCFAST_INLINE void subtract_columns(T* sides, Index block, int top, Index left,
                                      Index right) const {
    const T* factor = panel(block);
    Vec<T> sums[kTileRows][kPanelVectors] = {};
    for (Index k = left; k < right; ++k) {
      VCFAST_UNROLL
      for (int r = 0; r < kTileRows; ++r) {
        const Vec<T> entry = splat(factor[k * kWidth + top + r]);
        VCFAST_UNROLL
        for (int v = 0; v < kPanelVectors; ++v) {
          sums[r][v] += entry * load(sides + k * kWidth + v * kLanes<T>);
        }
      }
    }
    VCFAST_UNROLL
    for (int r = 0; r < kTileRows; ++r) {
      VCFAST_UNROLL
      for (int v = 0; v < kPanelVectors; ++v) {
        T* at = sides + block * kBlock + (top + r) * kWidth + v * kLanes<T>;
        store(at, load(at) - sums[r][v]);
      }
    }
  }

  // Solves a block of the right sides, which are zero before block `begin`. inverse_of(j) is asked
  // for 1 over the block's diagonal entry j once all earlier columns are taken out of column j.
  template <class InverseOf>
  void substitute(T* sides, Index begin, Index block, const InverseOf& inverse_of) const {
    const Index first = block * kWidth;
    for (Index left = begin * kWidth; left < first; left += kCachedColumns) {
      for (int top = 0; top < kWidth; top += kTileRows) {
        subtract_columns(sides, block, top, left, std::min(left + kCachedColumns, first));
      }
    }
    const T* diagonal_block = panel(block) + block * kBlock;
    T* target = sides + block * kBlock;
    for (int top = 0; top < kWidth; top += kTileRows) {
      subtract_columns(sides, block, top, first, first + top);
      VCFAST_UNROLL
      for (int r = 0; r < kTileRows; ++r) {
        T* column = target + (top + r) * kWidth;
        const T inverse = inverse_of(top + r);
        Vec<T> solved[kPanelVectors];
        for (int v = 0; v < kPanelVectors; ++v) {
          store(column + v * kLanes<T>, solved[v] = load(column + v * kLanes<T>) * inverse);
        }
        VCFAST_UNROLL
        for (int later = r + 1; later < kTileRows; ++later) {
          const T entry = diagonal_block[(top + r) * kWidth + top + later];
          for (int v = 0; v < kPanelVectors; ++v) {
            T* at = target + (top + later) * kWidth + v * kLanes<T>;
            store(at, load(at) - entry * solved[v]);
          }
        }
      }
    }
  }

  void substitute(T* sides, Index begin, Index block) const {
    substitute(sides, begin, block, [&](int j) { return inverse_diagonal_[block * kWidth + j]; });
  }

  void factor_diagonal_block(Index p) {
    const T* block = panel(p) + p * kBlock;
    T diagonal[kWidth];
    for (int j = 0; j < kWidth; ++j) diagonal[j] = block[j * kWidth + j];
    substitute(panel(p), 0, p, [&](int j) {
      return inverse_diagonal_[p * kWidth + j] = inverse_pivot(diagonal[j], block[j * kWidth + j]);
    });
  }

  std::vector<Index> rows_;        // of the matrix
  std::vector<Index> weights_at_;  // those rows' indices in the tables
  Index first_wanted_ = 0;
  Buffer<T> factor_, inverse_diagonal_;
  Buffer<double> vectors_;
};

template <class T, template <class> class Operation>
void solve_all(const Context& context, const Operation<T>& op) {
  std::vector<Problem<T>> large;
  std::mutex large_lock;
  const Index problems = op.batch.candidates * op.batch.problem_count();
  const Index least_shared =
      problems < kProblemsPerThread * context.threads ? kLeastSharedRows : kSharedFactorRows;
  for_each_problem<SpanSolver<T>>(
      context, op.batch, [&](SpanSolver<T>& solver, const Problem<T>& problem, int threads) {
        const Index support = solver.list_support(op, problem);
        if (support < 2 || support > op.most_support) return;
        if (support < least_shared) return solver.solve(op, problem, threads);
        const std::lock_guard<std::mutex> locked(large_lock);
        large.push_back(problem);
      });
  SpanSolver<T> solver;
  for (const Problem<T>& problem : large) {
    solver.list_support(op, problem);
    solver.solve(op, problem, context.threads);
  }
}

}  // namespace

template <class T>
void run(const Context& context, const Span<T>& op) {
  solve_all(context, op);
}

template <class T>
void run(const Context& context, const SolveOnSupport<T>& op) {
  solve_all(context, op);
}

VCFAST_INSTANTIATE(Span);
VCFAST_INSTANTIATE(SolveOnSupport);

}  // namespace vcfast::VCFAST_ISA
