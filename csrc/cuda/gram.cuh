// The Gram matrix: a block computes a tile at a time.
#pragma once

#include "cuda/forms.cuh"

namespace vcfast::cuda {

// From this width on, computing a tile costs more than passing its mirror through shared memory.
inline constexpr Index kMirrorWidth = 32;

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

template <class T>
struct GramTiles {
  T* out;
  bool mirrored;  // the tiles are those on and above the diagonal
  Index count;

  explicit GramTiles(const Gram<T>& op)
      : out(op.out),
        mirrored(op.x == op.z && op.x.columns >= kMirrorWidth),
        count(mirrored ? upper_tile_count(op.x.rows)
                       : ceil_div(op.x.rows, kTile) * ceil_div(op.z.rows, kTile)) {}

  Grid grid(const Context& context, Index blocks) const {
    return grid_of_blocks(context, blocks, kTileThreads,
                          mirrored ? sizeof(TileMemory<T>) : sizeof(StagedFeatures<T>));
  }

  template <class Form>
  VCFAST_DEVICE void compute(const Form& op) const {
    for (Index number = blockIdx.x; number < count; number += gridDim.x) compute(op, number, out);
  }

  template <class Form>
  VCFAST_DEVICE void compute(const Form& op, Index number, T* matrix) const {
    const Index tiles_across = ceil_div(op.z.rows, kTile);
    const Tile tile = mirrored ? upper_tile(number)
                               : Tile{number / tiles_across * kTile, number % tiles_across * kTile};
    const Patch<T> patch = op.patch(tile, shared_memory<StagedFeatures<T>>());
    for_patch([&](int r, int c) {
      if (tile.row(r) >= op.x.rows || tile.column(c) >= op.z.rows) return;
      matrix[tile.row(r) * op.z.rows + tile.column(c)] = patch.at[r][c];
    });
    if (mirrored && tile.first_row != tile.first_column)
      write_mirror(matrix, op.x.rows, tile, patch);
  }
};

}  // namespace vcfast::cuda
