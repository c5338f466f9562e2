// Measures of dense rows, term by term as they are defined. See measures.h for the interface.
#pragma once

#include "cpu/memory.h"
#include "cpu/tile.h"
#include "operations.h"

namespace vcfast::VCFAST_ISA {

template <class T>
class DirectForm {
 public:
  static constexpr int kRows = kTileRows;
  using Panel = Buffer<T>;

  DirectForm(Measure measure, Matrix<const T> streamed, Matrix<const T> packed)
      : measure_(measure), streamed_(streamed), packed_(packed) {}

  void pack(Index first, Panel& panel) const {
    pack_rows<kPanelRows<T>, T>(packed_, first, nullptr,
                                panel.reserve(packed_.columns * kPanelRows<T>));
  }

  void measure(Index begin, Index end, const Panel& panel, T* out) const {
    with_measure(measure_, [&](auto chosen) {
      measure_against_panel<decltype(chosen)::value>(streamed_, begin, end, panel.data(), out);
    });
  }

 private:
  Measure measure_;
  Matrix<const T> streamed_, packed_;
};

}  // namespace vcfast::VCFAST_ISA
