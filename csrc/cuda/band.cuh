// Sums along the rows of a matrix that is never stored. A block walks a band of tiles: 64 rows, and
// the columns of one split. It sums in T within a tile, and in float64 from tile to tile.
#pragma once

#include "cuda/reduce.cuh"
#include "cuda/split_sum.cuh"
#include "cuda/tile.cuh"

namespace vcfast::cuda {

struct Band {
  Index split;
  Index first_row;
  Index first_column;
  Index end_column;
};

struct Bands {
  Index rows;
  Index columns;
  Splits splits;

  VCFAST_SHARED Index count() const { return ceil_div(rows, kTile) * splits.count; }

  VCFAST_DEVICE Band operator[](Index number) const {
    const Index split = number % splits.count;
    const Index first_column = split * splits.terms_each;
    return {split, number / splits.count * kTile, first_column,
            min_of(first_column + splits.terms_each, columns)};
  }
};

// For a matrix that is not empty, each of whose rows yields `sums_per_row` sums.
inline Bands plan_bands(const Context& context, Index rows, Index columns, Index sums_per_row,
                        Index problems = 1) {
  return {rows, columns,
          plan_splits(context, columns, kTile, problems * ceil_div(rows, kTile),
                      problems * rows * sums_per_row)};
}

// One sum for each row of a band, held in registers.
class RowSums {
 public:
  // Leaves out the columns beyond the band, which may hold anything.
  template <class T>
  VCFAST_DEVICE void add(const Patch<T>& terms, Tile tile, Band band) {
    const int columns_left = within_tile(tile.column(0), band.end_column);
    Strip<T> sums{};
    for_patch(
        [&](int r, int c) { sums.at[r] += kSquare * c < columns_left ? terms.at[r][c] : T(0); });
#pragma unroll
    for (int r = 0; r < kPatch; ++r) totals_.at[r] += sums.at[r];
  }

  // To partials[split, row].
  VCFAST_DEVICE void write(Band band, Index rows, double* partials) const {
#pragma unroll
    for (int r = 0; r < kPatch; ++r) {
      const double total = warp_sum<kSquare>(totals_.at[r]);
      const Index i = Tile{band.first_row, 0}.row(r);
      if (square_column() == 0 && i < rows) partials[band.split * rows + i] = total;
    }
  }

 private:
  Strip<double> totals_{};
};

// The derivative of a feature's term with respect to x, but for the squared distance's factor of 2.
template <class T>
VCFAST_DEVICE T feature_derivative(Measure measure, T x, T z) {
  if (measure == Measure::squared_distance) return x - z;
  if (measure == Measure::manhattan) return x > z ? T(1) : x < z ? T(-1) : T(0);
  return z;
}

// partials[split, i, f] += scale * the sum over the tile's columns j of
// factors[i, j] d measure(x_i, z_j) / d x[i, f]. No width is too great, since the totals live in
// global memory; each belongs to one thread, and is visited once for 64 terms.
template <Measure kMeasure, class T>
VCFAST_DEVICE void add_tile_sums(const SharedTile<T>& factors, Tile tile, Band band,
                                 Matrix<const T> x, Matrix<const T> z, double scale,
                                 double* partials) {
  const int count = within_tile(tile.first_column, band.end_column);
  for (Index feature = square_column(); feature < z.columns; feature += kSquare) {
    Strip<T> own{}, sums{};
    if constexpr (kMeasure != Measure::dot) own = load_strip(x, tile.first_row, feature);
    Index at = tile.first_column * z.columns + feature;
#pragma unroll 4
    for (int j = 0; j < count; ++j, at += z.columns) {
      const T other = __ldg(z.data + at);
      const Strip<T> factor = factors.columns[j][square_row()];
#pragma unroll
      for (int r = 0; r < kPatch; ++r) {
        sums.at[r] += factor.at[r] * feature_derivative(kMeasure, own.at[r], other);
      }
    }
    const Index offset = (band.split * x.rows + tile.row(0)) * z.columns + feature;
#pragma unroll
    for (int r = 0; r < kPatch; ++r) {
      if (kSquare * r >= within_tile(tile.row(0), x.rows)) continue;
      double& total = partials[offset + kSquare * r * z.columns];
      const double sum = (kMeasure == Measure::squared_distance ? 2.0 : 1.0) * sums.at[r];
      total = (tile.first_column == band.first_column ? 0.0 : total) + scale * sum;
    }
  }
}

}  // namespace vcfast::cuda
