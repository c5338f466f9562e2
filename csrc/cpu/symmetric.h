// A symmetric matrix in float64, of which the upper triangle counts, and its Cholesky factor.
#pragma once

#include <cmath>
#include <numeric>
#include <vector>

#include "cpu/parallel.h"
#include "cpu/tile.h"

namespace vcfast::VCFAST_ISA {

class Symmetric {
 public:
  // Vectors that it reads have this many entries, which are finite past the size too.
  static Index padded(Index size) { return round_up(size, kPanelRows<double>); }

  void set_zero(Index size, int threads) {
    threads_ = threads;
    size_ = size;
    entries_.assign(stride() * stride(), 0);
  }

  Index stride() const { return padded(size_); }
  double* row(Index i) { return &entries_[i * stride()]; }
  const double* row(Index i) const { return &entries_[i * stride()]; }

  // Adds the sum of factors[t] v v' for `count` vectors v, to the rows from `first` on.
  void add_products(const double* vectors, const double* factors, Index count, Index first = 0) {
    const Index step = stride();
    const Index left_over = size_ - first;
    const int threads = threads_for(threads_, double(count * left_over * left_over) / 2);
    parallel_for(threads, ceil_div(left_over, kTileRows), [&](Index task) {
      const Index top = first + task * kTileRows;
      double scaled[kMostProducts][kTileRows];
      for (Index t = 0; t < count; ++t) {
        for (int r = 0; r < kTileRows; ++r) scaled[t][r] = factors[t] * vectors[t * step + top + r];
      }
      for (Index left = top - top % kPanelRows<double>; left < size_; left += kPanelRows<double>) {
        add_tile(scaled, vectors + left, count, row(top) + left);
      }
    });
  }

  void scale(double factor) {
    for (double& entry : entries_) entry *= factor;
  }

  // Replaces the matrix A by P A P, where P centres the first `count` entries of a vector.
  void centre(Index count) {
    std::vector<double> means(size_);  // of each column's first `count` entries
    for (Index i = 0; i < count; ++i) {
      const double* own = row(i);
      for (Index j = i + 1; j < size_; ++j) means[j] += own[j];
      means[i] += std::reduce(own + i, own + count);
    }
    for (double& mean : means) mean /= double(count);
    const double overall = std::reduce(means.begin(), means.begin() + count) / double(count);
    for (Index i = 0; i < count; ++i) {
      double* own = row(i);
      for (Index j = i; j < size_; ++j) own[j] -= means[j];
      for (Index j = i; j < count; ++j) own[j] -= means[i] - overall;
    }
  }

  // Copies the upper triangle to the lower, so that whole rows can be read.
  void mirror() {
    for (Index i = 0; i < size_; ++i) {
      for (Index j = 0; j < i; ++j) row(i)[j] = row(j)[i];
    }
  }

  // Replaces the matrix by the U of U' U. A pivot keeps at least `least_share` of its entry.
  void factor(double least_share) {
    std::vector<double> floors(size_), minus_ones(kFactorRows, -1);
    for (Index i = 0; i < size_; ++i) floors[i] = std::fmax(least_share * row(i)[i], DBL_MIN);
    for (Index top = 0; top < size_; top += kFactorRows) {
      const Index end = std::min(top + kFactorRows, size_);
      for (Index i = top; i < end; ++i) {
        double* own = row(i);
        for (Index k = top; k < i; ++k) subtract(row(k)[i], row(k), i, own);
        const double pivot = std::sqrt(std::fmax(own[i], floors[i])), inverse = 1 / pivot;
        for (Index j = i + 1; j < size_; ++j) own[j] *= inverse;
        own[i] = pivot;
      }
      add_products(row(top), minus_ones.data(), end - top, end);
    }
  }

  // Multiplies a vector by the inverse of U', once the matrix is factored.
  void solve_lower(double* vector) const {
    for (Index i = 0; i < size_; ++i) subtract(vector[i] /= row(i)[i], row(i), i + 1, vector);
  }

  // Multiplies a vector by the inverse of U' U, once the matrix is factored.
  void solve(double* vector) const {
    solve_lower(vector);
    for (Index i = size_ - 1; i >= 0; --i) {
      vector[i] -= wide_dot(row(i) + i + 1, vector + i + 1, size_ - i - 1);
      vector[i] /= row(i)[i];
    }
  }

  static constexpr Index kMostProducts = 48;

 private:
  static constexpr Index kFactorRows = 16;

  void subtract(double factor, const double* from, Index begin, double* to) const {
    for (Index j = begin; j < size_; ++j) to[j] -= factor * from[j];
  }

  VCFAST_INLINE void add_tile(const double (*scaled)[kTileRows], const double* vectors, Index count,
                              double* out) const {
    const Index step = stride();
    Vec<double> sums[kTileRows][kPanelVectors] = {};
    for (Index t = 0; t < count; ++t, vectors += step) {
      VCFAST_UNROLL
      for (int r = 0; r < kTileRows; ++r) {
        VCFAST_UNROLL
        for (int v = 0; v < kPanelVectors; ++v) {
          sums[r][v] += scaled[t][r] * load(vectors + v * kLanes<double>);
        }
      }
    }
    VCFAST_UNROLL
    for (int r = 0; r < kTileRows; ++r) {
      VCFAST_UNROLL
      for (int v = 0; v < kPanelVectors; ++v) {
        double* at = out + r * step + v * kLanes<double>;
        store(at, load(at) + sums[r][v]);
      }
    }
  }

  Index size_ = 0;
  int threads_ = 1;
  std::vector<double> entries_;
};

}  // namespace vcfast::VCFAST_ISA
