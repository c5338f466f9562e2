// The gradient of minus the log evidence of a Gaussian process on a small batch of rows.
//
// With A = signal K + noise I and targets Y, the loss is (log det A + tr(Y' A^-1 Y)) / 2, whose
// derivative by A is (A^-1 - A^-1 Y Y' A^-1) / 2. The floor is the inverse, at rows^3 / 2.
#pragma once

#include <vector>

#include "cpu/memory.h"
#include "cpu/tile.h"

namespace vcfast::VCFAST_ISA {

template <class T, Measure measure>
class Evidence {
 public:
  static constexpr Index kRows = 128;
  // Of the signal. It is added to the noise, and bounds the condition.
  static constexpr double kLeastNoise = 1e-3;

  explicit Evidence(Index features)
      : by_feature(features), features_(features), x_(features * kRows) {}

  // After differentiate(), by the logarithms of each feature's weight in the measure, and of these.
  std::vector<double> by_feature;
  double by_signal = 0, by_noise = 0;

  // Takes at most kRows rows. The targets are their classes' indicators, centred, over `unit`.
  void differentiate(Matrix<const T> x, const Index* codes, const std::vector<Index>& rows,
                     const T* scales, double unit, double signal, double noise) {
    size_ = Index(rows.size());
    std::fill_n(x_.data(), features_ * kRows, T(0));
    for (Index i = 0; i < size_; ++i) {
      for (Index f = 0; f < features_; ++f) x_[f * kRows + i] = x.row(rows[i])[f] * scales[f];
    }
    fill_matrices(T(signal), T(noise + kLeastNoise * signal));
    invert();
    const Index classes = subtract_solved(codes, rows, unit);
    // The classes are not independent draws, so they count as the root of their number.
    take_derivatives(std::sqrt(double(std::max<Index>(classes - 1, 1))) / 2, noise);
  }

 private:
  using V = Vec<T>;
  static constexpr int kStripVectors = 4, kPivots = 4;
  static constexpr Index kStrip = kStripVectors * kLanes<T>;

  // Only the lower triangles count. A row is computed up to the end of the diagonal's strip.
  static Index end_of_row(Index i) { return round_up(i + 1, kStrip); }

  void fill_matrices(T signal, T noise) {
    for (Index i = 0; i < size_; ++i) {
      for (Index left = 0; left < end_of_row(i); left += kStrip) {
        V sums[kStripVectors] = {};
        for (const T* line = x_.data(); line < x_.data() + features_ * kRows; line += kRows) {
          VCFAST_UNROLL
          for (int v = 0; v < kStripVectors; ++v) {
            const V others = load(line + left + v * kLanes<T>);
            sums[v] = add_feature<measure, T>(sums[v], splat(line[i]), others);
          }
        }
        for (int v = 0; v < kStripVectors; ++v) {
          const Index at = i * kRows + left + v * kLanes<T>;
          store(&kernel_[at], signal * Exponential<T>(-sums[v]).value());
          store(&inverse_[at], load(&kernel_[at]));
        }
      }
      inverse_[i * kRows + i] += noise;
    }
  }

  T& lower(Index i, Index j) const { return inverse_[std::max(i, j) * kRows + std::min(i, j)]; }

  // Sweeps every pivot, which leaves minus the inverse. A few are swept among their own rows first,
  // so that one pass over the matrix serves them all.
  void invert() {
    for (Index first = 0; first < size_; first += kPivots) {
      const int count = int(std::min<Index>(kPivots, size_ - first));
      alignas(64) T own[kPivots][kRows] = {}, lines[kPivots][kRows] = {};
      T inverses[kPivots] = {};
      for (int p = 0; p < count; ++p) {
        for (Index j = 0; j < size_; ++j) own[p][j] = lower(first + p, j);
      }
      for (int p = 0; p < count; ++p) {
        const T inverse = inverses[p] = 1 / own[p][first + p];
        std::copy_n(own[p], kRows, lines[p]);
        for (int q = 0; q < count; ++q) {
          const T factor = q == p ? -inverse : lines[p][first + q] * inverse;
          for (Index j = 0; j < kRows; j += kLanes<T>) {
            store(own[q] + j, (q == p ? V{} : load(own[q] + j)) - factor * load(lines[p] + j));
          }
          own[q][first + p] = factor;
        }
      }
      for (Index i = 0; i < size_; ++i) {
        T factors[kPivots];
        for (int p = 0; p < kPivots; ++p) factors[p] = lines[p][i] * inverses[p];
        for (Index j = 0; j <= i; j += kLanes<T>) {
          V entries = load(&inverse_[i * kRows + j]);
          VCFAST_UNROLL
          for (int p = 0; p < kPivots; ++p) entries -= factors[p] * load(lines[p] + j);
          store(&inverse_[i * kRows + j], entries);
        }
      }
      for (int p = 0; p < count; ++p) {
        for (Index j = 0; j < size_; ++j) lower(first + p, j) = own[p][j];
      }
    }
  }

