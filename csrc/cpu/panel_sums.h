// Sums over all rows of z for one panel of x, as Product and Gradient take them.
#pragma once

#include "cpu/memory.h"
#include "cpu/parallel.h"
#include "cpu/tile.h"

namespace vcfast::VCFAST_ISA {

// Rows of z taken at once. Their values stay in the first-level cache, and a float32 sum of so few
// terms loses little.
inline constexpr Index kChunkRows = 128;

template <class T>
class PanelSums {
 public:
  void start(Matrix<const T> x, Index first, Index sums) {
    pack_panel(x, first, panel_.reserve(x.columns * kPanelRows<T>));
    std::fill_n(totals_.reserve(sums * kPanelRows<T>), sums * kPanelRows<T>, 0.0);
    rows = std::min<Index>(kPanelRows<T>, x.rows - first);
  }

  const T* panel() const { return panel_.data(); }

  // Adds a chunk's part of one of the sums, for the rows in one of the panel's vectors.
  VCFAST_INLINE void add(Index sum, int vector, Vec<T> part) {
    double* totals = totals_.data() + sum * kPanelRows<T> + vector * kLanes<T>;
    T lanes[kLanes<T>];
    store(lanes, part);
    for (int at = 0; at < kLanes<T>; at += kLanes<double>) {
      store(totals + at, load(totals + at) + load_wide(lanes + at, kLanes<double>));
    }
  }

  double total(Index sum, Index row) const { return totals_[sum * kPanelRows<T> + row]; }

  Index rows = 0;
  alignas(64) T values[kChunkRows * kPanelRows<T>];

 private:
  Buffer<T> panel_;
  Buffer<double> totals_;
};

// Calls body(sums, first) for the panel of x that starts at each row `first`.
template <class T, class Body>
void for_each_panel(const Context& context, Matrix<const T> x, Matrix<const T> z, Index sums,
                    const Body& body) {
  const int threads = threads_for(context.threads, kernel_work(x.rows, z.rows, x.columns));
  parallel_for_with<PanelSums<T>>(threads, ceil_div(x.rows, kPanelRows<T>),
                                  [&](PanelSums<T>& state, Index task) {
                                    state.start(x, task * kPanelRows<T>, sums);
                                    body(state, task * kPanelRows<T>);
                                  });
}

}  // namespace vcfast::VCFAST_ISA
