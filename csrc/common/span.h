// Vapnik and Chapelle's span, by a Cholesky factor. The floor is m^3 / 3 multiply-adds for m
// support vectors.
//
// Measure the support vectors from the last of them, and let G = L L' be the Gram matrix of those
// differences. Then 1 / span^2 is (G^-1)_pp = |L^-1 e_p|^2 for the others, and |L^-1 1|^2 for the
// last. A row of L is also L^-1 times a row of G, so forward substitution is the only kernel.
// The last row's ridge enters every entry of G, so the row of least ridge is put there.
//
// The same factor solves a linear system on the support. A t that sums to 0 is a combination c of
// those differences. With h the differences of the right side, and e those of the rows' signs,
// c = L'^-1 (L^-1 h - b L^-1 e), where b makes e' c = 0, so that each side sums to 0 by itself.
#pragma once

#include <cmath>

#include "common/types.h"

namespace vcfast {

// 1 / L_jj, from G_jj and from what the earlier columns leave of it. Without a ridge a row may lie
// in the others' affine hull, and what is left is then round-off.
template <class T>
VCFAST_SHARED T inverse_pivot(T diagonal, T left) {
  const T floor = std::fmax(T(16 * kEpsilon<T>) * diagonal, 1 / std::sqrt(T(kLargest<T>)));
  return 1 / std::sqrt(std::fmax(left, T(0)) + floor);
}

// As in SolveOnSupport.
VCFAST_SHARED double pivot_share(double greatest_inverse_pivot, double extent_sq) {
  return extent_sq > 0 ? 1 / (greatest_inverse_pivot * greatest_inverse_pivot * extent_sq) : 0;
}

}  // namespace vcfast
