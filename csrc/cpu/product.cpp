// K times weights, without storing K. The floor is the arithmetic of K's entries.
#include "cpu/backend.h"
#include "cpu/panel_sums.h"

namespace vcfast::VCFAST_ISA {
namespace {

template <class T>
void multiply_stored(const Context& context, const Product<T>& op) {
  const Index length = op.x.columns;
  const int threads = threads_for(context.threads, double(op.x.rows) * double(length));
  Buffer<T> weights(length);
  for (Index column = 0; column < op.weights.columns; ++column) {
    for (Index j = 0; j < length; ++j) weights[j] = op.weights.row(j)[column];
    parallel_ranges(threads, op.x.rows, 1, [&](Index begin, Index end) {
      for (Index i = begin; i < end; ++i) {
        op.out[i * op.weights.columns + column] = wide_dot(op.x.row(i), weights.data(), length);
      }
    });
  }
}

// Adds the chunk's values, times one column of the weights, to that column's sum.
template <class T, class Profile>
VCFAST_INLINE void add_weighted(const Product<T>& op, Index begin, Index count, Index column,
                                Profile profile, PanelSums<T>& sums) {
  Vec<T> parts[kPanelVectors] = {};
  for (Index j = 0; j < count; ++j) {
    const T weight = op.weights.row(begin + j)[column];
    VCFAST_UNROLL
    for (int v = 0; v < kPanelVectors; ++v) {
      parts[v] += weight * profile(load(sums.values + j * kPanelRows<T> + v * kLanes<T>));
    }
  }
  for (int v = 0; v < kPanelVectors; ++v) sums.add(column, v, parts[v]);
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
void multiply(const Context& context, const Operands<T>& op, Index columns, double* out,
              const Add& add) {
  const int threads =
      threads_for(context.threads, kernel_work(op.x.rows, op.z.rows, width_of(op.z) + columns));
  with_form(op, op.z, op.x, threads, [&](const auto& form) {
    for_each_panel<T>(threads, form, op.x.rows, columns, [&](auto& panel, PanelSums<T>& sums) {
      for (Index begin = 0; begin < op.z.rows; begin += kChunkRows) {
        const Index count = std::min(kChunkRows, op.z.rows - begin);
        form.measure(begin, begin + count, panel, sums.values);
        add(begin, count, sums);
      }
      for (Index r = 0; r < sums.rows; ++r) {
        for (Index c = 0; c < columns; ++c) out[(sums.first + r) * columns + c] = sums.total(c, r);
      }
    });
  });
}

}  // namespace

template <class T>
void run(const Context& context, const Product<T>& op) {
  if (op.kernel.measure == Measure::stored) return multiply_stored(context, op);

  const Index columns = op.weights.columns;
  multiply(context, op, columns, op.out, [&](Index begin, Index count, PanelSums<T>& sums) {
    if (columns == 1) {
      return with_profile<T>(
          op.kernel, [&](auto profile) { add_weighted(op, begin, count, 0, profile, sums); });
    }
    apply_profile(op.kernel, sums.values, count * kPanelRows<T>, sums.values);
    for (Index column = 0; column < columns; ++column) {
      add_weighted(op, begin, count, column, [](Vec<T> value) { return value; }, sums);
    }
  });
}

template <class T>
void run(const Context& context, const PreciseProduct<T>& op) {
  multiply(context, op, 1, op.out, [&](Index begin, Index count, PanelSums<T>& sums) {
    with_profile<T>(op.kernel,
                    [&](auto profile) { add_precisely(op.weights + begin, count, profile, sums); });
  });
}

VCFAST_INSTANTIATE(Product);
VCFAST_INSTANTIATE(PreciseProduct);

}  // namespace vcfast::VCFAST_ISA
