// One pair's rows phi and its regulariser R, as SolvePrimal (operations.h) defines them.
#pragma once

#include <numeric>

#include "cpu/backend.h"
#include "cpu/memory.h"
#include "cpu/symmetric.h"

namespace vcfast::VCFAST_ISA {

template <class T>
class PairFactor {
 public:
  Matrix<const T> phi{};  // the first class's rows, and then the second's
  Index first_size = 0;
  Symmetric regulariser;  // both triangles, with a last row and column of zeros for the constant

  void start(const SolvePrimal<T>& op, Index pair) {
    const Index* classes = op.pairs + 2 * pair;
    const Index width = op.starts[pair + 1] - op.starts[pair];
    has_basis_ = op.basis_starts;
    first_size = op.row_starts[classes[0] + 1] - op.row_starts[classes[0]];
    phi = gather(op.x, op.row_starts, classes, rows_);
    regulariser.set_zero(width + 1);
    if (!has_basis_) {
      for (Index i = 0; i < width; ++i) regulariser.row(i)[i] = 1;
      return;
    }
    const Matrix<const T> basis = gather(op.z, op.basis_starts, classes, basis_);
    run(kOneThread,
        Gram<T>{{op.kernel, {phi}, {basis}, op.centre}, values_.reserve(phi.rows * width)});
    phi = {values_.data(), phi.rows, width};
    fill_regulariser(op, basis);
    root_ = regulariser;
    root_.factor(DBL_EPSILON);
  }

  // Projects onto the weights that are allowed.
  void constrain(double* weights) const {
    if (!has_basis_) return;
    const double mean = wide_dot(weights, ones_.data(), phi.columns) / double(phi.columns);
    for (Index j = 0; j < phi.columns; ++j) weights[j] -= mean;
  }

  // Returns v' R^-1 v, and overwrites v.
  double inverse_form(double* vector) const {
    if (has_basis_) root_.solve_lower(vector);
    return wide_dot(vector, vector, phi.columns);
  }

  static constexpr Context kOneThread{1, 0, nullptr, nullptr, nullptr};

 private:
  static Matrix<const T> gather(Matrix<const T> all, const Index* starts, const Index* classes,
                                std::vector<T>& out) {
    out.assign(all.row(starts[classes[0]]), all.row(starts[classes[0] + 1]));
    out.insert(out.end(), all.row(starts[classes[1]]), all.row(starts[classes[1] + 1]));
    return {out.data(), Index(out.size()) / all.columns, all.columns};
  }

  void fill_regulariser(const SolvePrimal<T>& op, Matrix<const T> basis) {
    const Index width = basis.rows;
    const std::vector<double> wide(basis.data, basis.row(width));
    const Samples<double> rows{{wide.data(), width, basis.columns}};
    std::vector<double> entries(width * width), means(width);
    run(kOneThread, Gram<double>{{op.kernel, rows, rows}, entries.data()});
    ones_.assign(width, 1);
    for (Index i = 0; i < width; ++i) {
      means[i] = wide_dot(&entries[i * width], ones_.data(), width) / double(width);
    }
    const double mean = std::accumulate(means.begin(), means.end(), 0.0) / double(width);
    double trace = 0;
    for (Index i = 0; i < width; ++i) {
      double* row = regulariser.row(i);
      for (Index j = 0; j < width; ++j)
        row[j] = entries[i * width + j] - means[i] - means[j] + mean;
      trace += row[i];
    }
    // Equal rows have no spread at all, and then any jitter serves.
    const double jitter = op.jitter * (trace == 0 ? 1 : trace / double(width));
    for (Index i = 0; i < width; ++i) regulariser.row(i)[i] += jitter;
  }

  bool has_basis_ = false;
  std::vector<T> rows_, basis_;
  std::vector<double> ones_;
  Buffer<T> values_;
  Symmetric root_;
};

}  // namespace vcfast::VCFAST_ISA
