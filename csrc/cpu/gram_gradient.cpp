// From the pairs' solutions to a derivative with respect to the Gram matrix.
#include "cpu/backend.h"
#include "cpu/memory.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace vcfast::VCFAST_ISA {
namespace {

// A row's weights against all classes lie down a column of the table. Reading this many rows'
// columns together uses whole cache lines.
constexpr Index kStripRows = 16;
constexpr Index kAheadClasses = 8;  // the processor cannot foresee so long a stride
// A class up to this size has the block of its own rows summed in vectors of rivals, not of rows.
constexpr Index kFewRows = 4;

template <class T>
class GradientStrip {
 public:
  void fill(const GramGradient<T>& op, const Index* class_of, Index begin, Index end) {
    const Index classes = *op.classes.count, n = op.out.rows;
    first_ = std::max<Index>(begin - (kFewRows - 1), 0);
    const Index last = std::min(end + kFewRows - 1, op.classes.starts[classes]);
    double* weights = weights_.reserve((last - first_) * classes);
    for (Index other = 0; other < classes; ++other) {
      const double* ahead = op.weights + std::min(other + kAheadClasses, classes - 1) * n;
      for (Index i = first_; i < last; i += 8) __builtin_prefetch(ahead + i);
      for (Index i = first_; i < last; ++i) {
        weights[(i - first_) * classes + other] =
            class_of[i] == other ? 0 : op.weights[other * n + i];
      }
    }
    double *derivatives = derivatives_.reserve(classes), *factors = factors_.reserve(classes);
    for (Index i = begin; i < end; ++i) {
      if (const Index own = class_of[i]; i == begin || own != class_of[i - 1]) {
        std::copy_n(op.grad_distance_sq + pair_count(own), own, derivatives);
        derivatives[own] = 0;
        for (Index c = own + 1; c < classes; ++c) {
          derivatives[c] = op.grad_distance_sq[pair_count(c) + own];
        }
      }
      const double* own_weights = weights + (i - first_) * classes;
      for (Index c = 0; c < classes; ++c) factors[c] = derivatives[c] * own_weights[c];
      fill_row(op, class_of, i, factors);
    }
  }

 private:
  // factors[c] is row i's weight against class c, times that pair's derivative.
  void fill_row(const GramGradient<T>& op, const Index* class_of, Index i, const double* factors) {
    const Index classes = *op.classes.count;
    const Index n = op.out.rows, kept = op.classes.starts[classes];
    const Index own_begin = op.classes.starts[class_of[i]];
    const Index own_end = op.classes.starts[class_of[i] + 1];
    const double* against_own = op.weights + class_of[i] * n;
    T* out = op.out.row(i);

    // The block of a row's own class holds a term from each of its pairs, so the row sums to zero.
    for (Index j = 0; j < own_begin; ++j) out[j] = T(-factors[class_of[j]] * against_own[j]);
    for (Index j = own_end; j < kept; ++j) out[j] = T(-factors[class_of[j]] * against_own[j]);
    const Index own_size = own_end - own_begin;
    if (own_size <= kFewRows) {
      for (Index j = own_begin; j < own_end; ++j) {
        out[j] = T(wide_dot(factors, &weights_[(j - first_) * classes], classes));
      }
    } else {
      double* sums = sums_.reserve(own_size);
      std::fill_n(sums, own_size, 0.0);
      for (Index c = 0; c < classes; ++c) {
        if (factors[c] == 0) continue;
        const double* weights = op.weights + c * n + own_begin;
        for (Index j = 0; j < own_size; ++j) sums[j] += factors[c] * weights[j];
      }
      std::copy_n(sums, own_size, out + own_begin);
    }
    for (Index j = own_begin; op.grad_scatter && j < own_end; ++j) {
      out[j] += T(*op.grad_scatter * scatter_coefficient(i == j, own_size));
    }
    std::fill(out + kept, out + n, T(0));

    if (!op.ball_weights) return;
    const double factor = *op.grad_radius_sq * op.ball_weights[i];
    if (factor == 0) return;
    for (Index j = 0; j < kept; ++j) out[j] -= T(factor * op.ball_weights[j]);
    out[i] += T(factor);
  }

  Index first_;             // the first row of weights_
  Buffer<double> weights_;  // [rows, classes], for the strip and the rest of its small classes
  Buffer<double> derivatives_, factors_, sums_;
};

}  // namespace

template <class T>
void run(const Context& context, const GramGradient<T>& op) {
  const Index* starts = op.classes.starts;
  const Index n = op.out.rows, kept = starts[*op.classes.count];
  Buffer<Index> class_of(kept);
  for (Index c = 0; c < *op.classes.count; ++c) {
    std::fill(class_of.data() + starts[c], class_of.data() + starts[c + 1], c);
  }
  prefer_huge_pages(op.out.data, n * n);
  const int threads = threads_for(context.threads, 4.0 * double(n) * double(n));
  parallel_for_with<GradientStrip<T>>(
      threads, ceil_div(kept, kStripRows), [&](GradientStrip<T>& strip, Index task) {
        strip.fill(op, class_of.data(), task * kStripRows, std::min(kept, (task + 1) * kStripRows));
      });
  std::fill(op.out.row(kept), op.out.row(n), T(0));
}

VCFAST_INSTANTIATE(GramGradient);

}  // namespace vcfast::VCFAST_ISA
