// Chooses how to compute the measures of a kernel matrix.
//
// Every form streams the rows of one operand past panels of the other's (tile.h):
//   pack(first, panel)               fills a Form::Panel with the rows from `first` on;
//   measure(begin, end, panel, out)  writes one panel's width for each streamed row. It works on
//                                    Form::kRows rows at once, so `begin` is a multiple of that,
//                                    and `out` has room for one.
#pragma once

#include "cpu/direct_form.h"
#include "cpu/median_form.h"
#include "cpu/product_form.h"
#include "cpu/sparse_form.h"

namespace vcfast::VCFAST_ISA {

// The values in a row, on average.
template <class T>
Index width_of(const Samples<T>& x) {
  if (!x.is_sparse()) return x.columns;
  Index values = 0;
  for (Index i = 0; i < x.rows; ++i) values += x.ends[i] - x.begins[i];
  return values / std::max<Index>(x.rows, 1);
}

template <class T, class Body>
void with_form(const Operands<T>& op, const Samples<T>& streamed, const Samples<T>& packed,
               int threads, const Body& body) {
  const Measure measure = op.kernel.measure;
  require_features(measure);
  if (streamed.is_sparse()) return body(SparseForm<T>(measure, streamed, packed));
  if (!op.centre) return body(DirectForm<T>(measure, streamed, packed));
  if (measure == Measure::manhattan)
    return body(MedianForm<T>(streamed, packed, op.centre, threads));
  body(ProductForm<T>(streamed, packed, measure == Measure::dot ? nullptr : op.centre, threads));
}

}  // namespace vcfast::VCFAST_ISA
