// Vapnik and Chapelle's span, by a Cholesky factor. The floor is m^3 / 3 multiply-adds for m
// support vectors.
//
// Measure the support vectors from the last of them, and let G = L L' be the Gram matrix of those
// differences. Then 1 / span^2 is (G^-1)_pp = |L^-1 e_p|^2 for the others, and |L^-1 1|^2 for the
// last. A row of L is also L^-1 times a row of G, so forward substitution is the only kernel.
// The last row's ridge enters every entry of G, so the row of least ridge is put there.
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

}  // namespace vcfast
