// Shapley values (operations.h), with one support vector to a lane. The product of the other
// columns' factors is that of those before and of those after, so nothing is divided. The floor is
// an exponential, and five multiply-adds a node, for each column and support vector.
#include "cpu/backend.h"
#include "cpu/memory.h"
#include "cpu/tile.h"

namespace vcfast::VCFAST_ISA {
namespace {

template <class T, Measure measure>
class RowExplainer {
 public:
  void explain(const Shapley<T>& op, Index row) {
    for (Buffer<T>* lines : {&absent_, &excess_, &totals_}) lines->reserve(op.columns * kLanes<T>);
    before_.reserve(op.columns * kNodes * kLanes<T>);
    std::fill_n(totals_.data(), op.columns * kLanes<T>, T(0));
    for (int side = 0; side < 2; ++side) {
      const Index own = op.pairs[2 * row + side], rival = op.pairs[2 * row + 1 - side];
      for (Index i = op.starts[own], end = op.starts[own + 1]; i < end; i += kLanes<T>) {
        const Vec<T> multipliers = load_up_to(op.multipliers + rival * op.count + i, end - i);
        if (!lane_bits(multipliers != 0)) continue;
        take_factors(op, op.x.row(row), i, end - i);
        for (Index node = 0; node < op.nodes; node += kNodes) {
          add_nodes(op, node, side ? -multipliers : multipliers);
        }
      }
    }
    for (Index j = 0; j < op.columns; ++j) op.out[row * op.columns + j] = lane_sum(at(totals_, j));
  }

 private:
  static constexpr int kNodes = 4;  // at once, which hides the latency of each one's product

  static Vec<T> at(const Buffer<T>& lines, Index line) { return load(&lines[line * kLanes<T>]); }

  void take_factors(const Shapley<T>& op, const T* x, Index first, Index count) {
    const T gamma = op.kernel.template checked_gamma<T>();
    for (Index j = 0; j < op.columns; ++j) {
      Vec<T> sum{};
      for (Index f = op.feature_starts[j]; f < op.feature_starts[j + 1]; ++f) {
        const Vec<T> z = load_up_to(op.vectors + f * op.count + first, count);
        sum = add_feature<measure, T>(sum, splat(x[f]), z);
      }
      const Vec<T> absent = load_up_to(op.absent + j * op.count + first, count);
      store(&absent_[j * kLanes<T>], absent);
      store(&excess_[j * kLanes<T>], Exponential<T>(-gamma * sum).value() - absent);
    }
  }

  void add_nodes(const Shapley<T>& op, Index first, Vec<T> multipliers) {
    T abscissas[kNodes];
    Vec<T> before[kNodes], after[kNodes];
    for (int q = 0; q < kNodes; ++q) {
      const bool is_node = first + q < op.nodes;
      abscissas[q] = is_node ? op.abscissas[first + q] : 0;
      before[q] = multipliers * (is_node ? op.weights[first + q] : 0);
      after[q] = splat(T(1));
    }
    for (Index j = 0; j < op.columns; ++j) {
      const Vec<T> absent = at(absent_, j), excess = at(excess_, j);
      VCFAST_UNROLL
      for (int q = 0; q < kNodes; ++q) {
        store(&before_[(j * kNodes + q) * kLanes<T>], before[q]);
        before[q] *= absent + abscissas[q] * excess;
      }
    }
    for (Index j = op.columns - 1; j >= 0; --j) {
      const Vec<T> absent = at(absent_, j), excess = at(excess_, j);
      Vec<T> others{};
      VCFAST_UNROLL
      for (int q = 0; q < kNodes; ++q) {
        others += at(before_, j * kNodes + q) * after[q];
        after[q] *= absent + abscissas[q] * excess;
      }
      store(&totals_[j * kLanes<T>], at(totals_, j) + excess * others);
    }
  }

  Buffer<T> absent_, excess_, totals_, before_;  // a vector for each column, and for each node
};

template <class T, Measure measure>
void explain_rows(const Context& context, const Shapley<T>& op) {
  const double work = double(op.x.rows) * double(op.count) * double(op.columns) * 10;
  parallel_for_with<RowExplainer<T, measure>>(
      threads_for(context.threads, work), op.x.rows,
      [&](RowExplainer<T, measure>& explainer, Index row) { explainer.explain(op, row); });
}

}  // namespace

template <class T>
void run(const Context& context, const Shapley<T>& op) {
  if (op.kernel.measure == Measure::manhattan)
    return explain_rows<T, Measure::manhattan>(context, op);
  explain_rows<T, Measure::squared_distance>(context, op);
}

VCFAST_INSTANTIATE(Shapley);

}  // namespace vcfast::VCFAST_ISA
