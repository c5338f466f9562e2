// The Gram matrix: a block computes a tile at a time.
#include "cuda/backend.h"
#include "cuda/forms.cuh"

namespace vcfast::cuda {
namespace {

// From this width on, computing a tile costs more than passing its mirror through shared memory.
constexpr Index kMirrorWidth = 32;

// Reads the tile back transposed, so that the mirror's stores are coalesced too.
template <class T>
VCFAST_DEVICE void write_mirror(T* out, Index rows, Tile tile, const Patch<T>& patch) {
  SharedTile<T>& shared = shared_memory<TileMemory<T>>().tile;
  shared.store(patch);
  const Tile mirror = tile.mirror();
  for_patch([&](int r, int c) {
    // The tile lies above the diagonal, so only the mirror's rows can run over the edge.
    if (mirror.row(r) >= rows) return;
    out[mirror.row(r) * rows + mirror.column(c)] = shared.transposed(r, c);
  });
}

// If `mirrored`, the tiles are those on and above the diagonal.
template <class T, class Form>
__global__ void __launch_bounds__(kTileThreads, 1)
    gram_kernel(Form op, T* out, Index tiles, bool mirrored) {
  const Index tiles_across = ceil_div(op.z.rows, kTile);
  for (Index number = blockIdx.x; number < tiles; number += gridDim.x) {
    const Tile tile = mirrored ? upper_tile(number)
                               : Tile{number / tiles_across * kTile, number % tiles_across * kTile};
    const Patch<T> patch = op.patch(tile, shared_memory<StagedFeatures<T>>());
    for_patch([&](int r, int c) {
      if (tile.row(r) >= op.x.rows || tile.column(c) >= op.z.rows) return;
      out[tile.row(r) * op.z.rows + tile.column(c)] = patch.at[r][c];
    });
    if (mirrored && tile.first_row != tile.first_column) write_mirror(out, op.x.rows, tile, patch);
  }
}

}  // namespace

template <class T>
void run(const Context& context, const Gram<T>& op) {
  require_features(op.kernel.measure);
  const bool mirrored = op.x == op.z && op.x.columns >= kMirrorWidth;
  const Index tiles = mirrored ? upper_tile_count(op.x.rows)
                               : ceil_div(op.x.rows, kTile) * ceil_div(op.z.rows, kTile);
  const std::size_t shared_bytes = mirrored ? sizeof(TileMemory<T>) : sizeof(StagedFeatures<T>);
  const Grid grid = grid_of_blocks(context, tiles, kTileThreads, shared_bytes);
  with_form(context, op, [&](auto form) {
    launch(context, gram_kernel<T, decltype(form)>, grid, form, op.out, tiles, mirrored);
  });
}

VCFAST_INSTANTIATE(Gram);

}  // namespace vcfast::cuda
