// What the back ends share of LossStep: its memory, and the operations that it consists of.
#pragma once

#include "operations.h"

namespace vcfast {

template <class T>
GroupRows<T> grouping_of(const Context& context, const LossStep<T>& op) {
  const Index rows = op.x.rows;
  Index* order = context.scratch<Index>(rows + op.labels.capacity + 2);
  Index *starts = order + rows, *count = starts + op.labels.capacity + 1;
  double* lengths = context.scratch<double>(2 * rows);
  T* grouped = context.scratch<T>(rows * op.x.columns);
  return {op.x,  op.labels, op.normalize, order,    starts,
          count, grouped,   lengths,      op.ridge, lengths + rows};
}

// The stages that follow the grouping, in order.
template <class T>
struct LossStages {
  Gram<T> gram;
  SolveExact<T> hulls;
  SolveExact<T> ball;  // only if value.radius_sq is not null
  LossValue<T> value;
  GramGradient<T> gram_gradient;  // these three only if the gradient is wanted
  LinearGradient<T> linear_gradient;
  UngroupGradient<T> ungroup_gradient;

  // Allocates for `rows` of the grouped rows, and for `capacity` classes.
  LossStages(const Context& context, const LossStep<T>& op, const GroupRows<T>& grouping,
             Index rows, Index capacity) {
    const Matrix<const T> x{grouping.grouped, rows, op.x.columns};
    const Classes classes{grouping.starts, grouping.count, capacity};
    T* matrix = context.scratch<T>(rows * rows);
    T* grad_grouped = context.scratch<T>(op.grad_x ? rows * x.columns : 0);
    double* weights = context.scratch<double>((capacity + 1) * rows + pair_count(capacity) + 1);
    double* distances_sq = weights + capacity * rows;
    const bool has_ball = op.form.objective == LossObjective::ratio;
    double* ball_weights = has_ball ? distances_sq + pair_count(capacity) : nullptr;
    double* radius_sq = has_ball ? ball_weights + rows : nullptr;

    const auto solve = [&](Program program, double* out_weights, double* values) {
      Batch<T> batch{};
      batch.program = program;
      batch.matrices = matrix;
      batch.ridges = grouping.ridges;
      batch.candidates = 1;
      batch.rows = rows;
      batch.classes = classes;
      batch.weights = out_weights;
      batch.values = values;
      batch.max_iter = batch.steps = op.max_iter;
      return SolveExact<T>{batch, op.tol, /*warm=*/false};
    };
    // The linear kernel makes no use of gamma, so any number serves.
    const Kernel linear{Measure::squared_distance, Profile::minus_half, grouping.ridges, 0, 1};
    gram = {{linear, {x}, {x}}, matrix};
    hulls = solve(Program::hulls, weights, distances_sq);
    ball = solve(Program::ball, ball_weights, radius_sq);
    value = {op.form, classes, grouping.lengths, distances_sq, radius_sq, op.loss};
    gram_gradient = {classes, weights, distances_sq, ball_weights, radius_sq, {matrix, rows, rows},
                     nullptr};
    linear_gradient = {x, matrix, grad_grouped};
    ungroup_gradient = {x,
                        grad_grouped,
                        grouping.lengths,
                        grouping.order,
                        classes,
                        op.normalize,
                        {op.grad_x, op.x.rows, x.columns}};
  }
};

}  // namespace vcfast
