#include "common/loss_step.h"

#include "cpu/backend.h"
#include "cpu/memory.h"

namespace vcfast::VCFAST_ISA {

template <class T>
void run(const Context& context, const LossStep<T>& op) {
  using Blocks = std::vector<Buffer<char>>;
  Blocks blocks;
  Context own = context;
  own.owner = &blocks;
  own.allocate = [](void* owner, std::size_t bytes) -> void* {
    return static_cast<Blocks*>(owner)->emplace_back(Index(bytes)).data();
  };
  take_loss_step(own, op, /*is_on_host=*/true, [&](const auto& part) { run(own, part); });
}

VCFAST_INSTANTIATE(LossStep);

}  // namespace vcfast::VCFAST_ISA
