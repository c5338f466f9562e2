// Spans (common/span.h) for many problems at once, by a left-looking factorisation in tiles.
//
// The rows to be multiplied by L^-1 are those of G, which become L; a row of ones, which stands
// where the origin's row of G would; and those of the identity. A launch takes a column of tiles.
// A block writes only in its own row of tiles, and reads of others only what earlier launches
// wrote. It keeps its row's diagonal tile up to date, so that the next column's is factored without
// a wait.
#include "common/span.h"
#include "cuda/backend.h"
#include "cuda/schedule.cuh"
#include "cuda/tile.cuh"

namespace vcfast::cuda {
namespace {

// Scratch memory for factors. In float32 it holds one of 1,024 rows for each of an H100's 132
// multiprocessors, and a larger batch takes several waves.
constexpr Index kWaveBytes = Index(576) << 20;

// A tile by columns, in the strips that a product reads.
template <class T>
struct FactorTile {
  Strip<T> columns[kTile][kSquare];

  VCFAST_DEVICE T entry(int i, int j) const { return columns[j][i % kSquare].at[i / kSquare]; }

  VCFAST_DEVICE void store(const Patch<T>& patch) {
    unrolled<kPatch>(
        [&](int c) { columns[square_column() + kSquare * c][square_row()] = column_of(patch, c); });
  }

  VCFAST_DEVICE Patch<T> load() const {
    Patch<T> patch;
    unrolled<kPatch>([&](int c) {
      const Strip<T> strip = columns[square_column() + kSquare * c][square_row()];
      unrolled<kPatch>([&](int r) { patch.at[r][c] = strip.at[r]; });
    });
    return patch;
  }

  VCFAST_DEVICE static Strip<T> column_of(const Patch<T>& patch, int c) {
    return {{patch.at[0][c], patch.at[1][c], patch.at[2][c], patch.at[3][c]}};
  }
};

// The scratch memory of problems `first` to `first + count`, which are numbered from 0 here.
template <class T>
struct Wave {
  Span<T> op;
  Index first;
  Index count;
  int tiles;               // along a side of the largest factor
  int* support;            // [count]: how many rows have weight, or 0 if the problem is passed over
  int* positions;          // [count, tiles kTile]: those rows' positions in the problem
  FactorTile<T>* factors;  // [count, tiles, tiles + 1]

  VCFAST_DEVICE Rows<T> rows(Index number) const {
    return Rows<T>(numbered_problem(op.batch, first + number));
  }
  VCFAST_DEVICE int* positions_of(Index number) const { return positions + number * tiles * kTile; }

