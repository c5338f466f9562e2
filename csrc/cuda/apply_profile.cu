// Gram matrices for many gammas from one matrix of measures, which is read once.
#include "cuda/backend.h"
#include "cuda/launch.cuh"
#include "cuda/tile.cuh"

namespace vcfast::cuda {
namespace {

template <class T>
__global__ void apply_profile_kernel(ApplyProfile<T> op) {
  for (Index entry = thread_in_grid(); entry < op.entries; entry += threads_in_grid()) {
    const T measure = op.measures[entry];
    Kernel kernel = op.kernel;
    for (Index g = 0; g < op.count; ++g, ++kernel.gamma) {
      with_profile<T>(kernel,
                      [&](auto profile) { op.out[g * op.entries + entry] = profile(measure); });
    }
  }
}

}  // namespace

template <class T>
void run(const Context& context, const ApplyProfile<T>& op) {
  launch(context, apply_profile_kernel<T>, grid_of_threads(context, op.entries), op);
}

VCFAST_INSTANTIATE(ApplyProfile);

}  // namespace vcfast::cuda
