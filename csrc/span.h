// The one operation that only the CPU implements: on CUDA, torch's batched Cholesky factors serve.
#pragma once

#include <variant>

#include "common/program.h"

namespace vcfast {

// For each solved pair of hulls, and each row with weight: the squared distance, under K + ridge,
// from the row to the affine hull of the pair's other rows with weight. Other entries of `out`,
// which is laid out as batch.weights, are left as they are.
template <class T>
struct Span {
  Batch<T> batch;
  double* out;
};

using SpanOperation = std::variant<Span<float>, Span<double>>;
using SpanDispatch = void(const Context&, const SpanOperation&);

}  // namespace vcfast
