// Sums that are split between blocks. Each split writes its own float64 copy of the result, and a
// second kernel adds the copies in order: atomics would give different bits from run to run.
#pragma once

#include "cuda/launch.cuh"

namespace vcfast::cuda {

struct Splits {
  Index count;
  Index terms_each;  // the last may have fewer, but never none
};

// Splits a sum of at least one term until it fills the device. Unsplit, it keeps `blocks` blocks
// busy and has `entries` results. A split has a multiple of `granule` terms.
Splits plan_splits(const Context& context, Index terms, Index granule, Index blocks, Index entries);

// out[e] = the sum over s of partials[s, e].
template <class Out>
void add_splits(const Context& context, const double* partials, Index splits, Index entries,
                Out* out);

}  // namespace vcfast::cuda
