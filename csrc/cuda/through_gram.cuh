// The launches that begin and end a step of the loss which stores its Gram matrix.
#pragma once

#include "cuda/gram.cuh"
#include "cuda/loss_terms.cuh"
#include "cuda/row_gradients.cuh"

namespace vcfast::cuda {

// A spare block numbers the classes meanwhile, unless `marks` is null.
template <class T>
__global__ void __launch_bounds__(kTileThreads, 1)
    gram_and_classes_kernel(DirectForm<T> form, GramTiles<T> tiles, int* marks, Index* starts,
                            Index* count) {
  if (marks && blockIdx.x == gridDim.x - 1 && warp_in_block() == 0)
    number_classes(marks, form.x.rows, starts, count);
  tiles.compute(form);
}

template <class T>
void take_gram_and_classes(const Context& context, const Gram<T>& gram,
                           const GroupRows<T>& grouping, int* marks) {
  const GramTiles<T> tiles(gram);
  launch(context, gram_and_classes_kernel<T>, tiles.grid(context, tiles.count + 1),
         DirectForm<T>{gram}, tiles, marks, grouping.starts, grouping.count);
}

template <class T, class Weight>
struct WayBack {
  LossValue<T> value;
  GramGradient<T, Weight> gram;
  LinearGradient<T> linear;
  UngroupGradient<T> ungroup;
};

template <class T, class Weight>
__global__ void __launch_bounds__(kBlockThreads, 1)
    way_back_kernel(WayBack<T, Weight> op, const ClassShare* shares, const int* class_of) {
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

// Two launches, from the pairs' solutions to the loss and any gradient.
template <class T, class Weight>
void take_loss_and_gradient(const Context& context, const WayBack<T, Weight>& op,
                            const int* class_of) {
  ClassShare* shares = context.scratch<ClassShare>(op.value.classes.capacity);
  take_class_shares(context, op.value, shares);
  static_assert(sizeof(LinearGradientMemory<T>) >= sizeof(BlockTeam::Shared));
  const Index blocks = op.ungroup.grad_x.data ? ceil_div(op.linear.x.rows, kRowsPerBlock) : 1;
  launch(context, way_back_kernel<T, Weight>,
         grid_of_blocks(context, blocks, kBlockThreads, sizeof(LinearGradientMemory<T>)), op,
         shares, class_of);
}

}  // namespace vcfast::cuda
