// Spans by a Cholesky factor. The floor is m^3 / 3 multiply-adds for m support rows.
//
// Measure the support rows from the last of them, and let G = L L' be the Gram matrix of those
// differences. Then 1 / span^2 is (G^-1)_pp = |L^-1 e_p|^2 for the others, and |L^-1 1|^2 for the
// last. A row of L is also L^-1 times a row of G, so forward substitution is the only kernel.
#include "span.h"

#include "cpu/iterate.h"
#include "cpu/memory.h"
#include "cpu/tile.h"

namespace vcfast::VCFAST_ISA {
namespace {

template <class T>
class SpanSolver {
 public:
  void solve(const Span<T>& op, const Problem<T>& problem) {
    rows_.clear();
    places_.clear();
    for (const Side& side : {problem.first, problem.second}) {
      for (Index i = 0; i < side.size; ++i) {
        if (!(op.batch.weights[side.weights_at + i] > 0)) continue;
        rows_.push_back(side.begin + i);
        places_.push_back(side.weights_at + i);
      }
    }
    if (rows_.size() < 2) return;
    const Index size = Index(rows_.size()) - 1;
    const Index panels = ceil_div(size, kWidth);
    factor_.reserve(kBlock * panels * (panels + 1) / 2);
    inverse_diagonal_.reserve(panels * kWidth);
    for (Index p = 0; p < panels; ++p) {
      fill_differences(problem, p);
      for (Index block = 0; block < p; ++block) substitute(panel(p), 0, block);
      factor_diagonal_block(p);
    }

    // The row of ones takes a spare lane, or a panel of its own.
    T* sides = right_sides_.reserve(panels * kBlock);
    for (Index first = 0; first <= size; first += kWidth) {
      const bool with_ones = first + kWidth > size;
      const Index begin = with_ones ? 0 : first / kWidth;
      std::fill(sides + begin * kBlock, sides + panels * kBlock, T(0));
      for (Index i = first; i < std::min(first + kWidth, size); ++i)
        sides[i * kWidth + i - first] = 1;
      for (Index i = 0; with_ones && i < size; ++i) sides[i * kWidth + size - first] = 1;
      for (Index block = begin; block < panels; ++block) substitute(sides, begin, block);

      T lengths_sq[kWidth] = {};
      for (Index i = begin * kWidth; i < size; ++i) {
        for (int lane = 0; lane < kWidth; ++lane) {
          lengths_sq[lane] += sides[i * kWidth + lane] * sides[i * kWidth + lane];
        }
      }
      for (Index i = first; i < std::min(first + kWidth, size + 1); ++i) {
        op.out[places_[i]] = 1 / double(lengths_sq[i - first]);
      }
    }
  }

 private:
  // L is kept as panels (tile.h), each as far as the diagonal. A block is a square part of one.
  static constexpr int kWidth = kPanelRows<T>;
  static constexpr Index kBlock = kWidth * kWidth;
  // Columns of two panels that stay in the first-level cache while all of a block's tiles use them.
  static constexpr Index kCachedColumns = 8192 / (kWidth * sizeof(T));

  T* panel(Index p) const { return factor_.data() + kBlock * p * (p + 1) / 2; }

  // Lanes past the last difference get rows of the identity.
  void fill_differences(const Problem<T>& problem, Index p) {
    const Index size = Index(rows_.size()) - 1;
    const Index origin = rows_.back();
    const T* origin_row = problem.matrix + origin * problem.stride;
    const T origin_sq = origin_row[origin] + T(problem.ridge[origin]);
    const Index first = p * kWidth, end = std::min(first + kWidth, size);
    T* out = panel(p);
    if (end < first + kWidth) std::fill_n(out, (p + 1) * kBlock, T(0));
    for (Index i = first; i < end; ++i) {
      const T* row = problem.matrix + rows_[i] * problem.stride;
      for (Index j = 0; j < end; ++j) out[j * kWidth + i - first] = row[rows_[j]];
    }
    T shifts[kWidth] = {}, used[kWidth] = {};
    for (Index i = first; i < end; ++i) {
      shifts[i - first] = origin_sq - origin_row[rows_[i]];
      used[i - first] = 1;
    }
    for (Index j = 0; j < end; ++j) {
      const T to_origin = origin_row[rows_[j]];
      for (int lane = 0; lane < kWidth; ++lane) {
        out[j * kWidth + lane] += shifts[lane] - used[lane] * to_origin;
      }
    }
    for (Index i = first; i < first + kWidth; ++i) {
      T& diagonal = out[i * kWidth + i - first];
      diagonal = i < end ? diagonal + T(problem.ridge[rows_[i]]) : 1;
    }
  }

  // Takes from a block of the right sides what the blocks from `begin` up to it explain.
  void subtract_earlier(T* sides, Index begin, Index block) const {
    const T* factor = panel(block);
    T* target = sides + block * kBlock;
    for (Index left = begin * kWidth; left < block * kWidth; left += kCachedColumns) {
      const Index right = std::min(left + kCachedColumns, block * kWidth);
      for (int top = 0; top < kWidth; top += kTileRows) {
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
            T* at = target + (top + r) * kWidth + v * kLanes<T>;
            store(at, load(at) - sums[r][v]);
          }
        }
      }
    }
  }

  // Finishes column j of a block, and takes it out of the later ones.
  static void eliminate(T* target, const T* diagonal_block, int j, T inverse_pivot) {
    Vec<T> solved[kPanelVectors];
    for (int v = 0; v < kPanelVectors; ++v) {
      T* at = target + j * kWidth + v * kLanes<T>;
      store(at, solved[v] = load(at) * inverse_pivot);
    }
    for (int later = j + 1; later < kWidth; ++later) {
      const T entry = diagonal_block[j * kWidth + later];
      for (int v = 0; v < kPanelVectors; ++v) {
        T* at = target + later * kWidth + v * kLanes<T>;
        store(at, load(at) - entry * solved[v]);
      }
    }
  }

  void substitute(T* sides, Index begin, Index block) const {
    subtract_earlier(sides, begin, block);
    for (int j = 0; j < kWidth; ++j) {
      eliminate(sides + block * kBlock, panel(block) + block * kBlock, j,
                inverse_diagonal_[block * kWidth + j]);
    }
  }

  void factor_diagonal_block(Index p) {
    T* block = panel(p) + p * kBlock;
    // Without a ridge a row may lie in the others' affine hull, and its pivot is then round-off.
    T floors[kWidth];
    for (int j = 0; j < kWidth; ++j) {
      floors[j] = std::max(T(16 * kEpsilon<T>) * block[j * kWidth + j], 1 / std::sqrt(kLargest<T>));
    }
    subtract_earlier(panel(p), 0, p);
    for (int j = 0; j < kWidth; ++j) {
      const T pivot = std::max(block[j * kWidth + j], T(0)) + floors[j];
      eliminate(block, block, j, inverse_diagonal_[p * kWidth + j] = 1 / std::sqrt(pivot));
    }
  }

  std::vector<Index> rows_;    // of the matrix
  std::vector<Index> places_;  // in the weights
  Buffer<T> factor_, inverse_diagonal_, right_sides_;
};

template <class T>
void run(const Context& context, const Span<T>& op) {
  for_each_problem<SpanSolver<T>>(
      context, op.batch,
      [&](SpanSolver<T>& solver, const Problem<T>& problem, int) { solver.solve(op, problem); });
}

}  // namespace

void dispatch_span(const Context& context, const SpanOperation& operation) {
  std::visit([&](const auto& arguments) { run(context, arguments); }, operation);
}

}  // namespace vcfast::VCFAST_ISA
