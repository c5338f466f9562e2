// Relative Gram matrices for many gammas from one matrix of distances, which is read once.
#include "cuda/backend.h"
#include "cuda/launch.cuh"

namespace vcfast::cuda {
namespace {

template <class T>
__global__ void decay_kernel(Decay<T> op) {
  for (Index entry = thread_in_grid(); entry < op.entries; entry += threads_in_grid()) {
    const T distance = op.distances[entry];
    for (Index g = 0; g < op.count; ++g) {
      const Kernel kernel{Measure::stored, Profile::relative_decay, op.gammas + g, 0, 0};
      op.out[g * op.entries + entry] = std::expm1(-kernel.checked_gamma<T>() * distance);
    }
  }
}

}  // namespace

template <class T>
void run(const Context& context, const Decay<T>& op) {
  launch(context, decay_kernel<T>, grid_of_threads(context, op.entries), op);
}

VCFAST_INSTANTIATE(Decay);

}  // namespace vcfast::cuda