  // L is needed only up to the diagonal and the identity's rows only from it on, so they share a
  // row of tiles. A diagonal tile of L holds the inverse pivots on its diagonal. Until it is
  // factored, it holds the products of its row so far.
  VCFAST_DEVICE FactorTile<T>* tile(Index number, int row, int column, bool of_identity) const {
    return factors + (number * tiles + row) * (tiles + 1) + column + of_identity;
  }
};

template <class T>
struct SpanMemory {
  FactorTile<T> tile;
  T diagonal[kTile];  // of G
};

// The last of the rows with weight whose ridge is least, or -1. The whole warp calls it.
template <class T>
VCFAST_DEVICE int origin_of(const Batch<T>& batch, const Rows<T>& rows) {
  Least<double> least;
  for (int from_end = lane(); from_end < rows.size(); from_end += kWarpSize) {
    const int p = rows.size() - 1 - from_end;
    if (batch.weights[rows.weight_at(p)] > 0) least.offer(rows.ridge(p), from_end);
  }
  least.reduce_warp();
  return least.position == kNowhere ? -1 : rows.size() - 1 - least.position;
}

template <class T>
__global__ void list_support_kernel(Wave<T> wave) {
  const Batch<T>& batch = wave.op.batch;
  for (Index number = warp_in_grid(); number < wave.count; number += warps_in_grid()) {
    int count = 0;
    if (wave.first + number < batch.candidates * batch.problem_count()) {
      const Rows<T> rows = wave.rows(number);
      const int origin = origin_of(batch, rows);
      for (int first = 0; first < rows.size(); first += kWarpSize) {
        const int p = first + lane();
        const bool has_weight =
            p < rows.size() && p != origin && batch.weights[rows.weight_at(p)] > 0;
        const unsigned lanes = __ballot_sync(kAllLanes, has_weight);
        const int index = count + __popc(lanes & ((1u << lane()) - 1));
        if (has_weight && index < wave.op.most_support) wave.positions_of(number)[index] = p;
        count += __popc(lanes);
      }
      if (lane() == 0 && count < wave.op.most_support) wave.positions_of(number)[count] = origin;
      count = origin < 0 ? 0 : count + 1;
    }
    if (lane() == 0) wave.support[number] = count < 2 || count > wave.op.most_support ? 0 : count;
  }
}

// This thread's patch of G with the row of ones below it, and zero beyond.
template <class T>
VCFAST_DEVICE Patch<T> differences(const Wave<T>& wave, Index number, int row, int column) {
  const Rows<T> rows = wave.rows(number);
  const int* positions = wave.positions_of(number);
  const int origin = wave.support[number] - 1, o = positions[origin];
  const T origin_sq = rows.entry(o, o) + T(rows.ridge(o));
  Patch<T> patch;
  for_patch([&](int r, int c) {
    const int i = row * kTile + square_row() + kSquare * r,
              j = column * kTile + square_column() + kSquare * c;
    const int p = positions[min_of(i, origin)], q = positions[min_of(j, origin)];
    T entry = rows.entry(p, q) + ((origin_sq - rows.entry(o, p)) - rows.entry(o, q));
    if (r == c && i == j) entry += T(rows.ridge(p));
    patch.at[r][c] = j >= origin || i > origin ? T(0) : i == origin ? T(1) : entry;
  });
  return patch;
}

// Adds the products of kCount columns of the shared tile with as many others. Taking their sum
// first keeps long sums precise.
template <int kCount, class T>
VCFAST_DEVICE void add_products(int first_own, int first_other, Patch<T>& total) {
  const auto& columns = shared_memory<SpanMemory<T>>().tile.columns;
  Patch<T> sums{};
#pragma unroll 8
  for (int k = 0; k < kCount; ++k) {
    const Strip<T> own = columns[first_own + k][square_row()],
                   other = columns[first_other + k][square_column()];
    for_patch([&](int r, int c) { sums.at[r][c] += own.at[r] * other.at[c]; });
  }
  for_patch([&](int r, int c) { total.at[r][c] += sums.at[r][c]; });
}

// The product of two runs of tiles. The shared tile holds half a tile of each at a time.
template <class T>
VCFAST_DEVICE Patch<T> product_of_runs(const FactorTile<T>* own, const FactorTile<T>* other,
                                       int tiles) {
  constexpr int kHalf = kTile / 2;
  Strip<T> next[kPatch];
  const auto fetch = [&](int half) {
    unrolled<kPatch>([&](int c) {
      const int column = half % 2 * kHalf + c % 2 * kSquare + square_row();
      const FactorTile<T>* run = c < 2 ? own : other;
      next[c] = run[half / 2].columns[column][square_column()];
    });
  };
  Patch<T> sums{};
  if (tiles > 0) fetch(0);
  for (int half = 0; half < 2 * tiles; ++half) {
    __syncthreads();  // the last halves have been read
    unrolled<kPatch>([&](int c) {
      shared_memory<SpanMemory<T>>().tile.columns[kSquare * c + square_row()][square_column()] =
          next[c];
    });
    __syncthreads();  // these are whole
    if (half + 1 < 2 * tiles) fetch(half + 1);
    add_products<kHalf>(0, kHalf, sums);
  }
  return sums;
}

template <class T>
struct FinishedColumn {
  Strip<T> rows;     // its entries in this thread's rows
  Strip<T> factors;  // the diagonal tile's, for this thread's columns
};

// Finishes each column in turn, and takes its share from the later ones. finish(c, s) is for the
// column that the threads with square_column() s hold at c.
template <class T, class Finish>
VCFAST_DEVICE void eliminate(Patch<T>& patch, Finish finish) {
  unrolled<kPatch>([&](int done) {
#pragma unroll 1
    for (int s = 0; s < kSquare; ++s) {
      const FinishedColumn<T> column = finish(done, s);
      for_patch([&](int r, int c) {
        if (c > done || (c == done && square_column() > s)) {
          patch.at[r][c] -= column.rows.at[r] * column.factors.at[c];
        } else if (c == done && square_column() == s) {
          patch.at[r][c] = column.rows.at[r];
        }
      });
    }
  });
}

// Multiplies by the inverse of a diagonal tile. A row lies within half a warp, so shuffles suffice.
template <class T>
VCFAST_DEVICE void substitute(Patch<T>& patch, const FactorTile<T>& diagonal) {
  FactorTile<T>& shared = shared_memory<SpanMemory<T>>().tile;
  __syncthreads();  // the products have been read
  unrolled<kPatch>([&](int c) {
    const int column = kSquare * c + square_row();
    shared.columns[column][square_column()] = diagonal.columns[column][square_column()];
  });
  __syncthreads();  // the factor is whole
  eliminate(patch, [&](int c, int s) {
    const auto& factors = shared.columns[kSquare * c + s];
    Strip<T> rows;
    unrolled<kPatch>([&](int r) {
      rows.at[r] =
          __shfl_sync(kAllLanes, patch.at[r][c], (lane() & kSquare) + s) * factors[s].at[c];
    });
    return FinishedColumn<T>{rows, factors[square_column()]};
  });
}

// Factors a diagonal tile, less the products of its row. Entries above the diagonal mean nothing.
template <class T>
VCFAST_DEVICE Patch<T> factor(const Wave<T>& wave, Index number, int row,
                              const Patch<T>& products) {
  SpanMemory<T>& shared = shared_memory<SpanMemory<T>>();
  const int pivots = wave.support[number] - 1 - row * kTile;
  const bool is_on_diagonal = square_row() == square_column();
  Patch<T> patch = differences(wave, number, row, row);
  __syncthreads();  // the products have been read
  unrolled<kPatch>([&](int c) {
    if (is_on_diagonal) shared.diagonal[kSquare * c + square_row()] = patch.at[c][c];
  });
  for_patch([&](int r, int c) { patch.at[r][c] -= products.at[r][c]; });
  eliminate(patch, [&](int c, int s) {
    const int j = kSquare * c + s;
    auto& left = shared.tile.columns[j];
    if (square_column() == s) left[square_row()] = FactorTile<T>::column_of(patch, c);
    __syncthreads();  // the column is whole
    const T inverse = j < pivots ? inverse_pivot(shared.diagonal[j], left[s].at[c]) : T(0);
    FinishedColumn<T> column{left[square_row()], left[square_column()]};
    unrolled<kPatch>([&](int k) {
      column.rows.at[k] *= inverse;
      column.factors.at[k] *= inverse;
    });
    if (square_row() == s) column.rows.at[c] = inverse;
    return column;
  });
  return patch;
}

// A problem has a task for each row of tiles: of G below the diagonal, and else of the identity.
// Column -1 only starts the diagonal tiles.
template <class T>
__global__ void __launch_bounds__(kTileThreads, kResidentTiles<T>)
    column_kernel(Wave<T> wave, int column) {
  for (Index task = blockIdx.x; task < wave.count * wave.tiles; task += gridDim.x) {
    // The longest tasks come first, which are those that factor.
    const Index number = task % wave.count;
    const int row = (int(task / wave.count) + column + 1) % wave.tiles;
    if (max_of(row, column) * kTile >= wave.support[number]) continue;
    const bool of_identity = row <= column;
    Patch<T> products{};
    if (column >= 0) {
      const int first = of_identity ? row : 0;
      Patch<T> patch = product_of_runs(wave.tile(number, row, first, of_identity),
                                       wave.tile(number, column, first, false), column - first);
      const Patch<T> start = of_identity ? Patch<T>{} : differences(wave, number, row, column);
      for_patch([&](int r, int c) {
        const bool is_one = row == column && r == c && square_row() == square_column();
        patch.at[r][c] = (is_one ? T(1) : start.at[r][c]) - patch.at[r][c];
      });
      substitute(patch, *wave.tile(number, column, column, false));
      wave.tile(number, row, column, of_identity)->store(patch);
      if (of_identity) continue;

      products = wave.tile(number, row, row, false)->load();
      __syncthreads();  // the factor has been read
      shared_memory<SpanMemory<T>>().tile.store(patch);
      __syncthreads();  // the tile is whole
      add_products<kTile>(0, 0, products);
    }
    wave.tile(number, row, row, false)
        ->store(row == column + 1 ? factor(wave, number, row, products) : products);
  }
}

// A few lanes sum the squares of one support vector's row.
constexpr int kLanesPerSpan = 8;

template <class T>
__global__ void spans_kernel(Wave<T> wave) {
  const Index most = wave.tiles * kTile;  // whole warps then stay together
  for (Index task = thread_in_grid() / kLanesPerSpan; task < wave.count * most;
       task += threads_in_grid() / kLanesPerSpan) {
    const Index number = task / most;
    const int i = int(task % most), origin = wave.support[number] - 1;
    const bool of_identity = i < origin;
    T sum = 0;
#pragma unroll 8
    for (int j = (of_identity ? i : 0) + lane() % kLanesPerSpan; j < (i > origin ? 0 : origin);
         j += kLanesPerSpan) {
      const T entry =
          wave.tile(number, i / kTile, j / kTile, of_identity)->entry(i % kTile, j % kTile);
      sum += entry * entry;
    }
    sum = warp_sum<kLanesPerSpan>(sum);
    if (i > origin || lane() % kLanesPerSpan != 0) continue;
    wave.op.out[wave.rows(number).weight_at(wave.positions_of(number)[i])] = 1 / double(sum);
  }
}

// A block has a problem. Row i of the identity's tiles is column i of L^-1, so both substitutions
// are products. `vectors` is scratch for [count, 2, tiles kTile].
template <class T>
__global__ void __launch_bounds__(kBlockThreads, 1)
    systems_kernel(Wave<T> wave, const double* right, double* pivot_shares, double* vectors) {
  for (Index number = blockIdx.x; number < wave.count; number += gridDim.x) {
    const int size = wave.support[number] - 1;
    if (size < 1) continue;
    const Rows<T> rows = wave.rows(number);
    const int* positions = wave.positions_of(number);
    const int origin = positions[size];
    const auto inverse_factor = [&](int row, int column) {
      return double(
          wave.tile(number, column / kTile, row / kTile, true)->entry(column % kTile, row % kTile));
    };
    double* solved_right = vectors + number * 2 * wave.tiles * kTile;
    double* solved_signs = solved_right + size;
    Sum<double> overlap, signs_sq;
    Least<double> minus_inverse_pivot, minus_extent_sq;
    for (int j = BlockTeam::rank(); j < size; j += BlockTeam::size()) {
      double own = 0, sign = 0;
      for (int i = 0; i <= j; ++i) {
        const int p = positions[i];
        own += inverse_factor(j, i) * (right[rows.weight_at(p)] - right[rows.weight_at(origin)]);
        sign += inverse_factor(j, i) * (int(rows.is_second(origin)) - int(rows.is_second(p)));
      }
      solved_right[j] = own;
      solved_signs[j] = sign;
      overlap.add(own * sign);
      signs_sq.add(sign * sign);
      const int p = positions[j];
      minus_inverse_pivot.offer(-inverse_factor(j, j), 0);
      minus_extent_sq.offer(
          2 * rows.entry(origin, p) - rows.entry(p, p) - rows.entry(origin, origin), 0);
    }
    BlockTeam::reduce(overlap, signs_sq, minus_inverse_pivot, minus_extent_sq);  // a barrier too
    const double along = signs_sq.value > 0 ? overlap.value / signs_sq.value : 0;
    Sum<double> total;
    for (int i = BlockTeam::rank(); i < size; i += BlockTeam::size()) {
      double found = 0;
      for (int j = i; j < size; ++j) {
        found += inverse_factor(j, i) * (solved_right[j] - along * solved_signs[j]);
      }
      wave.op.out[rows.weight_at(positions[i])] = found;
      total.add(found);
    }
    BlockTeam::reduce(total);
    if (BlockTeam::rank() != 0) continue;
    wave.op.out[rows.weight_at(origin)] = -total.value;
    pivot_shares[rows.result_at()] =
        pivot_share(-minus_inverse_pivot.value, -minus_extent_sq.value);
  }
}

// Factors the problems in waves, and calls finish(wave) for each.
template <class T, class Finish>
void factor_in_waves(const Context& context, const Span<T>& op, Finish finish) {
  const Index problems = op.batch.candidates * op.batch.result_count();
  if (problems == 0 || op.most_support < 2) return;
  const int tiles = int(ceil_div(op.most_support, kTile));
  const Index entries = Index(tiles) * (tiles + 1);
  const Index wave_size =
      min_of(problems, max_of<Index>(kWaveBytes / (entries * sizeof(FactorTile<T>)), 1));
  Wave<T> wave{op,
               0,
               0,
               tiles,
               context.scratch<int>(wave_size),
               context.scratch<int>(wave_size * tiles * kTile),
               context.scratch<FactorTile<T>>(wave_size * entries)};
  for (; wave.first < problems; wave.first += wave_size) {
    wave.count = min_of(wave_size, problems - wave.first);
    launch(context, list_support_kernel<T>, grid_of_warps(context, wave.count), wave);
    const Grid grid =
        grid_of_blocks(context, wave.count * tiles, kTileThreads, sizeof(SpanMemory<T>));
    for (int column = -1; column < tiles; ++column)
      launch(context, column_kernel<T>, grid, wave, column);
    finish(wave);
  }
}

}  // namespace

template <class T>
void run(const Context& context, const Span<T>& op) {
  factor_in_waves(context, op, [&](const Wave<T>& wave) {
    launch(context, spans_kernel<T>,
           grid_of_threads(context, wave.count * wave.tiles * kTile * kLanesPerSpan), wave);
  });
}

template <class T>
void run(const Context& context, const SolveOnSupport<T>& op) {
  double* vectors = nullptr;  // the first wave is the largest
  factor_in_waves(context, op, [&](const Wave<T>& wave) {
    if (!vectors) vectors = context.scratch<double>(wave.count * 2 * wave.tiles * kTile);
    launch(context, systems_kernel<T>,
           grid_of_blocks(context, wave.count, kBlockThreads, sizeof(BlockTeam::Shared)), wave,
           op.right, op.pivot_shares, vectors);
  });
}

VCFAST_INSTANTIATE(Span);
VCFAST_INSTANTIATE(SolveOnSupport);

}  // namespace vcfast::cuda
