// A step of the loss under a strong ridge. A small batch takes five launches, as LossStep does.
#include "common/loss_step.h"
#include "cuda/backend.h"
#include "cuda/classes.cuh"
#include "cuda/ridged_by_pair.cuh"
#include "cuda/ridged_by_rows.cuh"
#include "cuda/through_gram.cuh"

namespace vcfast::cuda {
namespace {

// Under about so many rows a class, the Gram matrix gives the products more cheaply than the rows.
constexpr Index kGramClassRows = 48;

// What sort_rows and number_classes leave, for rows whose order is given.
template <class T>
__global__ void gather_rows_kernel(GroupRows<T> grouping, const Index* order, Classes classes,
                                   int* class_of) {
  for (Index i = warp_in_grid(); i < grouping.x.rows; i += warps_in_grid()) {
    const bool is_kept = i < classes.starts[*classes.count];
    copy_row(grouping, order[i], i, is_kept);
    if (lane() == 0) class_of[i] = is_kept ? int(class_containing(classes, i)) : kNoClass;
  }
}

template <class T>
__global__ void copy_distances_kernel(RidgedPairs<T> pairs, double* out) {
  for (Index pair = thread_in_grid(); pair < pair_count(*pairs.classes.count);
       pair += threads_in_grid()) {
    out[pair] = pairs.distances_sq[pair];
  }
}

template <class T>
bool is_by_pair(const RidgedLoss<T>& op) {
  if (!op.order || !op.may_store) return !op.order;
  const Index rows = op.x.rows, classes = op.classes.capacity;
  // With wide rows and many classes, the hull points alone would outgrow the matrix.
  return rows <= kGramClassRows * classes || rows * rows <= classes * classes * op.x.columns;
}

}  // namespace

template <class T>
void run(const Context& context, const RidgedLoss<T>& op) {
  const Index rows = op.x.rows, width = op.x.columns;
  const GroupRows<T> grouping = grouping_of(context, op);
  const Classes classes =
      op.order ? op.classes : Classes{grouping.starts, grouping.count, op.labels.capacity};
  int* class_of = context.scratch<int>(rows);
  if (op.order) {
    launch(context, gather_rows_kernel<T>, grid_of_warps(context, rows), grouping, op.order,
           classes, class_of);
  } else {
    sort_rows(context, grouping, class_of);
  }

  const Matrix<const T> x{grouping.grouped, rows, width};
  double* scatters = context.scratch<double>(rows + 1 + pair_count(classes.capacity));
  double* grad_scatter = op.with_scatter ? scatters + rows : nullptr;
  const RidgedPairs<T> pairs{x,
                             classes,
                             op.ridge,
                             T(gap_share(op.tol)),
                             context.scratch<T>(classes.capacity * rows),
                             scatters + rows + 1};
  const LossValue<T> value{op.form, classes, grouping.lengths, pairs.distances_sq,
                           nullptr, op.loss, op.offset,        grad_scatter,
                           scatters};
  T* grad_grouped = context.scratch<T>(op.grad_x ? rows * width : 0);
  const UngroupGradient<T> ungroup{
      x,       grad_grouped, grouping.lengths,        op.order ? op.order : grouping.order,
      classes, op.normalize, {op.grad_x, rows, width}};
  const auto report_distances = [&] {
    if (!op.distances_sq) return;
    launch(context, copy_distances_kernel<T>,
           grid_of_threads(context, pair_count(classes.capacity)), pairs, op.distances_sq);
  };

  if (is_by_pair(op)) {
    T* matrix = context.scratch<T>(rows * rows);
    // The linear kernel makes no use of gamma, so any number serves.
    const Kernel linear{Measure::squared_distance, Profile::minus_half, grouping.lengths, 0, 1};
    take_gram_and_classes(context, Gram<T>{{linear, {x}, {x}}, matrix}, grouping,
                          op.order ? nullptr : class_of);
    solve_by_pair(
        context,
        ByPair<T>{pairs, {matrix, rows, rows}, class_of, scatters, op.max_iter, 0, nullptr});
    report_distances();
    const GramGradient<T, T> of_pairs{classes, pairs.weights,        pairs.distances_sq, nullptr,
                                      nullptr, {matrix, rows, rows}, grad_scatter};
    take_loss_and_gradient(
        context, WayBack<T, T>{value, of_pairs, {x, matrix, grad_grouped}, ungroup}, class_of);
    return;
  }
  const ByRows<T> solved = solve_by_rows(context, pairs, class_of, scatters, op.max_iter);
  report_distances();
  run(context, value);
  if (!op.grad_x) return;
  launch(context, rows_gradient_kernel<T>, grid_of_warps(context, rows), solved, grad_scatter,
         grad_grouped, ungroup);
}

VCFAST_INSTANTIATE(RidgedLoss);

}  // namespace vcfast::cuda
