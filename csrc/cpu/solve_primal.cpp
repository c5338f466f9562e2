// The primal solver's two operations. Both run SquaredHinge, and differ in who takes its passes.
#include "cpu/squared_hinge.h"

namespace vcfast::VCFAST_ISA {
namespace {

// Solves one pair for every candidate. costs_of(all) picks the pair's costs from a candidate's.
template <template <class> class Hessian, class Passes, class CostsOf>
void solve_pair(const PrimalBatch& batch, Index pair, Index first_weight, Passes& passes,
                int threads, const CostsOf& costs_of) {
  const Index width = passes.shape.width, candidates = batch.costs.rows;
  const auto weights = [&](Index candidate) { return batch.weights.row(candidate) + first_weight; };
  const auto report = [&](Index field, Index candidate) -> double& {
    return batch.reports[(field * candidates + candidate) * batch.pairs + pair];
  };
  constexpr Index kStatusField = 2, kInterceptField = 4;
  SquaredHinge<Passes, Hessian> hinge(passes, batch, threads);
  for (Index candidate = 0; candidate < candidates; ++candidate) {
    Vector start(width + 1);
    const Index earlier = candidate - batch.folds;
    if (earlier >= 0 && report(kStatusField, earlier) != double(kNotFinite)) {
      std::copy_n(weights(earlier), width, start.begin());
      start.back() = report(kInterceptField, earlier);
    }
    const auto [bounds, steps, coefficients] =
        hinge.minimise(costs_of(batch.costs.row(candidate)), std::move(start));
    std::copy_n(coefficients.begin(), width, weights(candidate));
    const double fields[] = {bounds.value, bounds.gap, double(bounds.status), double(steps),
                             coefficients.back()};
    for (Index field = 0; field <= kInterceptField; ++field) {
      report(field, candidate) = fields[field];
    }
  }
}

}  // namespace

template <class T>
void run(const Context& context, const SolveSmallPairs<T>& op) {
  const auto solve = [&](StoredPasses<T>& passes, Index pair) {
    const auto costs_of = [&](const double* all) {
      Vector costs;
      for (const Index own : {op.classes[2 * pair], op.classes[2 * pair + 1]}) {
        costs.insert(costs.end(), all + op.row_starts[own], all + op.row_starts[own + 1]);
      }
      return costs;
    };
    passes.load(op, pair);
    solve_pair<FullHessian>(op.batch, pair, op.weight_starts[pair], passes, 1, costs_of);
  };
  parallel_for_with<StoredPasses<T>>(context.threads, op.batch.pairs, solve);
}

template <class T>
void run(const Context& context, const SolveLargePair<T>& op) {
  const Index rows = op.batch.costs.columns, width = op.batch.weights.columns;
  const PairShape shape{rows, op.first_rows, width, op.has_basis, PythonPasses::kStepOverhead};
  PythonPasses passes{shape, op.passes};
  const auto costs_of = [&](const double* all) { return Vector(all, all + rows); };
  if (op.is_wide) {
    solve_pair<DiagonalHessian>(op.batch, 0, 0, passes, context.threads, costs_of);
  } else {
    solve_pair<FullHessian>(op.batch, 0, 0, passes, context.threads, costs_of);
  }
}

VCFAST_INSTANTIATE(SolveSmallPairs);
VCFAST_INSTANTIATE(SolveLargePair);

}  // namespace vcfast::VCFAST_ISA
