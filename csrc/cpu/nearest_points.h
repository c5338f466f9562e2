// The linear kernel's gradient through the hulls' nearest points, instead of GramGradient and
// LinearGradient. With p_ab the point of class a that is nearest to b, row i of class a gets
//   2 sum over b of grad_distance_sq_ab weights[b, i] (p_ab - p_ba),
// which takes two multiply-adds for each class where the matrix takes one for each row.
#pragma once

#include "cpu/memory.h"
#include "cpu/strips.h"
#include "operations.h"

namespace vcfast::VCFAST_ISA {

template <class T>
class NearestPoints {
 public:
  static bool pays(const GramGradient<T>& pairs) {
    constexpr Index kMostClasses = 128;  // a strip of all points stays in the second-level cache
    const Index classes = *pairs.classes.count;
    return !pairs.ball_weights && 1 < classes && classes <= kMostClasses &&
           5 * classes <= pairs.out.rows;
  }

  NearestPoints(const GramGradient<T>& pairs, const LinearGradient<T>& linear)
      : x_(linear.x),
        grad_x_(linear.grad_x),
        starts_(pairs.classes.starts),
        classes_(*pairs.classes.count),
        weights_(classes_ * x_.rows),
        factors_(x_.rows * classes_) {
    const Index n = x_.rows;
    double heaviest = 0;
    for (Index b = 0; b < classes_; ++b) {
      for (Index a = 0; a < classes_; ++a) {
        const double derivative = a == b ? 0 : pairs.grad_distance_sq[pair_number(a, b)];
        for (Index i = starts_[a]; i < starts_[a + 1]; ++i) {
          const double weight = a == b ? 0 : pairs.weights[b * n + i];
          const double factor = derivative * weight;
          weights_[b * n + i] = T(weight);
          factors_[i * classes_ + b] = T(a < b ? factor : -factor);
          if (std::abs(factor) > heaviest) heaviest = std::abs(factor), origin_ = x_.row(i);
        }
      }
    }
  }

  void write_gradient(int threads) const {
    threads = threads_for(threads, kernel_work(x_.rows, 4 * classes_, x_.columns));
    parallel_for_with<Buffer<T>>(
        threads, ceil_div(x_.columns, kWidth), [&](Buffer<T>& memory, Index number) {
          write_strip(number * kWidth,
                      memory.reserve((x_.rows + pair_count(classes_ + 1) + classes_) * kWidth));
        });
  }

 private:
  static constexpr Index kWidth = kPanelRows<T>;

  void write_strip(Index left, T* strip) const {
    const Index k = classes_, columns = x_.columns;
    T *by_pair = strip + x_.rows * kWidth, *differences = by_pair + pair_count(k + 1) * kWidth;
    const auto point_of = [&](Index a, Index b) {
      return by_pair + (a == b ? pair_count(k) + a : pair_number(a, b)) * kWidth;
    };
    pack_strip(x_, origin_, left, strip);
    // Each pair gets its earlier class's point, less its later one's. Zeros follow the pairs.
    for (Index a = 0; a < k; ++a) {
      for (Index top = 0; top < k; top += kStripTileRows) {
        multiply_strip<T>({weights_.data(), k, x_.rows}, top, strip, starts_[a], starts_[a + 1],
                          [&](Index b, Index at, Vec<T> point) {
                            T* out = point_of(a, b) + at;
                            store(out, b >= a ? point : load(out) - point);
                          });
      }
    }
    for (Index a = 0; a < k; ++a) {
      for (Index b = 0; b < k; ++b) std::copy_n(point_of(a, b), kWidth, differences + b * kWidth);
      for (Index top = starts_[a]; top < starts_[a + 1]; top += kStripTileRows) {
        multiply_strip<T>({factors_.data(), starts_[a + 1], k}, top, differences, 0, k,
                          [&](Index i, Index at, Vec<T> sums) {
                            if ((at += left) >= columns) return;
                            store_up_to(grad_x_ + i * columns + at, sums, columns - at);
                          });
      }
    }
  }

  Matrix<const T> x_;
  T* grad_x_;
  const Index* starts_;
  Index classes_;
  Buffer<T> weights_;  // [classes, rows]
  Buffer<T> factors_;  // [rows, classes]: the weights times their pairs' derivatives, with signs
  // A row that matters. From the origin, or from an outlier, round-off could be all there is.
  const T* origin_ = x_.data;
};

}  // namespace vcfast::VCFAST_ISA
