// Spans (common/span.h) for many problems at once, by a left-looking factorisation in tiles.
//
// The rows to be multiplied by L^-1 are those of G, which become L; a row of ones, which stands
// where the origin's row of G would; and those of the identity. For each column of tiles, one
// launch factors the diagonal tile and the next substitutes all others. A block writes only its own
// tile, and reads only tiles that earlier launches wrote.
#include "common/span.h"
#include "cuda/backend.h"
#include "cuda/schedule.cuh"
#include "cuda/tile.cuh"

namespace vcfast::cuda {
namespace {

constexpr Index kTileEntries = kTile * kTile;
constexpr Index kWaveBytes = Index(1) << 28;  // of factors; a larger batch takes several waves

// The scratch memory of problems `first` to `first + count`, which are numbered from 0 here.
template <class T>
struct Wave {
  Span<T> op;
  Index first;
  Index count;
  int tiles;     // along a side of the largest factor
  int* support;  // [count]: how many rows have weight, or 0 if the problem is passed over
  int* places;   // [count, tiles kTile]: those rows' positions in the problem
  T* factors;    // [count, tiles, tiles + 1, kTile, kTile]

  VCFAST_DEVICE Rows<T> rows(Index number) const {
    return Rows<T>(numbered_problem(op.batch, first + number));
  }
  VCFAST_DEVICE int* places_of(Index number) const { return places + number * tiles * kTile; }

  // L is needed only up to the diagonal and the identity's rows only from it on, so they share a
  // row of tiles. A diagonal tile of L holds the inverse pivots on its diagonal.
  VCFAST_DEVICE T* tile(Index number, int row, int column, bool of_identity) const {
    return factors + ((number * tiles + row) * (tiles + 1) + column + of_identity) * kTileEntries;
  }
};

template <class T>
struct SpanMemory {
  StagedFeatures<T> staged;
  T left[kTile][kTile + 1];  // the spare entry puts a column on different banks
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
    if (wave.first + number < batch.candidates * batch.slots_in_use()) {
      const Rows<T> rows = wave.rows(number);
      const int origin = origin_of(batch, rows);
      for (int first = 0; first < rows.size(); first += kWarpSize) {
        const int p = first + lane();
        const bool has_weight =
            p < rows.size() && p != origin && batch.weights[rows.weight_at(p)] > 0;
        const unsigned lanes = __ballot_sync(kAllLanes, has_weight);
        const int place = count + __popc(lanes & ((1u << lane()) - 1));
        if (has_weight && place < wave.op.most_support) wave.places_of(number)[place] = p;
        count += __popc(lanes);
      }
      if (lane() == 0 && count < wave.op.most_support) wave.places_of(number)[count] = origin;
      count = origin < 0 ? 0 : count + 1;
    }
    if (lane() == 0) wave.support[number] = count < 2 || count > wave.op.most_support ? 0 : count;
  }
}

// Entry (i, j) of G with the row of ones below it, and zero beyond.
template <class T>
VCFAST_DEVICE T difference(const Rows<T>& rows, const int* places, int origin, int i, int j) {
  if (j >= origin || i > origin) return 0;
  if (i == origin) return 1;
  const int o = places[origin], p = places[i], q = places[j];
  const T origin_sq = rows.entry(o, o) + T(rows.ridge(o));
  const T entry = rows.entry(p, q) + ((origin_sq - rows.entry(o, p)) - rows.entry(o, q));
  return i == j ? entry + T(rows.ridge(p)) : entry;
}

// Puts in shared memory what the earlier columns leave of a tile.
template <class T>
VCFAST_DEVICE void subtract_earlier(const Wave<T>& wave, Index number, int row, int column,
                                    bool of_identity) {
  SpanMemory<T>& shared = shared_memory<SpanMemory<T>>();
  Patch<T> sums{};
  for (int earlier = of_identity ? row : 0; earlier < column; ++earlier) {
    const Matrix<const T> own{wave.tile(number, row, earlier, of_identity), kTile, kTile};
    const Matrix<const T> factor{wave.tile(number, column, earlier, false), kTile, kTile};
    const Patch<T> part = measure_patch(Measure::dot, own, factor, {0, 0}, shared.staged);
    for_patch([&](int r, int c) { sums.at[r][c] += part.at[r][c]; });
  }
  __syncthreads();  // the last tile has been written out
  const Tile local{0, 0};
  for_patch([&](int r, int c) { shared.left[local.row(r)][local.column(c)] = -sums.at[r][c]; });
  __syncthreads();  // other threads add to these entries

  const Rows<T> rows = wave.rows(number);
  const int origin = wave.support[number] - 1;
  for (int entry = int(threadIdx.x); entry < kTileEntries; entry += kTileThreads) {
    const int i = row * kTile + entry / kTile, j = column * kTile + entry % kTile;
    shared.left[entry / kTile][entry % kTile] +=
        of_identity ? T(i == j) : difference(rows, wave.places_of(number), origin, i, j);
  }
  __syncthreads();  // the tile is whole
}

template <class T>
VCFAST_DEVICE void write_tile(T* out) {
  __syncthreads();  // the tile is finished
  for (int entry = int(threadIdx.x); entry < kTileEntries; entry += kTileThreads) {
    out[entry] = shared_memory<SpanMemory<T>>().left[entry / kTile][entry % kTile];
  }
}

template <class T>
__global__ void __launch_bounds__(kTileThreads, 1) factor_kernel(Wave<T> wave, int column) {
  auto& left = shared_memory<SpanMemory<T>>().left;
  const int i = int(threadIdx.x);  // one thread for each row of the tile
  for (Index number = blockIdx.x; number < wave.count; number += gridDim.x) {
    const int origin = wave.support[number] - 1, own_row = column * kTile + i;
    if (column * kTile > origin) continue;
    subtract_earlier(wave, number, column, column, false);
    const bool has_pivot = i < kTile && own_row < origin;
    const T diagonal =
        has_pivot ? difference(wave.rows(number), wave.places_of(number), origin, own_row, own_row)
                  : T(0);
    for (int j = 0; j < kTile; ++j) {
      const bool is_below = j < i && i < kTile;
      T entry = i == j || is_below ? left[i][j] : T(0);
      for (int k = 0; (i == j || is_below) && k < j; ++k) entry -= left[i][k] * left[j][k];
      if (i == j) left[j][j] = has_pivot ? inverse_pivot(diagonal, entry) : T(0);
      __syncthreads();  // the pivot is written
      if (is_below) left[i][j] = entry * left[j][j];
      __syncthreads();  // and so is the column
    }
    write_tile(wave.tile(number, column, column, false));
  }
}

// A problem has a task for each row of tiles: of G below the diagonal, and else of the identity.
template <class T>
__global__ void __launch_bounds__(kTileThreads, 1) substitute_kernel(Wave<T> wave, int column) {
  auto& left = shared_memory<SpanMemory<T>>().left;
  for (Index task = blockIdx.x; task < wave.count * wave.tiles; task += gridDim.x) {
    const Index number = task / wave.tiles;
    const int row = int(task % wave.tiles);
    if (max_of(row, column) * kTile >= wave.support[number]) continue;
    const bool of_identity = row <= column;
    subtract_earlier(wave, number, row, column, of_identity);
    const T* factor = wave.tile(number, column, column, false);
    for (int i = int(threadIdx.x), j = 0; i < kTile && j < kTile; ++j) {
      T entry = left[i][j];
      for (int k = 0; k < j; ++k) entry -= left[i][k] * __ldg(factor + j * kTile + k);
      left[i][j] = entry * __ldg(factor + j * kTile + j);
    }
    write_tile(wave.tile(number, row, column, of_identity));
  }
}

// A warp sums the squares of one support vector's row.
template <class T>
__global__ void spans_kernel(Wave<T> wave) {
  const Index most = wave.op.most_support;
  for (Index task = warp_in_grid(); task < wave.count * most; task += warps_in_grid()) {
    const Index number = task / most;
    const int i = int(task % most), origin = wave.support[number] - 1;
    if (i > origin) continue;
    const bool of_identity = i < origin;
    T sum = 0;
    for (int j = (of_identity ? i : 0) + lane(); j < origin; j += kWarpSize) {
      const T* tile = wave.tile(number, i / kTile, j / kTile, of_identity);
      const T entry = tile[i % kTile * kTile + j % kTile];
      sum += entry * entry;
    }
    sum = warp_sum(sum);
    if (lane() != 0) continue;
    wave.op.out[wave.rows(number).weight_at(wave.places_of(number)[i])] = 1 / double(sum);
  }
}

}  // namespace

