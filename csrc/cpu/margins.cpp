// Margins (common/margins.h). The floor is reading the support vectors' rows once.
#include "common/margins.h"

#include "cpu/backend.h"
#include "cpu/iterate.h"

namespace vcfast::VCFAST_ISA {
namespace {

// Calls body(row, index in the tables) for each row of a pair.
template <class T, class Body>
void for_each_row(const Problem<T>& problem, const Body& body) {
  for (const Side& side : {problem.first, problem.second}) {
    for (Index i = 0; i < side.size; ++i) body(side.begin + i, side.weights_at + i);
  }
}

template <class T>
void fill_margins(const Margins<T>& op, const Problem<T>& problem, WeightedRows<T>& support) {
  support.clear();
  for_each_row(problem, [&](Index row, Index at) {
    const double weight = op.batch.weights[at];
    support.add(problem.matrix + row * problem.stride,
                row < problem.second.begin ? weight : -weight);
  });
  op.supports[problem.result_at] = support.count();
  for (const Side& side : {problem.first, problem.second}) {
    support.sum(side.begin, side.size, op.margins + side.weights_at);
  }
  const double distance_sq = op.batch.values[problem.result_at],
               offset = op.offsets[problem.result_at];
  for_each_row(problem, [&](Index row, Index at) {
    op.margins[at] = margin_of(row >= problem.second.begin, op.margins[at], distance_sq, offset);
  });
}

template <class T>
void leave_one_out(const Margins<T>& op, const Problem<T>& problem) {
  double inverse_sum = 0, known = 0, remaining = 0;
  for_each_row(problem, [&](Index row, Index at) {
    const double inverse = op.is_wanted(row) ? inverse_span_sq(op.spans_sq[at]) : 0;
    inverse_sum += inverse;
    known += inverse > 0;
    remaining += !is_left_out(problem.ridge[row]);
  });
  const double inverse_total = known > 0 ? inverse_sum / known * remaining : 0;
  for_each_row(problem,
               [&](Index row, Index at) { op.leave_one_out(problem, row, at, inverse_total); });
}

}  // namespace

template <class T>
void run(const Context& context, const Margins<T>& op) {
  for_each_problem<WeightedRows<T>>(context, op.batch,
                                    [&](WeightedRows<T>& support, const Problem<T>& problem, int) {
                                      fill_margins(op, problem, support);
                                      if (op.spans_sq) leave_one_out(op, problem);
                                    });
}

VCFAST_INSTANTIATE(Margins);

}  // namespace vcfast::VCFAST_ISA
