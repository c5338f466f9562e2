// A principal submatrix.
#include "cuda/backend.h"
#include "cuda/launch.cuh"

namespace vcfast::cuda {
namespace {

template <class T>
__global__ void submatrix_kernel(Submatrix<T> op) {
  for_each_entry(op.count, op.count, [&](Index i, Index j) {
    const T entry = op.matrix.row(op.rows[i])[op.rows[j]];
    if (op.out) {
      op.out[i * op.count + j] = entry;
    } else {
      op.narrow_out[i * op.count + j] = float(entry);
    }
  });
}

}  // namespace

template <class T>
void run(const Context& context, const Submatrix<T>& op) {
  launch(context, submatrix_kernel<T>, grid_of_threads(context, op.count * op.count), op);
}

VCFAST_INSTANTIATE(Submatrix);

}  // namespace vcfast::cuda
