// A weighted sum of stored rows, in float64. The floor is reading them once.
#pragma once

#include <algorithm>
#include <vector>

#include "cpu/simd.h"

namespace vcfast::VCFAST_ISA {

template <class T>
class WeightedRows {
 public:
  void clear() { terms_.clear(); }
  Index count() const { return Index(terms_.size()); }

  void add(const T* row, double weight) {
    if (weight != 0) terms_.push_back({row, weight});
  }

  // Writes the sums of `width` columns, from `first_column` on.
  void sum(Index first_column, Index width, double* out) const {
    std::fill_n(out, width, 0.0);
    for (Index first = 0; first < count(); first += kAtOnce) {
      Term terms[kAtOnce];
      for (int t = 0; t < kAtOnce; ++t) {
        const Term& term = terms_[std::min(first + t, count() - 1)];
        terms[t] = {term.row + first_column, first + t < count() ? term.weight : 0};
      }
      const auto add_terms = [&](Index at, Index lanes) {
        Vec<double> parts[2] = {load_up_to(out + at, lanes), {}};  // two chains hide the latency
        VCFAST_UNROLL
        for (int t = 0; t < kAtOnce; ++t) {
          parts[t % 2] += terms[t].weight * load_wide(terms[t].row + at, lanes);
        }
        store_up_to(out + at, parts[0] + parts[1], lanes);
      };
      Index at = 0;
      for (; at + kLanes<double> <= width; at += kLanes<double>) add_terms(at, kLanes<double>);
      if (at < width) add_terms(at, width - at);
    }
  }

 private:
  struct Term {
    const T* row;
    double weight;
  };
  static constexpr int kAtOnce = 8;

  std::vector<Term> terms_;
};

}  // namespace vcfast::VCFAST_ISA
