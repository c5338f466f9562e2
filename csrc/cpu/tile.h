// The register tile under every kernel evaluation: a few rows against a panel of rows.
//
// A panel holds its rows feature by feature, one row to a lane. The other rows are broadcast, so
// no sum crosses lanes, and an entry's bits do not depend on where in a tile it falls.
#pragma once

#include <algorithm>

#include "common/kernel.h"
#include "cpu/exp.h"

namespace vcfast::VCFAST_ISA {

// Eight sums in flight hide the latency of two multiply-add units.
inline constexpr int kPanelVectors = 2;
inline constexpr int kTileRows = 4;

template <class T>
inline constexpr int kPanelRows = kPanelVectors * kLanes<T>;

// Lays `width` rows out feature by feature, less `centre` unless that is null. Places past the last
// row repeat it.
template <int width, class T>
void pack_rows(Matrix<const T> x, Index first, const T* centre, T* out) {
  for (Index feature = 0; feature < x.columns; feature += kLanes<T>) {
    const Index left = x.columns - feature;
    const Vec<T> shift = centre ? load_up_to(centre + feature, left) : Vec<T>{};
    for (int top = 0; top < width; top += kLanes<T>) {
      Vec<T> square[kLanes<T>];
      VCFAST_UNROLL
      for (int r = 0; r < kLanes<T>; ++r) {
        const T* row = x.row(std::min(first + std::min(top + r, width - 1), x.rows - 1));
        square[r] = load_up_to(row + feature, left) - shift;
      }
      transpose<T>(square);
      VCFAST_UNROLL
      for (int f = 0; f < kLanes<T>; ++f) {
        if (f < left) store_up_to(out + (feature + f) * width + top, square[f], width - top);
      }
    }
  }
}

template <Measure measure, class T>
VCFAST_INLINE Vec<T> add_feature(Vec<T> sum, Vec<T> a, Vec<T> b) {
  if constexpr (measure == Measure::dot) return sum + a * b;
  const Vec<T> difference = a - b;
  if constexpr (measure == Measure::manhattan) return sum + magnitude<T>(difference);
  return sum + difference * difference;
}

// Writes the measures of rows [begin, end) of x against a panel, one panel's width for each row.
// `out` has room for a whole number of tiles.
template <Measure measure, class T>
void measure_against_panel(Matrix<const T> x, Index begin, Index end, const T* panel, T* out) {
  for (Index first = begin; first < end; first += kTileRows) {
    const T* rows[kTileRows];
    VCFAST_UNROLL
    for (int r = 0; r < kTileRows; ++r) rows[r] = x.row(std::min(first + r, end - 1));

    Vec<T> sums[kTileRows][kPanelVectors] = {};
    for (Index feature = 0; feature < x.columns; ++feature) {
      const T* lanes = panel + feature * kPanelRows<T>;
      VCFAST_UNROLL
      for (int r = 0; r < kTileRows; ++r) {
        const Vec<T> value = splat(rows[r][feature]);
        VCFAST_UNROLL
        for (int v = 0; v < kPanelVectors; ++v) {
          sums[r][v] = add_feature<measure, T>(sums[r][v], value, load(lanes + v * kLanes<T>));
        }
      }
    }
    VCFAST_UNROLL
    for (int r = 0; r < kTileRows; ++r) {
      VCFAST_UNROLL
      for (int v = 0; v < kPanelVectors; ++v, out += kLanes<T>) store(out, sums[r][v]);
    }
  }
}

// Calls body(profile), where profile maps a vector of measures to the kernel's values.
template <class T, class Body>
VCFAST_INLINE void with_profile(const Kernel& kernel, const Body& body) {
  const T gamma = kernel.checked_gamma<T>();
  switch (kernel.profile) {
    case Profile::identity:
      return body([](Vec<T> m) { return m; });
    case Profile::minus_half:
      return body([](Vec<T> m) { return T(-0.5) * m; });
    case Profile::decay:
      return body([=](Vec<T> m) { return Exponential<T>(-gamma * m).value(); });
    case Profile::relative_decay:
      return body([=](Vec<T> m) { return Exponential<T>(-gamma * m).minus_one(); });
    case Profile::power:
      return body([gamma, coef0 = T(kernel.coef0), degree = kernel.degree](Vec<T> m) {
        return integer_power(gamma * m + coef0, degree);
      });
  }
}

// `out` may be `measures`.
template <class T>
void apply_profile(const Kernel& kernel, const T* measures, Index count, T* out) {
  with_profile<T>(kernel, [=](auto profile) {
    Index at = 0;
    for (; at + kLanes<T> <= count; at += kLanes<T>) store(out + at, profile(load(measures + at)));
    if (at == count) return;
    store_up_to(out + at, profile(load_up_to(measures + at, count - at)), count - at);
  });
}

// For threads_for: the profile costs about as much as this many features.
inline double kernel_work(Index rows, Index columns, Index features) {
  constexpr Index kProfileFeatures = 12;
  return double(rows) * double(columns) * double(features + kProfileFeatures) / 8;
}

// In a stack of small problems, it counts that each fills whole panels.
template <class T>
double stacked_kernel_work(Index rows, Index columns, Index features) {
  return kernel_work(round_up(rows, kPanelRows<T>), round_up(columns, kPanelRows<T>), features);
}

}  // namespace vcfast::VCFAST_ISA
