// From the pairs' solutions to a derivative with respect to the Gram matrix.
#include <numeric>

#include "cpu/backend.h"
#include "cpu/memory.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace vcfast::VCFAST_ISA {
namespace {

// A row's weights against all classes lie down a column of the table. Reading this many rows'
// columns together uses whole cache lines.
constexpr Index kStripRows = 8;
constexpr Index kAheadClasses = 8;  // the processor cannot foresee so long a stride

template <class T>
class GradientStrip {
 public:
  void fill(const GramGradient<T>& op, const Index* class_of, Index begin, Index end) {
    const Index classes = *op.classes.count;
    const Index n = op.out.rows;
    factors_.reserve(kStripRows * classes);
    for (Index other = 0; other < classes; ++other) {
      const Index ahead = std::min(other + kAheadClasses, classes - 1);
      __builtin_prefetch(op.weights + ahead * n + begin);
      __builtin_prefetch(op.grad_distance_sq + pair_count(ahead) +
                         std::min(class_of[begin], ahead));
      for (Index i = begin; i < end; ++i) {
        const Index own = class_of[i];
        factors_[(i - begin) * classes + other] =
            own == other ? 0
                         : op.grad_distance_sq[pair_number(own, other)] * op.weights[other * n + i];
      }
    }
    for (Index i = begin; i < end; ++i) fill_row(op, class_of, i, &factors_[(i - begin) * classes]);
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
    if (own_size == 1) {
      out[i] = T(std::reduce(factors, factors + classes));
    } else if (own_size <= kLanes<double>) {
      Vec<double> sums{};
      for (Index c = 0; c < classes; ++c) {
        if (factors[c] != 0)
          sums += factors[c] * load_up_to(op.weights + c * n + own_begin, own_size);
      }
      for (Index j = 0; j < own_size; ++j) out[own_begin + j] = T(sums[j]);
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
    std::fill(out + kept, out + n, T(0));

    if (!op.ball_weights) return;
    const double factor = *op.grad_radius_sq * op.ball_weights[i];
    if (factor == 0) return;
    for (Index j = 0; j < kept; ++j) out[j] -= T(factor * op.ball_weights[j]);
    out[i] += T(factor);
  }

  Buffer<double> factors_;
  Buffer<double> sums_;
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