template <class T>
void run(const Context& context, const Span<T>& op) {
  const Index problems = op.batch.candidates * op.batch.slots();
  if (problems == 0 || op.most_support < 2) return;
  const int tiles = int(ceil_div(op.most_support, kTile));
  const Index entries = Index(tiles) * (tiles + 1) * kTileEntries;
  const Index room = min_of(problems, max_of<Index>(kWaveBytes / (entries * sizeof(T)), 1));
  Wave<T> wave{op,
               0,
               0,
               tiles,
               context.scratch<int>(room),
               context.scratch<int>(room * tiles * kTile),
               context.scratch<T>(room * entries)};
  const auto blocks = [&](Index count) {
    return grid_of_blocks(context, count, kTileThreads, sizeof(SpanMemory<T>));
  };
  for (; wave.first < problems; wave.first += room) {
    wave.count = min_of(room, problems - wave.first);
    launch(context, list_support_kernel<T>, grid_of_warps(context, wave.count), wave);
    for (int column = 0; column < tiles; ++column) {
      launch(context, factor_kernel<T>, blocks(wave.count), wave, column);
      launch(context, substitute_kernel<T>, blocks(wave.count * tiles), wave, column);
    }
    launch(context, spans_kernel<T>, grid_of_warps(context, wave.count * op.most_support), wave);
  }
}

VCFAST_INSTANTIATE(Span);

}  // namespace vcfast::cuda
