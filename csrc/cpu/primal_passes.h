// The passes over one pair's rows phi (PrimalBatch of operations.h), which are all that the primal
// solver sees of the data. Coefficients are the weights and then the intercept.
#pragma once

#include "cpu/backend.h"
#include "cpu/memory.h"
#include "cpu/symmetric.h"
#include "cpu/vectors.h"
#include "cpu/weighted_rows.h"

namespace vcfast::VCFAST_ISA {

struct PairShape {
  Index rows;
  Index first_rows;  // the first class's rows come first, and have the sign +1
  Index width;
  bool has_basis;
  double step_overhead;  // the fixed time of a step, in multiply-adds

  double sign(Index row) const { return row < first_rows ? 1 : -1; }
};

// Passes over a phi that is computed once and stored, on one thread.
template <class T>
class StoredPasses {
 public:
  PairShape shape{};

  // Loads a pair, and reuses the buffers of the last.
  void load(const SolveSmallPairs<T>& op, Index pair) {
    const Index* classes = op.classes + 2 * pair;
    kernel_ = op.kernel;
    phi_ = gather(op.x, op.row_starts, classes, rows_);
    if (op.basis_starts) {
      basis_ = gather(op.z, op.basis_starts, classes, basis_rows_);
      T* values = values_.reserve(phi_.rows * basis_.rows);
      run(kOneThread, Gram<T>{{op.kernel, {phi_}, {basis_}, op.centre}, values});
      phi_ = {values, phi_.rows, basis_.rows};
    }
    const Index first_rows = op.row_starts[classes[0] + 1] - op.row_starts[classes[0]];
    shape = {phi_.rows, first_rows, phi_.columns, op.basis_starts != nullptr, 0};
  }

  // Returns the Gram matrix of the basis.
  Vector basis_gram() const {
    const Vector precise(basis_.data, basis_.row(basis_.rows));
    const Samples<double> rows{{precise.data(), basis_.rows, basis_.columns}};
    Vector gram(basis_.rows * basis_.rows);
    run(kOneThread, Gram<double>{{kernel_, rows, rows}, gram.data()});
    return gram;
  }

  void set_costs(const Vector& costs) { costs_ = costs; }

  // Returns every row's slack under the coefficients.
  Vector probe(const Vector& coefficients) const {
    Vector slacks(shape.rows);
    run(kOneThread, MultiplyRows<T>{{phi_}, coefficients.data(), slacks.data()});
    const double intercept = coefficients.back();
    for (Index i = 0; i < shape.rows; ++i) slacks[i] = 1 - shape.sign(i) * (slacks[i] + intercept);
    return slacks;
  }

  // Moves by `length` times the way to the last probe, where the rows have the given slacks.
  // Returns [2, width]: each class's sum of cost_i max(slack_i, 0) phi_i.
  Vector move(double /* length */, const Vector& slacks) {
    Vector class_sums(2 * shape.width);
    const Index bounds[] = {0, shape.first_rows, shape.rows};
    for (const Index side : {0, 1}) {
      terms_.clear();
      for (Index i = bounds[side]; i < bounds[side + 1]; ++i) {
        terms_.add(phi_.row(i), costs_[i] * std::max(slacks[i], 0.0));
      }
      terms_.sum(0, shape.width, &class_sums[side * shape.width]);
    }
    return class_sums;
  }

  // Adds the sum of row_weights_i v v' to `sum`, where v is phi_i followed by 1.
  void add_products(const Vector& row_weights, Symmetric& sum) const {
    Vector vectors(Symmetric::kMostProducts * sum.stride());
    double weights[Symmetric::kMostProducts];
    for (Index i = 0; i < shape.rows;) {
      Index count = 0;
      for (; i < shape.rows && count < Symmetric::kMostProducts; ++i) {
        if (row_weights[i] == 0) continue;
        double* vector = &vectors[count * sum.stride()];
        *std::copy_n(phi_.row(i), shape.width, vector) = 1;
        // The weights on a basis add up to zero, so a row's mean would only add round-off.
        if (shape.has_basis) subtract_mean(vector, shape.width);
        weights[count++] = row_weights[i];
      }
      sum.add_products(vectors.data(), weights, count);
    }
  }

  // Small pairs end too soon for a report of their progress.
  void report(double /* relative_gap */) const {}

 private:
  static constexpr Context kOneThread{1, 0, nullptr, nullptr, nullptr};

  static Matrix<const T> gather(Matrix<const T> all, const Index* starts, const Index* classes,
                                std::vector<T>& out) {
    out.assign(all.row(starts[classes[0]]), all.row(starts[classes[0] + 1]));
    out.insert(out.end(), all.row(starts[classes[1]]), all.row(starts[classes[1] + 1]));
    return {out.data(), Index(out.size()) / all.columns, all.columns};
  }

  Kernel kernel_{};
  Matrix<const T> phi_{}, basis_{};
  std::vector<T> rows_, basis_rows_;
  Buffer<T> values_;
  Vector costs_;
  WeightedRows<T> terms_;
};

// The same methods, for passes that Python takes in blocks, on a device or on workers.
class PythonPasses {
 public:
  // The Python around a step takes about half a millisecond.
  static constexpr double kStepOverhead = 2e7;

  PairShape shape;
  Callbacks python;

  Vector basis_gram() const { return call("basis_gram", {}, shape.width * shape.width); }
  void set_costs(const Vector& costs) const { call("set_costs", costs, 0); }
  Vector probe(const Vector& coefficients) const { return call("probe", coefficients, shape.rows); }
  Vector move(double length, const Vector&) const {
    return call("move", {length}, 2 * shape.width);
  }
  void report(double relative_gap) const { call("report", {relative_gap}, 0); }

  void add_products(const Vector& row_weights, Symmetric& sum) const {
    const Index width = shape.width;
    const Vector moments = call("products", row_weights, (width + 1) * width);
    for (Index i = 0; i < width; ++i) {
      for (Index j = i; j < width; ++j) sum.row(i)[j] += moments[i * width + j];
      sum.row(i)[width] += moments[width * width + i];
    }
    sum.row(width)[width] += std::reduce(row_weights.begin(), row_weights.end());
  }

  // Returns [2, width]: the weighted sums of the columns' squares, and of the columns.
  Vector squares(const Vector& row_weights) const {
    return call("squares", row_weights, 2 * shape.width);
  }

 private:
  Vector call(const char* method, const Vector& in, Index out_size) const {
    Vector out(out_size);
    python.call(python.object, method, in.empty() ? nullptr : in.data(), Index(in.size()),
                out.empty() ? nullptr : out.data(), out_size);
    return out;
  }
};

}  // namespace vcfast::VCFAST_ISA
