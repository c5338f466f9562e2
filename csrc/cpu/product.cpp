// K times weights, without storing K. The floor is the arithmetic of K's entries.
#include "cpu/backend.h"
#include "cpu/panel_sums.h"

namespace vcfast::VCFAST_ISA {
namespace {

// Returns whether x has too few rows to take the lanes. One or two would leave most of them empty,
// and less than a panel would not repay the median form's list of all terms of z.
template <class T>
bool has_few_rows(const Product<T>& op) {
  const bool lists_terms = op.centre && op.kernel.measure == Measure::manhattan;
  return !op.x.is_sparse() && op.x.rows <= (lists_terms ? kPanelRows<T> : 2);
}

template <class T>
void multiply_stored(const Context& context, const Product<T>& op) {
  const int threads = threads_for(context.threads, double(op.x.rows) * double(op.x.columns));
  parallel_ranges(threads, op.x.rows, 1, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) op.out[i] = wide_dot(op.x.row(i), op.weights, op.x.columns);
  });
}

// Gram gives the lanes to z. The sums then round as add_weighted's do, so that a row has the same
// bits alone as among many.
template <class T>
void multiply_few_rows(const Context& context, const Product<T>& op) {
  const Buffer<T> entries(op.x.rows * op.z.rows);
  run(context, Gram<T>{op, entries.data()});
  parallel_for(1, op.x.rows, [&](Index i) {
    op.out[i] = 0;
    for (Index begin = 0; begin < op.z.rows; begin += kChunkRows) {
      Vec<T> part{};
      for (Index j = begin; j < std::min(begin + kChunkRows, op.z.rows); ++j) {
        part = multiply_add(op.weights[j], splat(entries[i * op.z.rows + j]), part);
      }
      op.out[i] += part[0];
    }
  });
}

template <class T, class Profile>
VCFAST_INLINE void add_weighted(const T* weights, Index count, Profile profile,
                                PanelSums<T>& sums) {
  Vec<T> parts[kPanelVectors] = {};
  for (Index j = 0; j < count; ++j) {
    VCFAST_UNROLL
    for (int v = 0; v < kPanelVectors; ++v) {
      const Vec<T> values = profile(load(sums.values + j * kPanelRows<T> + v * kLanes<T>));
      parts[v] = multiply_add(weights[j], values, parts[v]);
    }
  }
  for (int v = 0; v < kPanelVectors; ++v) sums.add(0, v, parts[v]);
}

template <class T, class Profile>
VCFAST_INLINE void add_precisely(const double* weights, Index count, Profile profile,
                                 PanelSums<T>& sums) {
  constexpr int kWideVectors = kLanes<T> / kLanes<double>;
  Vec<double> parts[kPanelVectors][kWideVectors] = {};
  for (Index j = 0; j < count; ++j) {
    VCFAST_UNROLL
    for (int v = 0; v < kPanelVectors; ++v) {
      const Vec<T> values = profile(load(sums.values + j * kPanelRows<T> + v * kLanes<T>));
      VCFAST_UNROLL
      for (int w = 0; w < kWideVectors; ++w) {
        parts[v][w] +=
            weights[j] * widen<T>(reinterpret_cast<const T*>(&values) + w * kLanes<double>);
      }
    }
  }
  for (int v = 0; v < kPanelVectors; ++v) {
    for (int w = 0; w < kWideVectors; ++w) {
      sums.add_wide(0, v * kLanes<T> + w * kLanes<double>, parts[v][w]);
    }
  }
}

// Calls add(begin, count, sums) with the measures of each chunk of z in sums.values.
template <class T, class Add>
void multiply(const Context& context, const Operands<T>& op, double* out, const Add& add) {
  const int threads =
      threads_for(context.threads, kernel_work(op.x.rows, op.z.rows, width_of(op.z) + 1));
  with_form(op, op.z, op.x, threads, [&](const auto& form) {
    for_each_panel<T>(threads, form, op.x.rows, 1, [&](auto& panel, PanelSums<T>& sums) {
      for (Index begin = 0; begin < op.z.rows; begin += kChunkRows) {
        const Index count = std::min(kChunkRows, op.z.rows - begin);
        form.measure(begin, begin + count, panel, sums.values);
        add(begin, count, sums);
      }
      for (Index r = 0; r < sums.rows; ++r) out[sums.first + r] = sums.total(0, r);
    });
  });
}

}  // namespace

template <class T>
void run(const Context& context, const Product<T>& op) {
  if (op.kernel.measure == Measure::stored) return multiply_stored(context, op);
  if (has_few_rows(op)) return multiply_few_rows(context, op);
  multiply(context, op, op.out, [&](Index begin, Index count, PanelSums<T>& sums) {
    with_profile<T>(op.kernel,
                    [&](auto profile) { add_weighted(op.weights + begin, count, profile, sums); });
  });
}

template <class T>
void run(const Context& context, const PreciseProduct<T>& op) {
  multiply(context, op, op.out, [&](Index begin, Index count, PanelSums<T>& sums) {
    with_profile<T>(op.kernel,
                    [&](auto profile) { add_precisely(op.weights + begin, count, profile, sums); });
  });
}

VCFAST_INSTANTIATE(Product);
VCFAST_INSTANTIATE(PreciseProduct);

}  // namespace vcfast::VCFAST_ISA
