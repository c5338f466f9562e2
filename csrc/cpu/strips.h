// Products of coefficients with rows, a strip of a panel's width of columns at a time.
#pragma once

#include "cpu/tile.h"

namespace vcfast::VCFAST_ISA {

// The sums fill three quarters of the vector registers.
inline constexpr int kStripTileRows = kVectorBytes == 64 ? 12 : 6;

// Lays out 2 (x - origin) for the strip that begins at column `left`.
template <class T>
void pack_strip(Matrix<const T> x, const T* origin, Index left, T* out) {
  for (Index j = 0; j < x.rows; ++j) {
    for (Index at = left; at < left + kPanelRows<T>; at += kLanes<T>, out += kLanes<T>) {
      const Index from = std::min(at, x.columns - 1), count = x.columns - from;
      store(out, 2 * (load_up_to(x.row(j) + from, count) - load_up_to(origin + from, count)));
    }
  }
}

// For a tile of the coefficients' rows from `top` on, sums coefficients[i, j] strip[j] over j from
// `begin` up to `end`. Calls take(i, column in the strip, vector of sums).
template <class T, class Take>
VCFAST_INLINE void multiply_strip(Matrix<const T> coefficients, Index top, const T* strip,
                                  Index begin, Index end, const Take& take) {
  const T* rows[kStripTileRows];
  VCFAST_UNROLL
  for (int r = 0; r < kStripTileRows; ++r) {
    rows[r] = coefficients.row(std::min(top + r, coefficients.rows - 1));
  }
  Vec<T> sums[kStripTileRows][kPanelVectors] = {};
  for (Index j = begin; j < end; ++j) {
    VCFAST_UNROLL
    for (int r = 0; r < kStripTileRows; ++r) {
      const Vec<T> coefficient = splat(rows[r][j]);
      VCFAST_UNROLL
      for (int v = 0; v < kPanelVectors; ++v) {
        sums[r][v] += coefficient * load(strip + j * kPanelRows<T> + v * kLanes<T>);
      }
    }
  }
  VCFAST_UNROLL
  for (int r = 0; r < kStripTileRows; ++r) {
    VCFAST_UNROLL
    for (int v = 0; v < kPanelVectors; ++v) {
      if (top + r < coefficients.rows) take(top + r, v * kLanes<T>, sums[r][v]);
    }
  }
}

}  // namespace vcfast::VCFAST_ISA
