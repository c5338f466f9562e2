// The backward pass of every kernel but the linear one. K's entries are computed again, and the
// floor is that arithmetic plus two vector operations for each entry and feature.
//
// Write k = f(gamma m) for the measure m, and pull_ij = c_ij f'(gamma m_ij). Then
//   by_x[i] = gamma sum_j pull_ij dm_ij / dx_i,    by_gamma[i] = sum_j pull_ij m_ij.
#include "cpu/backend.h"
#include "cpu/panel_sums.h"

namespace vcfast::VCFAST_ISA {
namespace {

// With their sums and both vectors of a panel, this many features fill sixteen registers.
constexpr int kFeatureGroup = 3;

// Lays c_ij out as the chunk's values are.
template <class T>
void gather_coefficients(const Gradient<T>& op, Index first, Index begin, Index count, T* out) {
  for (int lane = 0; lane < kPanelRows<T>; ++lane) {
    const Index i = std::min(first + lane, op.x.rows - 1);
    const T* row = op.coefficients + i * op.row_stride + begin * op.column_stride;
    for (Index j = 0; j < count; ++j) out[j * kPanelRows<T> + lane] = row[j * op.column_stride];
  }
  if (!op.add_transpose) return;
  const Index lanes = std::min<Index>(kPanelRows<T>, op.x.rows - first);
  for (Index j = 0; j < count; ++j) {
    const T* row = op.coefficients + (begin + j) * op.row_stride + first * op.column_stride;
    for (Index i = 0; i < lanes; ++i) out[j * kPanelRows<T> + i] += row[i * op.column_stride];
  }
}

// Replaces the chunk's measures by pulls, and adds to the sum for gamma.
template <Measure measure, class T, class Coefficient>
void measures_to_pulls(const Gradient<T>& op, Index count, Coefficient coefficient,
                       PanelSums<T>& sums) {
  const T gamma = op.kernel.template checked_gamma<T>();
  const T coef0 = T(op.kernel.coef0);
  const int degree = op.kernel.degree;
  Vec<T> by_gamma[kPanelVectors] = {};
  for (Index j = 0; j < count; ++j) {
    VCFAST_UNROLL
    for (int v = 0; v < kPanelVectors; ++v) {
      const Index at = j * kPanelRows<T> + v * kLanes<T>;
      Vec<T> m = load(sums.values + at);
      Vec<T> pull = coefficient(j, at);
      if constexpr (measure == Measure::dot) {
        pull *= T(degree) * integer_power(gamma * m + coef0, degree - 1);
      } else {
        pull *= -Exponential<T>(-gamma * m).value();
        m = lesser(splat(kLargest<T>), m);  // a distance that overflowed has no pull: not 0 inf
      }
      by_gamma[v] += pull * m;
      store(sums.values + at, pull);
    }
  }
  for (int v = 0; v < kPanelVectors; ++v) sums.add(op.x.columns, v, by_gamma[v]);
}

// pull times dm / dx, but for the squared distance's factor of two.
template <Measure measure, class T>
VCFAST_INLINE Vec<T> pulled(Vec<T> pull, Vec<T> x, Vec<T> z) {
  if constexpr (measure == Measure::dot) return pull * z;
  if constexpr (measure == Measure::squared_distance) return pull * (x - z);
  return (x > z ? pull : Vec<T>{}) - (x < z ? pull : Vec<T>{});
}

template <Measure measure, int group, class T>
void add_pulls(Matrix<const T> chunk, Index feature, PanelSums<T>& sums) {
  for (; feature + group <= chunk.columns; feature += group) {
    const T* x = sums.panel() + feature * kPanelRows<T>;
    Vec<T> parts[group][kPanelVectors] = {};
    for (Index j = 0; j < chunk.rows; ++j) {
      VCFAST_UNROLL
      for (int f = 0; f < group; ++f) {
        const Vec<T> z = splat(chunk.row(j)[feature + f]);
        VCFAST_UNROLL
        for (int v = 0; v < kPanelVectors; ++v) {
          parts[f][v] += pulled<measure, T>(load(sums.values + j * kPanelRows<T> + v * kLanes<T>),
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
  if constexpr (group > 1) add_pulls<measure, group - 1>(chunk, feature, sums);
}

template <Measure measure, class T>
void differentiate_panel(const Gradient<T>& op, Index first, PanelSums<T>& sums) {
  for (Index begin = 0; begin < op.z.rows; begin += kChunkRows) {
    const Index count = std::min(kChunkRows, op.z.rows - begin);
    measure_against_panel<measure>(op.z, begin, begin + count, sums.panel(), sums.values);
    if (op.row_stride == 0 && !op.add_transpose) {
      const T* shared = op.coefficients + begin * op.column_stride;
      const Index stride = op.column_stride;
      measures_to_pulls<measure>(
          op, count, [=](Index j, Index) { return splat(shared[j * stride]); }, sums);
    } else {
      alignas(64) T own[kChunkRows * kPanelRows<T>];
      gather_coefficients(op, first, begin, count, own);
      measures_to_pulls<measure>(op, count, [&](Index, Index at) { return load(own + at); }, sums);
    }
    add_pulls<measure, kFeatureGroup>(Matrix<const T>{op.z.row(begin), count, op.z.columns}, 0,
                                      sums);
  }

  const Index features = op.x.columns;
  const double factor = (measure == Measure::squared_distance ? 2 : 1) * *op.kernel.gamma;
  for (Index r = 0; r < sums.rows; ++r) {
    T* by_x = op.by_x + (first + r) * features;
    for (Index f = 0; f < features; ++f) by_x[f] = T(factor * sums.total(f, r));
    op.by_gamma[first + r] = sums.total(features, r);
  }
}

}  // namespace

template <class T>
void run(const Context& context, const Gradient<T>& op) {
  with_measure(op.kernel.measure, [&](auto measure) {
    for_each_panel(context, op.x, op.z, op.x.columns + 1, [&](PanelSums<T>& sums, Index first) {
      differentiate_panel<decltype(measure)::value>(op, first, sums);
    });
  });
}

VCFAST_INSTANTIATE(Gradient);

}  // namespace vcfast::VCFAST_ISA
