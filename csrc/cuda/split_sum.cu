#include "cuda/split_sum.cuh"

namespace vcfast::cuda {
namespace {

// Enough that some blocks compute while others wait at a barrier, and that the last wave is short.
constexpr Index kBlocksPerMultiprocessor = 8;

// 64 MiB. A result that is wide enough to reach this would spend its time on the copies.
constexpr Index kMostPartials = Index(1) << 23;

template <class Out>
__global__ void add_splits_kernel(const double* partials, Index splits, Index entries, Out* out) {
  for (Index entry = thread_in_grid(); entry < entries; entry += threads_in_grid()) {
    double sum = 0;
#pragma unroll 8
    for (Index split = 0; split < splits; ++split) sum += partials[split * entries + entry];
    out[entry] = Out(sum);
  }
}

}  // namespace

Splits plan_splits(const Context& context, Index terms, Index granule, Index blocks,
                   Index entries) {
  const Index wanted = kBlocksPerMultiprocessor * multiprocessors(context) / blocks;
  const Index allowed = max_of<Index>(1, min_of(wanted, kMostPartials / entries));
  const Index terms_each = round_up(ceil_div(terms, allowed), granule);
  return {ceil_div(terms, terms_each), terms_each};
}

template <class Out>
void add_splits(const Context& context, const double* partials, Index splits, Index entries,
                Out* out) {
  launch(context, add_splits_kernel<Out>, grid_of_threads(context, entries), partials, splits,
         entries, out);
}

template void add_splits(const Context&, const double*, Index, Index, float*);
template void add_splits(const Context&, const double*, Index, Index, double*);

}  // namespace vcfast::cuda
