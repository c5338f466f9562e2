// The Gram matrix: a block computes a tile at a time.
#include "cuda/backend.h"
#include "cuda/launch.cuh"
#include "cuda/tile.cuh"

namespace vcfast::cuda {
namespace {

// From this width on, computing a tile costs more than passing its mirror through shared memory.
constexpr Index kMirrorWidth = 32;

// Reads the tile back transposed, so that the mirror's stores are coalesced too.
template <class T>
VCFAST_DEVICE void write_mirror(const Gram<T>& op, Tile tile, const Patch<T>& patch) {
  SharedTile<T>& shared = shared_memory<TileMemory<T>>().tile;
  shared.store(patch);
  const Tile mirror = tile.mirror();
  for_patch([&](int r, int c) {
    // The tile lies above the diagonal, so only the mirror's rows can run over the edge.
    if (mirror.row(r) >= op.x.rows) return;
    op.out[mirror.row(r) * op.x.rows + mirror.column(c)] = shared.transposed(r, c);
  });
}

// If `mirrored`, the tiles are those on and above the diagonal.
template <class T>
__global__ void __launch_bounds__(kTileThreads)
    gram_kernel(Gram<T> op, Index tiles, bool mirrored) {
  const Index tiles_across = ceil_div(op.z.rows, kTile);
  for (Index number = blockIdx.x; number < tiles; number += gridDim.x) {
    const Tile tile = mirrored ? upper_tile(number)
                               : Tile{number / tiles_across * kTile, number % tiles_across * kTile};
    const Patch<T> patch =
        kernel_patch(op.kernel, op.x, op.z, tile, shared_memory<StagedFeatures<T>>());
    for_patch([&](int r, int c) {
      if (tile.row(r) >= op.x.rows || tile.column(c) >= op.z.rows) return;
      op.out[tile.row(r) * op.z.rows + tile.column(c)] = patch.at[r][c];
    });
    if (mirrored && tile.first_row != tile.first_column) write_mirror(op, tile, patch);
  }
}

}  // namespace

template <class T>
void run(const Context& context, const Gram<T>& op) {
  require_features(op.kernel.measure);
  const bool mirrored =
      op.x.data == op.z.data && op.x.rows == op.z.rows && op.x.columns >= kMirrorWidth;
  const Index tiles = mirrored ? upper_tile_count(op.x.rows)
                               : ceil_div(op.x.rows, kTile) * ceil_div(op.z.rows, kTile);
  const std::size_t shared_bytes = mirrored ? sizeof(TileMemory<T>) : sizeof(StagedFeatures<T>);
  launch(context, gram_kernel<T>, grid_of_blocks(context, tiles, kTileThreads, shared_bytes), op,
         tiles, mirrored);
}

VCFAST_INSTANTIATE(Gram);

}  // namespace vcfast::cuda
