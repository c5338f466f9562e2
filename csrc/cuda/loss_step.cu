// A step of the loss in five launches: sorting the rows, the Gram matrix, the pairs, the classes'
// shares of the loss, and the gradient. The ratio's ball takes one more.
#include "common/loss_step.h"
#include "cuda/backend.h"
#include "cuda/gram.cuh"
#include "cuda/loss_terms.cuh"
#include "cuda/row_gradients.cuh"

namespace vcfast::cuda {
namespace {

// A spare block numbers the classes meanwhile.
template <class T>
__global__ void __launch_bounds__(kTileThreads, 1)
    gram_and_classes_kernel(DirectForm<T> form, GramTiles<T> tiles, int* marks, Index* starts,
                            Index* count) {
  if (blockIdx.x == gridDim.x - 1 && warp_in_block() == 0)
    number_classes(marks, form.x.rows, starts, count);
  tiles.compute(form);
}

template <class T>
struct WayBack {
  LossValue<T> value;
  GramGradient<T> gram;
  LinearGradient<T> linear;
  UngroupGradient<T> ungroup;
};

template <class T>
__global__ void __launch_bounds__(kBlockThreads, 1)
    way_back_kernel(WayBack<T> op, const ClassShare* shares, const int* class_of) {
  const LossTerms<T> terms(op.value, shares);
  const Index rows = op.ungroup.grad_x.data ? op.linear.x.rows : 0;
  for (Index first = Index(blockIdx.x) * kRowsPerBlock; first < rows; first += warps_in_grid()) {
    const Index own = first + warp_in_block();
    if (own < rows) gram_gradient_row(op.gram, terms, class_of, own);
    __syncthreads();  // the block's coefficients are written
    linear_gradient_rows(op.linear, first);
    if (own < rows) ungroup_row(op.ungroup, own);  // a lane reads the features that it wrote
  }
}

}  // namespace

template <class T>
void run(const Context& context, const LossStep<T>& op) {
  const Index rows = op.x.rows;
  const GroupRows<T> grouping = grouping_of(context, op);
  const LossStages<T> stages(context, op, grouping, rows, op.capacity);
  int* class_of = context.scratch<int>(rows);
  ClassShare* shares = context.scratch<ClassShare>(op.capacity);

  sort_rows(context, grouping, class_of);
  const GramTiles<T> tiles(stages.gram);
  launch(context, gram_and_classes_kernel<T>, tiles.grid(context, 1), DirectForm<T>{stages.gram},
         tiles, class_of, grouping.starts, grouping.count);
  run(context, stages.hulls);
  if (stages.value.radius_sq) run(context, stages.ball);
  take_class_shares(context, stages.value, shares);
  static_assert(sizeof(LinearGradientMemory<T>) >= sizeof(BlockTeam::Shared));
  const Index blocks = op.grad_x ? ceil_div(rows, kRowsPerBlock) : 1;
  launch(context, way_back_kernel<T>,
         grid_of_blocks(context, blocks, kBlockThreads, sizeof(LinearGradientMemory<T>)),
         WayBack<T>{stages.value, stages.gram_gradient, stages.linear_gradient,
                    stages.ungroup_gradient},
         shares, class_of);
}

VCFAST_INSTANTIATE(LossStep);

}  // namespace vcfast::cuda