  // Leaves A^-1 Y Y' A^-1 - A^-1 in place of -A^-1, and returns how many classes there are.
  Index subtract_solved(const Index* codes, const std::vector<Index>& rows, double unit) {
    std::vector<Index> classes, places(size_);
    for (Index i = 0; i < size_; ++i) {
      places[i] = std::find(classes.begin(), classes.end(), codes[rows[i]]) - classes.begin();
      if (places[i] == Index(classes.size())) classes.push_back(codes[rows[i]]);
    }
    const Index count = Index(classes.size());
    std::vector<T> solved((count + 1) * kRows), shares(count);
    T* totals = &solved[count * kRows];
    for (Index i = 0; i < size_; ++i) {
      shares[places[i]] += T(1) / T(size_);
      for (Index j = 0; j < size_; ++j) solved[places[i] * kRows + j] += lower(i, j);
    }
    for (Index at = 0; at < count * kRows; ++at) totals[at % kRows] += solved[at];
    for (Index c = 0; c < count; ++c) {
      T* line = &solved[c * kRows];
      for (Index j = 0; j < size_; ++j) line[j] = (line[j] - shares[c] * totals[j]) / T(unit);
      for (Index i = 0; i < size_; ++i) {
        for (Index j = 0; j <= i; j += kLanes<T>) {
          T* entries = &inverse_[i * kRows + j];
          store(entries, load(entries) + line[i] * load(line + j));
        }
      }
    }
    return count;
  }

  void take_derivatives(double factor, double noise) {
    // From here the kernel's entries are times their derivatives, and zero from the diagonal on.
    double on_diagonal = 0, trace = 0;
    V below{};
    for (Index i = 0; i < size_; ++i) {
      trace += inverse_[i * kRows + i];
      on_diagonal += inverse_[i * kRows + i] * kernel_[i * kRows + i];
      for (Index j = 0; j < end_of_row(i); j += kLanes<T>) {
        const V terms = load(&kernel_[i * kRows + j]) * load(&inverse_[i * kRows + j]);
        store(&kernel_[i * kRows + j], lane_numbers<T>() < T(i - j) ? terms : V{});
        below += load(&kernel_[i * kRows + j]);
      }
    }
    by_signal = -factor * (on_diagonal + 2 * lane_sum(below));
    by_noise = -factor * trace * noise;
    for (Index f = 0; f < features_; ++f) {
      const T* line = &x_[f * kRows];
      V sums[kStripVectors] = {};
      for (Index i = 0; i < size_; ++i) {
        for (Index left = 0; left < end_of_row(i); left += kStrip) {
          VCFAST_UNROLL
          for (int v = 0; v < kStripVectors; ++v) {
            const Index j = left + v * kLanes<T>;
            const V gap = load(line + j) - line[i];
            sums[v] += load(&kernel_[i * kRows + j]) *
                       (measure == Measure::manhattan ? magnitude<T>(gap) : gap * gap);
          }
        }
      }
      by_feature[f] = 2 * factor * lane_sum(sums[0] + sums[1] + sums[2] + sums[3]);
    }
  }

  Index features_, size_ = 0;
  Buffer<T> x_;  // [features, kRows], scaled
  Buffer<T> kernel_{kRows * kRows}, inverse_{kRows * kRows};
};

}  // namespace vcfast::VCFAST_ISA
