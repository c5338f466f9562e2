// RidgedLoss for a batch whose Gram matrix is small. One launch solves every pair from its first
// step to its last. The host does not know the classes' sizes, so it has a phase for each team,
// which passes over the others' pairs.
#pragma once

#include "cuda/launch.cuh"
#include "cuda/loss_terms.cuh"
#include "cuda/ridged_step.cuh"

namespace vcfast::cuda {

// A thread takes a pair of up to so many rows, and a warp one of up to so many.
inline constexpr int kThreadPairRows = 8, kWarpPairRows = kThreadPairRows * kWarpSize / 2;

template <class T>
struct PairMemory {
  BlockTeam::Shared team;
  // The gradients and moves of a warp's pair, or interleaved, of its threads' pairs.
  T by_warp[kBlockWarps][2][kThreadPairRows * kWarpSize];
};

template <class T>
struct ByPair {
  RidgedPairs<T> pairs;
  Matrix<const T> matrix;  // minus half the squared distances
  const int* class_of;
  double* scatters;  // by row
  Index max_iter;
  Index large_blocks;  // so many blocks take the large pairs, each with its own part of `scratch`
  T* scratch;

  // Gradients, moves and products by row, an origin, v, and each warp's share of v.
  VCFAST_SHARED Index scratch_per_block() const {
    return 3 * pairs.x.rows + (2 + kBlockWarps) * pairs.x.columns;
  }

  VCFAST_DEVICE PairSide<T> side(Index own, Index rival) const {
    // Two rows lie twice the variance apart, on average.
    const Index first = pairs.classes.starts[own], last = pairs.classes.starts[own + 1] - 1;
    const T* row = matrix.row(first + (last - first) / 2);
    return {pairs, own, rival, -(row[first] + row[last] + matrix.row(first)[last]) / 3};
  }

  // Neighbouring threads read neighbouring entries, since K is symmetric.
  VCFAST_DEVICE T gram_product(const PairSide<T>& own, const PairSide<T>& rival, int i) const {
    const auto with = [&](const PairSide<T>& other) {
      const T* column = matrix.row(other.begin) + own.begin + i;
      T sum = 0;
#pragma unroll 4
      for (int j = 0; j < other.size; ++j) sum += column[j * matrix.columns] * other.weights[j];
      return sum;
    };
    return with(own) - with(rival);
  }

  // Solves those of the team's pairs that have from `least` to `most` rows. `spare` is the rest of
  // a block's scratch.
  template <class Team>
  VCFAST_DEVICE void solve(Index team, Index teams, Index least, Index most, T* gradient, T* moves,
                           int stride, T* spare = nullptr) const {
    for (Index pair = team; pair < pair_count(*pairs.classes.count); pair += teams) {
      const ClassPair both = pair_from_number(pair);
      const Index rows = pairs.size(both.first) + pairs.size(both.second);
      if (rows < least || rows > most) continue;
      PairSide<T> first = side(both.first, both.second), second = side(both.second, both.first);
      first.use(gradient, moves, stride);
      second.use(gradient + first.size * stride, moves + first.size * stride, stride);
      first.template start<Team>();
      second.template start<Team>();
      Team::sync();
      Progress<T> progress;
      for (Index step = 0; progress.is_open; ++step) {
        const T* products = nullptr;
        if constexpr (std::is_same_v<Team, BlockTeam>) {
          if (rows > 2 * pairs.x.columns) {  // the rows are then fewer numbers than their matrix
            const T* origin = spare + pairs.x.rows;
            T* difference = spare + pairs.x.rows + pairs.x.columns;
            take_row_products(pairs.x, origin, first, second, spare + first.begin,
                              spare + second.begin, difference, difference + pairs.x.columns);
            products = spare;
          }
        }
        advance<Team>(first, second, pairs.share, step < max_iter, progress,
                      [&](const PairSide<T>& own, const PairSide<T>& rival, int i) {
                        return products ? products[own.begin + i] : gram_product(own, rival, i);
                      });
      }
      if (Team::rank() == 0) pairs.distances_sq[pair] = progress.value;
    }
  }
};

template <class T>
__global__ void __launch_bounds__(kBlockThreads, 1) by_pair_kernel(ByPair<T> op) {
  const Classes& classes = op.pairs.classes;
  for (Index i = warp_in_grid(); i < classes.starts[*classes.count]; i += warps_in_grid()) {
    const Index* bounds = classes.starts + op.class_of[i];
    const double scatter = scatter_of_row(op.matrix, i, bounds[0], bounds[1]);
    if (lane() == 0) op.scatters[i] = scatter;
  }
  auto& own = shared_memory<PairMemory<T>>().by_warp[warp_in_block()];
  op.template solve<ThreadTeam>(thread_in_grid(), threads_in_grid(), 0, kThreadPairRows,
                                own[0] + lane(), own[1] + lane(), kWarpSize);
  // Passing over all pairs takes long where most classes have a row or two.
  Least<float> minus_largest;
  for (Index c = lane(); c < *classes.count; c += kWarpSize) {
    minus_largest.offer(-float(op.pairs.size(c)), 0);
  }
  WarpTeam::reduce(minus_largest);  // and the threads are done with the warp's memory
  const float most_rows = -2 * minus_largest.value;
  if (most_rows <= kThreadPairRows) return;
  op.template solve<WarpTeam>(warp_in_grid(), warps_in_grid(), kThreadPairRows + 1, kWarpPairRows,
                              own[0], own[1], 1);
  if (most_rows <= kWarpPairRows || blockIdx.x >= op.large_blocks) return;
  T* scratch = op.scratch + blockIdx.x * op.scratch_per_block();
  T* spare = scratch + 2 * op.pairs.x.rows;
  // The barrier at the start of a pair comes before any read of this.
  for (Index f = threadIdx.x; f < op.pairs.x.columns; f += kBlockThreads) {
    spare[op.pairs.x.rows + f] = middle_of(op.pairs.x, classes.starts[*classes.count], f);
  }
  op.template solve<BlockTeam>(blockIdx.x, op.large_blocks, kWarpPairRows + 1, op.pairs.x.rows,
                               scratch, scratch + op.pairs.x.rows, 1, spare);
}

template <class T>
void solve_by_pair(const Context& context, ByPair<T> op) {
  const Index pairs = max_of<Index>(pair_count(op.pairs.classes.capacity), 1);
  const Index blocks =
      max_of(min_of<Index>(pairs, op.pairs.x.rows), ceil_div(op.pairs.x.rows, kWarpSize));
  const Grid grid = grid_of_blocks(context, blocks, kBlockThreads, sizeof(PairMemory<T>));
  if (op.pairs.x.rows > kWarpPairRows) {
    op.large_blocks = min_of<Index>(min_of(pairs, grid.blocks), 2 * multiprocessors(context));
    op.scratch = context.scratch<T>(op.large_blocks * op.scratch_per_block());
  }
  launch(context, by_pair_kernel<T>, grid, op);
}

}  // namespace vcfast::cuda
