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
    if (!batch.is_running(problem.result_at)) return;
    const double product = product_with_side(batch, problem, problem.first, row) -
                           product_with_side(batch, problem, problem.second, row);
    op.margins[table * batch.rows + row] = margin_of(
        own > rival, product, batch.values[problem.result_at], op.offsets[problem.result_at]);
  });
}

// Calls body(row, index in the tables) for this lane's share of a pair's rows.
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
__global__ void leave_one_out_kernel(Margins<T> op) {
  const Batch<T>& batch = op.batch;
  const Index per_candidate = batch.problem_count();
  for (Index task = warp_in_grid(); task < batch.candidates * per_candidate;
       task += warps_in_grid()) {
    const Problem<T> problem =
        batch.problem(task / per_candidate, pair_from_number(task % per_candidate));
    if (!batch.is_running(problem.result_at)) continue;
    double support = 0, inverse_sum = 0, known = 0, remaining = 0;
    for_each_row_of_lane(problem, [&](Index row, Index at) {
      const double inverse =
          op.spans_sq && op.is_wanted(row) ? inverse_span_sq(op.spans_sq[at]) : 0;
      support += batch.weights[at] != 0;
      inverse_sum += inverse;
      known += inverse > 0;
      remaining += !is_left_out(problem.ridge[row]);
    });
    support = warp_sum(support);
    inverse_sum = warp_sum(inverse_sum);
    known = warp_sum(known);
    remaining = warp_sum(remaining);
    if (lane() == 0) op.supports[problem.result_at] = Index(support);
    if (!op.spans_sq) continue;
    const double inverse_total = known > 0 ? inverse_sum / known * remaining : 0;
    for_each_row_of_lane(
        problem, [&](Index row, Index at) { op.leave_one_out(problem, row, at, inverse_total); });
  }
}

}  // namespace

template <class T>
void run(const Context& context, const Margins<T>& op) {
  const Batch<T>& batch = op.batch;
  const Index entries = batch.candidates * batch.classes.capacity * batch.rows;
  launch(context, fitted_margins_kernel<T>, grid_of_threads(context, entries), op);
  launch(context, leave_one_out_kernel<T>,
         grid_of_warps(context, batch.candidates * batch.result_count()), op);
}

VCFAST_INSTANTIATE(Margins);

}  // namespace vcfast::cuda
