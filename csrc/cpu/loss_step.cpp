#include "common/loss_step.h"

#include "cpu/backend.h"
#include "cpu/memory.h"
#include "cpu/nearest_points.h"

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
  const GroupRows<T> grouping = grouping_of(own, op);
  run(own, grouping);
  LossStages<T> stages(own, op, grouping, grouping.starts[*grouping.count], *grouping.count);
  if (op.x.columns >= kWideColumns) stages.gram.centre = grouping.grouped;
  run(own, stages.gram);
  run(own, stages.hulls);
  if (stages.value.radius_sq) run(own, stages.ball);
  run(own, stages.value);
  if (!op.grad_x) return;
  if (NearestPoints<T>::pays(stages.gram_gradient)) {
    NearestPoints<T>(stages.gram_gradient, stages.linear_gradient).write_gradient(own.threads);
  } else {
    run(own, stages.gram_gradient);
    run(own, stages.linear_gradient);
  }
  run(own, stages.ungroup_gradient);
}

VCFAST_INSTANTIATE(LossStep);

}  // namespace vcfast::VCFAST_ISA
