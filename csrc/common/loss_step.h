// LossStep for either back end, out of its other operations.
#pragma once

#include "operations.h"

namespace vcfast {

// On fewer columns the product form (samples.h) gains nothing.
inline constexpr Index kWideLossColumns = 48;

// run(op) runs an operation of the back end. If `is_on_host`, the step can see how many rows and
// classes are kept, and makes room for just those.
template <class T, class Run>
void take_loss_step(const Context& context, const LossStep<T>& op, bool is_on_host, Run run) {
  const Index width = op.x.columns;
  Index rows = op.x.rows, capacity = op.capacity;
  Index* order = context.scratch<Index>(rows + capacity + 2);
  Index *starts = order + rows, *count = starts + capacity + 1;
  double* lengths = context.scratch<double>(2 * rows);
  double* ridges = lengths + rows;
  T* grouped = context.scratch<T>((op.grad_x ? 2 : 1) * rows * width);
  T* grad_grouped = grouped + rows * width;
  run(GroupRows<T>{op.x, op.labels, op.ignore_index, capacity, op.seed, op.normalize, order, starts,
                   count, grouped, lengths, op.ridge, ridges});
  if (is_on_host) rows = starts[capacity = *count];

  // The linear kernel makes no use of gamma, so any number serves.
  const Kernel linear{Measure::squared_distance, Profile::minus_half, ridges, 0, 1};
  const Matrix<const T> x{grouped, rows, width};
  T* matrix = context.scratch<T>(rows * rows);
  run(Gram<T>{{linear, {x}, {x}, width >= kWideLossColumns ? grouped : nullptr}, matrix});

  const Classes classes{starts, count, capacity};
  double* weights = context.scratch<double>((capacity + 1) * rows + pair_count(capacity) + 1);
  double* distances_sq = weights + capacity * rows;
  const bool has_ball = op.form.objective == LossObjective::ratio;
  double* ball_weights = has_ball ? distances_sq + pair_count(capacity) : nullptr;
  double* radius_sq = has_ball ? ball_weights + rows : nullptr;
  const auto solve = [&](Program program, double* out_weights, double* values) {
    Batch<T> batch{};
    batch.program = program;
    batch.matrices = matrix;
    batch.ridges = ridges;
    batch.candidates = 1;
    batch.rows = rows;
    batch.classes = classes;
    batch.weights = out_weights;
    batch.values = values;
    batch.max_iter = batch.steps = op.max_iter;
    run(SolveExact<T>{batch, op.tol, /*warm=*/false});
  };
  solve(Program::hulls, weights, distances_sq);
  if (has_ball) solve(Program::ball, ball_weights, radius_sq);
  run(LossValue<T>{op.form, classes, lengths, distances_sq, radius_sq, op.loss});
  if (!op.grad_x) return;

  run(GramGradient<T>{
      classes, weights, distances_sq, ball_weights, radius_sq, {matrix, rows, rows}});
  run(LinearGradient<T>{x, matrix, grad_grouped});
  run(UngroupGradient<T>{
      x, grad_grouped, lengths, order, classes, op.normalize, {op.grad_x, op.x.rows, width}});
}

}  // namespace vcfast
