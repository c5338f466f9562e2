// Sums over all rows of z for one panel of x, as Product and Gradient take them.
#pragma once

#include "cpu/measures.h"

namespace vcfast::VCFAST_ISA {

// Rows of z taken at once. Their values stay in the first-level cache, and a float32 sum of so few
// terms loses little. It is a multiple of every form's kRows.
inline constexpr Index kChunkRows = 120;

template <class T>
class PanelSums {
 public:
  void start(Index sums) {
    std::fill_n(totals_.reserve(sums * kPanelRows<T>), sums * kPanelRows<T>, 0.0);
  }

  // Adds a chunk's part of one of the sums, for the rows in one of the panel's vectors.
  VCFAST_INLINE void add(Index sum, int vector, Vec<T> part) {
    const T* lanes = reinterpret_cast<const T*>(&part);
    for (int at = 0; at < kLanes<T>; at += kLanes<double>) {
      add_wide(sum, vector * kLanes<T> + at, widen<T>(lanes + at));
    }
  }

  VCFAST_INLINE void add_wide(Index sum, int first_row, Vec<double> part) {
    double* totals = &totals_[sum * kPanelRows<T> + first_row];
    store(totals, load(totals) + part);
  }

  double total(Index sum, Index row) const { return totals_[sum * kPanelRows<T> + row]; }

  // A vector's width of rows, from `top` on.
  VCFAST_INLINE Vec<T> scaled_totals(Index sum, Index top, double factor) const {
    typename VectorOf<double, kLanes<T>>::type wide;
    std::memcpy(&wide, &totals_[sum * kPanelRows<T> + top], sizeof wide);
    return __builtin_convertvector(wide * factor, Vec<T>);
  }

  Index first = 0;  // of the panel's rows of x
  Index rows = 0;
  alignas(64) T values[kChunkRows * kPanelRows<T>];

 private:
  Buffer<double> totals_;
};

// Calls body(panel, sums) for each panel of x, with `sums` sums at zero for each of its rows.
template <class T, class Form, class Body>
void for_each_panel(int threads, const Form& form, Index x_rows, Index sums, const Body& body) {
  struct State {
    typename Form::Panel panel;
    PanelSums<T> sums;
  };
  parallel_for_with<State>(threads, ceil_div(x_rows, kPanelRows<T>), [&](State& own, Index task) {
    own.sums.start(sums);
    own.sums.first = task * kPanelRows<T>;
    own.sums.rows = std::min<Index>(kPanelRows<T>, x_rows - own.sums.first);
    form.pack(own.sums.first, own.panel);
    body(own.panel, own.sums);
  });
}

}  // namespace vcfast::VCFAST_ISA
