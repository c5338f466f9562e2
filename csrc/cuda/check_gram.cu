// The checks on a precomputed Gram matrix. A block compares a tile with its mirror.
#include "cuda/backend.h"
#include "cuda/launch.cuh"
#include "cuda/reduce.cuh"
#include "cuda/tile.cuh"

namespace vcfast::cuda {
namespace {

// A block has a matrix. Gathers what the entries are measured against, and starts *faults.
template <class T>
__global__ void __launch_bounds__(kBlockThreads)
    diagonal_kernel(CheckGram<T> stack, double* all_roots, double* slacks) {
  for (Index at = blockIdx.x; at < stack.problems; at += gridDim.x) {
    const CheckGram<T> op = stack.problem(at);
    double* roots = all_roots + at * op.matrix.rows;
    Least<double> lowest, negated_largest;
    for (Index i = BlockTeam::rank(); i < op.matrix.rows; i += BlockTeam::size()) {
      const double entry = op.matrix.row(i)[i];
      roots[i] = std::sqrt(std::fmax(entry, 0.0));
      lowest.offer(entry, 0);
      negated_largest.offer(-std::fabs(entry), 0);
    }
    BlockTeam::reduce(lowest, negated_largest);
    if (BlockTeam::rank() != 0) continue;
    slacks[at] = kIndefiniteSlack * std::fmax(-negated_largest.value, 0.0);
    *op.faults = lowest.value < -slacks[at] ? kNegativeMinor : 0;
  }
}

VCFAST_DEVICE int faults_of_pair(double entry, double mirror, double bound, double slack) {
  int faults = 0;
  if (!(std::fabs(entry) <= DBL_MAX && std::fabs(mirror) <= DBL_MAX)) faults |= kHasNonFinite;
  if (std::fabs(entry - mirror) > slack) faults |= kAsymmetric;
  if (std::fmax(std::fabs(entry), std::fabs(mirror)) > bound + slack) faults |= kNegativeMinor;
  return faults;
}

// Visits the tiles on and above the diagonal.
template <class T>
__global__ void __launch_bounds__(kTileThreads)
    check_entries_kernel(CheckGram<T> stack, Index tiles, const double* all_roots,
                         const double* slacks) {
  SharedTile<T>& shared = shared_memory<SharedTile<T>>();
  for (Index number = blockIdx.x; number < stack.problems * tiles; number += gridDim.x) {
    const Index at = number / tiles;
    const CheckGram<T> op = stack.problem(at);
    const double* roots = all_roots + at * op.matrix.rows;
    const Tile tile = upper_tile(number % tiles);
    int faults = 0;
    shared.store(stored_patch(op.matrix, tile.mirror()));
    const Patch<T> patch = stored_patch(op.matrix, tile);
    for_patch([&](int r, int c) {
      const Index i = tile.row(r), j = tile.column(c);
      if (i >= op.matrix.rows || j >= op.matrix.rows) return;
      faults |=
          faults_of_pair(patch.at[r][c], shared.transposed(r, c), roots[i] * roots[j], slacks[at]);
    });
    if (faults != 0) atomicOr(op.faults, faults);  // a union does not depend on the order
  }
}

}  // namespace

template <class T>
void run(const Context& context, const CheckGram<T>& op) {
  double* roots = context.scratch<double>(op.problems * (op.matrix.rows + 1));
  double* slack = roots + op.problems * op.matrix.rows;
  launch(context, diagonal_kernel<T>,
         grid_of_blocks(context, op.problems, kBlockThreads, sizeof(BlockTeam::Shared)), op, roots,
         slack);
  const Index tiles = upper_tile_count(op.matrix.rows);
  launch(context, check_entries_kernel<T>,
         grid_of_blocks(context, op.problems * tiles, kTileThreads, sizeof(SharedTile<T>)), op,
         tiles, roots, slack);
}

VCFAST_INSTANTIATE(CheckGram);

}  // namespace vcfast::cuda
