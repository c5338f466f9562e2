// A step of the loss in five launches: sorting the rows, the Gram matrix, the pairs, the classes'
// shares of the loss, and the gradient. The ratio's ball takes one more.
#include "common/loss_step.h"
#include "cuda/backend.h"
#include "cuda/through_gram.cuh"

namespace vcfast::cuda {

template <class T>
void run(const Context& context, const LossStep<T>& op) {
  const GroupRows<T> grouping = grouping_of(context, op);
  const LossStages<T> stages(context, op, grouping, op.x.rows, op.labels.capacity);
  int* class_of = context.scratch<int>(op.x.rows);
  sort_rows(context, grouping, class_of);
  take_gram_and_classes(context, stages.gram, grouping, class_of);
  run(context, stages.hulls);
  if (stages.value.radius_sq) run(context, stages.ball);
  const WayBack<T, double> way_back{stages.value, stages.gram_gradient, stages.linear_gradient,
                                    stages.ungroup_gradient};
  take_loss_and_gradient(context, way_back, class_of);
}

VCFAST_INSTANTIATE(LossStep);

}  // namespace vcfast::cuda
