#include "cuda/backend.h"
#include "cuda/gram.cuh"

namespace vcfast::cuda {
namespace {

template <class T, class Form>
__global__ void __launch_bounds__(kTileThreads, kResidentTiles<T>)
    gram_kernel(Form op, GramTiles<T> tiles) {
  tiles.compute(op);
}

template <class T>
__global__ void __launch_bounds__(kTileThreads, kResidentTiles<T>)
    gram_stack_kernel(Gram<T> op, GramTiles<T> tiles) {
  for (Index number = blockIdx.x; number < op.problems * tiles.count; number += gridDim.x) {
    const Gram<T> one = op.problem(number / tiles.count);
    tiles.compute(DirectForm<T>{one}, number % tiles.count, one.out);
  }
}

// The product form, of products that are in the place of its result.
template <class T>
struct FinishingForm : ProductForm<T> {
  const T* products;

  VCFAST_DEVICE Patch<T> patch(Tile tile, StagedFeatures<T>& staged) const {
    Patch<T> found{};
    for_patch([&](int r, int c) {
      if (tile.row(r) >= this->x.rows || tile.column(c) >= this->z.rows) return;
      found.at[r][c] = products[tile.row(r) * this->z.rows + tile.column(c)];
    });
    return this->from_products(found, tile, staged);
  }
};

}  // namespace

template <class T>
void run(const Context& context, const Gram<T>& op) {
  require_features(op.kernel.measure);
  const GramTiles<T> tiles(op);
  if (op.problems != 1) {
    return launch(context, gram_stack_kernel<T>, tiles.grid(context, op.problems * tiles.count), op,
                  tiles);
  }
  const auto compute = [&](auto form) {
    launch(context, gram_kernel<T, decltype(form)>, tiles.grid(context, tiles.count), form, tiles);
  };
  with_form(context, op, [&](auto form) {
    if constexpr (std::is_same_v<decltype(form), ProductForm<T>>) {
      if (op.has_products) return compute(FinishingForm<T>{form, op.out});
    }
    compute(form);
  });
}

VCFAST_INSTANTIATE(Gram);

}  // namespace vcfast::cuda
