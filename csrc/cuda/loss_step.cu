#include "common/loss_step.h"
#include "cuda/backend.h"

namespace vcfast::cuda {

template <class T>
void run(const Context& context, const LossStep<T>& op) {
  take_loss_step(context, op, /*is_on_host=*/false, [&](const auto& part) { run(context, part); });
}

VCFAST_INSTANTIATE(LossStep);

}  // namespace vcfast::cuda
