// Margins (common/margins.h). A thread takes one row's product against one rival, and then a warp
// finishes each pair. Every entry of the tables belongs to one pair, so no two write the same.
#include "common/margins.h"
#include "cuda/backend.h"
#include "cuda/classes.cuh"
#include "cuda/launch.cuh"
#include "cuda/reduce.cuh"

namespace vcfast::cuda {
namespace {

// Neighbouring threads read neighbouring columns.
template <class T>
VCFAST_DEVICE double product_with_side(const Batch<T>& batch, const Problem<T>& problem, Side side,
                                       Index column) {
  double sum = 0;
  for (Index j = 0; j < side.size; ++j) {
    const double weight = batch.weights[side.weights_at + j];
    if (weight != 0) sum += weight * problem.matrix[(side.begin + j) * problem.stride + column];
  }
  return sum;
}

template <class T>
__global__ void fitted_margins_kernel(Margins<T> op) {
  const Batch<T>& batch = op.batch;
  const Index capacity = batch.classes.capacity, count = *batch.classes.count;
  for_each_entry(batch.candidates * capacity, batch.rows, [&](Index table, Index row) {
    const Index rival = table % capacity;
    if (rival >= count || row >= batch.classes.starts[count]) return;
    const Index own = class_containing(batch.classes, row);
    if (own == rival) return;
    const Problem<T> problem =
        batch.problem(table / capacity, {min_of(own, rival), max_of(own, rival)});
    if (!batch.is_running(problem.slot)) return;
    const double product = product_with_side(batch, problem, problem.first, row) -
                           product_with_side(batch, problem, problem.second, row);
    op.margins[table * batch.rows + row] =
        margin_of(own > rival, product, batch.values[problem.slot], op.offsets[problem.slot]);
  });
}

// Calls body(row, place in the tables) for this lane's share of a pair's rows.
template <class T, class Body>
VCFAST_DEVICE void for_each_row_of_lane(const Problem<T>& problem, Body body) {
  for (Index p = lane(); p < problem.size(); p += kWarpSize) {
    const bool is_second = p >= problem.first.size;
    const Side side = is_second ? Side(problem.second) : Side(problem.first);
    const Index i = is_second ? p - problem.first.size : p;
    body(side.begin + i, side.weights_at + i);
  }
}

template <class T>
__global__ void left_out_margins_kernel(Margins<T> op) {
  const Batch<T>& batch = op.batch;
  const Index slots = batch.slots_in_use();
  for (Index task = warp_in_grid(); task < batch.candidates * slots; task += warps_in_grid()) {
    const Problem<T> problem = batch.problem(task / slots, pair_from_number(task % slots));
    if (!batch.is_running(problem.slot)) continue;
    double support = 0, pulls = 0, pulling = 0, remaining = 0;
    for_each_row_of_lane(problem, [&](Index row, Index at) {
      const double pull = op.spans_sq && op.is_wanted(row) ? pull_of(op.spans_sq[at]) : 0;
      support += batch.weights[at] != 0;
      pulls += pull;
      pulling += pull > 0;
      remaining += !is_left_out(problem.ridge[row]);
    });
    support = warp_sum(support);
    pulls = warp_sum(pulls);
    pulling = warp_sum(pulling);
    remaining = warp_sum(remaining);
    if (lane() == 0) op.supports[problem.slot] = Index(support);
    if (!op.spans_sq) continue;
    const double total_pull = pulling > 0 ? pulls / pulling * remaining : 0;
    for_each_row_of_lane(problem,
                         [&](Index row, Index at) { op.leave_out(problem, row, at, total_pull); });
  }
}

}  // namespace

template <class T>
void run(const Context& context, const Margins<T>& op) {
  const Batch<T>& batch = op.batch;
  const Index entries = batch.candidates * batch.classes.capacity * batch.rows;
  launch(context, fitted_margins_kernel<T>, grid_of_threads(context, entries), op);
  launch(context, left_out_margins_kernel<T>,
         grid_of_warps(context, batch.candidates * batch.slots()), op);
}

VCFAST_INSTANTIATE(Margins);

}  // namespace vcfast::cuda
