// The backward pass of every kernel but the linear one. K's entries are computed again, and the
// floor is that arithmetic plus two vector operations for each entry and feature.
//
// Write k = f(gamma m) for the measure m, and factor_ij = c_ij f'(gamma m_ij). Then
//   grad_x[i] = gamma sum_j factor_ij dm_ij / dx_i,    grad_gamma[i] = sum_j factor_ij m_ij.
#include "cpu/backend.h"
#include "cpu/panel_sums.h"

namespace vcfast::VCFAST_ISA {
namespace {

// With their sums and both vectors of a panel, this many features fill the registers.
constexpr int kFeatureGroup = kVectorBytes == 64 ? 4 : 3;

// Adds the entries c[lane * lane_stride + j * step] of a panel's rows to a chunk's layout. Lanes
// from `lanes` on are undefined.
template <class T>
void add_coefficients(const T* c, Index lane_stride, Index step, Index lanes, Index count, T* out) {
  for (Index top = 0; top < lanes; top += kLanes<T>) {
    const auto add = [&](Index j, Vec<T> entries) {
      T* at = out + j * kPanelRows<T> + top;
      store(at, load(at) + entries);
    };
    if (lane_stride == 1) {
      for (Index j = 0; j < count; ++j) add(j, load_up_to(c + j * step + top, lanes - top));
    } else if (step == 1) {
      for (Index left = 0; left < count; left += kLanes<T>) {
        Vec<T> square[kLanes<T>];
        VCFAST_UNROLL
        for (int r = 0; r < kLanes<T>; ++r) {
          const T* row = c + std::min(top + r, lanes - 1) * lane_stride;
          square[r] = load_up_to(row + left, count - left);
        }
        transpose<T>(square);
        VCFAST_UNROLL
        for (int j = 0; j < kLanes<T>; ++j) {
          if (left + j < count) add(left + j, square[j]);
        }
      }
    } else {
      for (Index lane = top; lane < std::min(top + kLanes<T>, lanes); ++lane) {
        for (Index j = 0; j < count; ++j)
          out[j * kPanelRows<T> + lane] += c[lane * lane_stride + j * step];
      }
    }
  }
}

// Lays c_ij out as the chunk's values are.
template <class T>
void gather_coefficients(const Gradient<T>& op, Index first, Index begin, Index count, T* out) {
  const Index lanes = std::min<Index>(kPanelRows<T>, op.x.rows - first);
  std::fill_n(out, count * kPanelRows<T>, T(0));
  const auto add = [&](Index down, Index across) {
    add_coefficients(op.coefficients + first * down + begin * across, down, across, lanes, count,
                     out);
  };
  add(op.row_stride, op.column_stride);
  if (op.add_transpose) add(op.column_stride, op.row_stride);
}

// Replaces the chunk's measures by factors, and adds to the sum for gamma.
template <Measure measure, class T, class Coefficient>
void measures_to_factors(const Gradient<T>& op, Index count, Coefficient coefficient,
                         PanelSums<T>& sums) {
  const T gamma = op.kernel.template checked_gamma<T>();
  const T coef0 = T(op.kernel.coef0);
  const int degree = op.kernel.degree;
  Vec<T> grad_gamma[kPanelVectors] = {};
  for (Index j = 0; j < count; ++j) {
    VCFAST_UNROLL
    for (int v = 0; v < kPanelVectors; ++v) {
      const Index at = j * kPanelRows<T> + v * kLanes<T>;
      Vec<T> m = load(sums.values + at);
      Vec<T> factor = coefficient(j, at);
      if constexpr (measure == Measure::dot) {
        factor *= T(degree) * integer_power(gamma * m + coef0, degree - 1);
      } else {
        factor *= -Exponential<T>(-gamma * m).value();
        m = lesser(splat(kLargest<T>), m);  // a distance that overflowed must give 0, not 0 inf
      }
      grad_gamma[v] += factor * m;
      store(sums.values + at, factor);
    }
  }
  for (int v = 0; v < kPanelVectors; ++v) sums.add(op.x.columns, v, grad_gamma[v]);
}

// factor times dm / dx, but for the squared distance's factor of two.
template <Measure measure, class T>
VCFAST_INLINE Vec<T> times_derivative(Vec<T> factor, Vec<T> x, Vec<T> z) {
  if constexpr (measure == Measure::dot) return factor * z;
  if constexpr (measure == Measure::squared_distance) return factor * (x - z);
  return (x > z ? factor : Vec<T>{}) - (x < z ? factor : Vec<T>{});
}

template <Measure measure, int group, class T>
void add_feature_sums(Matrix<const T> chunk, Index feature, const T* panel, PanelSums<T>& sums) {
  for (; feature + group <= chunk.columns; feature += group) {
    const T* x = panel + feature * kPanelRows<T>;
    Vec<T> parts[group][kPanelVectors] = {};
    for (Index j = 0; j < chunk.rows; ++j) {
      VCFAST_UNROLL
      for (int f = 0; f < group; ++f) {
        const Vec<T> z = splat(chunk.row(j)[feature + f]);
        VCFAST_UNROLL
        for (int v = 0; v < kPanelVectors; ++v) {
          parts[f][v] +=
              times_derivative<measure, T>(load(sums.values + j * kPanelRows<T> + v * kLanes<T>),
                                           load(x + f * kPanelRows<T> + v * kLanes<T>), z);
        }
      }
    }
    VCFAST_UNROLL
    for (int f = 0; f < group; ++f) {
      VCFAST_UNROLL
      for (int v = 0; v < kPanelVectors; ++v) sums.add(feature + f, v, parts[f][v]);
    }
  }
  if constexpr (group > 1) add_feature_sums<measure, group - 1>(chunk, feature, panel, sums);
}

template <Measure measure, class T>
void differentiate_panel(const Gradient<T>& op, const T* panel, PanelSums<T>& sums) {
  const Index first = sums.first;
  for (Index begin = 0; begin < op.z.rows; begin += kChunkRows) {
    const Index count = std::min(kChunkRows, op.z.rows - begin);
    measure_against_panel<measure>(op.z, begin, begin + count, panel, sums.values);
    if (op.row_stride == 0 && !op.add_transpose) {
      const T* shared = op.coefficients + begin * op.column_stride;
      const Index stride = op.column_stride;
      measures_to_factors<measure>(
          op, count, [=](Index j, Index) { return splat(shared[j * stride]); }, sums);
    } else {
      alignas(64) T own[kChunkRows * kPanelRows<T>];
      gather_coefficients(op, first, begin, count, own);
      measures_to_factors<measure>(
          op, count, [&](Index, Index at) { return load(own + at); }, sums);
    }
    add_feature_sums<measure, kFeatureGroup>(Matrix<const T>{op.z.row(begin), count, op.z.columns},
                                             0, panel, sums);
  }

  const Index features = op.x.columns;
  const double factor = (measure == Measure::squared_distance ? 2 : 1) * *op.kernel.gamma;
  for (Index r = 0; r < sums.rows; ++r) op.grad_gamma[first + r] = sums.total(features, r);
  for (Index top = 0; top < sums.rows; top += kLanes<T>) {
    for (Index left = 0; left < features; left += kLanes<T>) {
      Vec<T> square[kLanes<T>];
      VCFAST_UNROLL
      for (int f = 0; f < kLanes<T>; ++f) {
        square[f] = sums.scaled_totals(std::min(left + f, features), top, factor);
      }
      transpose<T>(square);
      VCFAST_UNROLL
      for (int r = 0; r < kLanes<T>; ++r) {
        if (top + r >= sums.rows) continue;
        store_up_to(op.grad_x + (first + top + r) * features + left, square[r], features - left);
      }
    }
  }
}

}  // namespace

template <class T>
void run(const Context& context, const Gradient<T>& op) {
  if (op.problems != 1) {
    return run_stack(context, op, stacked_kernel_work<T>(op.x.rows, op.z.rows, op.x.columns),
                     &run<T>);
  }
  const int threads = threads_for(context.threads, kernel_work(op.x.rows, op.z.rows, op.x.columns));
  const DirectForm<T> form(op.kernel.measure, op.z, op.x);
  with_measure(op.kernel.measure, [&](auto measure) {
    for_each_panel<T>(threads, form, op.x.rows, op.x.columns + 1, [&](auto& panel, auto& sums) {
      differentiate_panel<decltype(measure)::value>(op, panel.data(), sums);
    });
  });
}

VCFAST_INSTANTIATE(Gradient);

}  // namespace vcfast::VCFAST_ISA
