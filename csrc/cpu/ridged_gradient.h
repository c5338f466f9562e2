// The gradient of RidgedLoss for small classes: 2 C x, with C as in GramGradient. It builds the
// coefficients of one band of rows at a time, one row to a lane, so C is never stored.
#pragma once

#include "cpu/ridged_batch.h"

namespace vcfast::VCFAST_ISA {

template <class T>
class GradientByBands {
 public:
  using Lanes = Vec<T>;

  // `weights` is laid out as Batch::weights, with room for a vector more.
  GradientByBands(const RidgedBatch<T>& batch, const T* weights, const double* grad_distance_sq,
                  double grad_scatter)
      : batch_(batch),
        weights_(weights),
        grad_distance_sq_(grad_distance_sq),
        grad_scatter_(T(grad_scatter)),
        class_of_(batch.kept()) {
    for (Index c = 0; c < batch.count; ++c)
      std::fill_n(&class_of_[batch.starts[c]], batch.size(c), c);
  }

  // In multiply-adds of vectors.
  static double work(const RidgedBatch<T>& batch) {
    return double(batch.kept()) * double(batch.kept()) * double(batch.width) / kLanes<T>;
  }

  void write(const RidgedLoss<T>& op, int threads) const {
    const Index n = batch_.kept(), vectors = ceil_div(batch_.width, kLanes<T>);
    parallel_for_with<Buffer<Lanes>>(
        threads_for(threads, work(batch_)), ceil_div(n, kLanes<T>),
        [&](Buffer<Lanes>& memory, Index band) {
          Lanes* coefficients = memory.reserve(n + kLanes<T> + batch_.count + kLanes<T> * vectors);
          Lanes *pulls = coefficients + n + kLanes<T>, *gradients = pulls + batch_.count;
          const Index top = band * kLanes<T>, rows = std::min<Index>(kLanes<T>, n - top);
          take_coefficients(top, pulls, coefficients);
          multiply(coefficients, gradients);
          for (Index i = top; i < top + rows; ++i)
            batch_.write_gradient(op, i, gradients + (i - top) * vectors);
        });
  }

 private:
  // So many rows and their coefficients stay in the first-level cache.
  static constexpr Index kDepth = 128;

  // pulls[b] is each row's weight against class b, times twice that pair's derivative.
  void take_coefficients(Index top, Lanes* pulls, Lanes* coefficients) const {
    const Index n = batch_.kept(), k = batch_.count;
    Index own[kLanes<T>];
    Lanes classes{};
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      own[lane] = class_of_[std::min(top + lane, n - 1)];
      classes[lane] = T(own[lane]);
    }
    for (Index b = 0; b < k; ++b) {
      constexpr Index kAhead = 8;  // the processor cannot foresee so long a stride
      prefetch(weights_, (b + kAhead) * n + top);
      prefetch(weights_, (b + kAhead) * n + top + kLanes<T> - 1);
      prefetch(grad_distance_sq_, pair_number(own[0], b + kAhead));
      prefetch(grad_distance_sq_, pair_number(own[kLanes<T> - 1], b + kAhead));
      alignas(Lanes) T derivatives[kLanes<T>];
      for (int lane = 0; lane < kLanes<T>; ++lane) {
        derivatives[lane] = own[lane] == b ? 0 : T(grad_distance_sq_[pair_number(own[lane], b)]);
      }
      pulls[b] = 2 * load(derivatives) * load(weights_ + b * n + top);
    }

    // Rows of two classes meet in one pair.
    for (Index first = 0; first < n; first += kLanes<T>) {
      Lanes against_own[kLanes<T>];
      VCFAST_UNROLL
      for (int lane = 0; lane < kLanes<T>; ++lane)
        against_own[lane] = load(weights_ + own[lane] * n + first);
      transpose<T>(against_own);
      VCFAST_UNROLL
      for (int j = 0; j < kLanes<T>; ++j) {
        coefficients[first + j] = -pulls[class_of_[std::min(first + j, n - 1)]] * against_own[j];
      }
    }
    // Rows of one class meet in all of its pairs, and in the scatter.
    const Index begin = batch_.starts[own[0]], end = batch_.starts[own[kLanes<T> - 1] + 1];
    multiply_lanes(weights_ + begin, end - begin, kOne, k, n, pulls, [&](Index at, Lanes sum) {
      const Index j = begin + at, c = class_of_[j];
      const Lanes is_diagonal = lane_numbers<T>() == T(j - top) ? splat(T(1)) : Lanes{};
      sum += 2 * grad_scatter_ * (is_diagonal - 1 / T(batch_.size(c)));
      coefficients[j] = classes == T(c) ? sum : coefficients[j];
    });
  }

  void multiply(const Lanes* coefficients, Lanes* gradients) const {
    const Index n = batch_.kept(), vectors = ceil_div(batch_.width, kLanes<T>);
    std::fill_n(gradients, kLanes<T> * vectors, Lanes{});
    for (Index first = 0; first < n; first += kDepth) {
      // Features past a row's end are never used.
      const T* rows = batch_.row(first);
      multiply_columns(
          reinterpret_cast<const T*>(coefficients + first), kLanes<T>, kOne,
          std::min(kDepth, n - first), kWholeVector<T>, vectors,
          [rows, width = batch_.width](Index j, Index v) {
            return load(rows + j * width + v * kLanes<T>);
          },
          [&](Index i, Index v, Lanes sum) { gradients[i * vectors + v] += sum; });
    }
  }

  const RidgedBatch<T>& batch_;
  const T* weights_;
  const double* grad_distance_sq_;
  T grad_scatter_;
  std::vector<Index> class_of_;
};

}  // namespace vcfast::VCFAST_ISA
