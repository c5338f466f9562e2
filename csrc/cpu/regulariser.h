// The regulariser R of one pair (PrimalBatch of operations.h), and the constraint on its weights.
#pragma once

#include "cpu/symmetric.h"
#include "cpu/vectors.h"

namespace vcfast::VCFAST_ISA {

// Vectors and matrices have a last entry for the intercept, which is neither charged nor
// constrained.
class Regulariser {
 public:
  template <class Passes>
  Regulariser(const Passes& passes, double jitter, int threads)
      : width_(passes.shape.width), has_basis_(passes.shape.has_basis), threads_(threads) {
    if (!has_basis_) return;
    const Vector gram = passes.basis_gram();
    matrix_.set_zero(width_ + 1, threads);
    for (Index i = 0; i < width_; ++i) std::copy_n(&gram[i * width_], width_, matrix_.row(i));
    matrix_.centre(width_);
    double trace = 0;
    for (Index i = 0; i < width_; ++i) trace += matrix_.row(i)[i];
    // A basis of equal rows has no spread, and then any jitter serves.
    const double spread = trace == 0 ? 1 : trace / double(width_);
    for (Index i = 0; i < width_; ++i) matrix_.row(i)[i] += jitter * spread;
    matrix_.mirror();
    root_ = matrix_;
    root_.factor(DBL_EPSILON);
  }

  // Returns R v.
  Vector times(const Vector& vector) const {
    Vector product = vector;
    product[width_] = 0;
    if (!has_basis_) return product;
    const int threads = threads_for(threads_, double(width_ * width_));
    parallel_ranges(threads, width_, 1, [&](Index begin, Index end) {
      for (Index i = begin; i < end; ++i) product[i] = wide_dot(matrix_.row(i), &vector[0], width_);
    });
    return product;
  }

  // Returns v' R^-1 v, for a v whose last entry is 0.
  double inverse_norm_sq(Vector vector) const {
    if (has_basis_) root_.solve_lower(vector.data());
    return dot(threads_, vector, vector);
  }

  // Projects onto the weights that are allowed.
  void constrain(double* weights) const {
    if (has_basis_) subtract_mean(weights, width_);
  }

  // Turns the loss's Hessian into the objective's: projects it likewise, and adds R.
  void complete(Symmetric& hessian) const {
    if (has_basis_) hessian.centre(width_);
    for (Index i = 0; i < width_; ++i) {
      double* row = hessian.row(i);
      if (has_basis_) {
        for (Index j = i; j < width_; ++j) row[j] += matrix_.row(i)[j];
      } else {
        row[i] += 1;
      }
    }
  }

  // Adds the basis rows to a loss's Hessian, each with that weight. Row i of R is row i's centred
  // phi.
  void add_basis_rows(double weight, Symmetric& hessian) const {
    const Vector weights(Symmetric::kMostProducts, weight);
    for (Index i = 0; has_basis_ && i < width_; i += Symmetric::kMostProducts) {
      const Index count = std::min(Symmetric::kMostProducts, width_ - i);
      hessian.add_products(matrix_.row(i), weights.data(), count);
    }
  }

 private:
  Index width_;
  bool has_basis_;
  int threads_;
  Symmetric matrix_, root_;
};

}  // namespace vcfast::VCFAST_ISA
