// From the pairs' D^2 to the loss and its derivatives.
#include <numeric>

#include "cpu/backend.h"
#include "cpu/exp.h"
#include "cpu/parallel.h"

namespace vcfast::VCFAST_ISA {
namespace {

using Lanes = Vec<double>;

constexpr double kMostExponent = 300;  // half of float64's range

// Calls body(a, b, distances_sq, count) for the pairs of b with `count` classes from a on. The
// other lanes hold infinity, which has no share in any sum.
template <class Body>
void for_each_run(const double* distances_sq, Index classes, Body body) {
  for (Index b = 1; b < classes; ++b) {
    for (Index a = 0; a < b; a += kLanes<double>) {
      const Lanes found = load_up_to(distances_sq + pair_count(b) + a, b - a);
      body(a, b, lane_numbers<double>() < double(b - a) ? found : splat<double>(INFINITY), b - a);
    }
  }
}

// The means of the classes' terms (loss.h), with the exponentials taken in vectors.
ClassTerm closest_rivals(double* distances_sq, Index classes, const LossForm& form, double offset,
                         double share) {
  const double temperature = form.temperature;
  [[maybe_unused]] const FlushSubnormals flush;
  std::vector<double> nearest(classes + kLanes<double>, DBL_MAX), sums(nearest.size());
  for_each_run(distances_sq, classes, [&](Index a, Index b, Lanes found, Index) {
    store(&nearest[a], lesser(found, load(&nearest[a])));
    nearest[b] = std::min(nearest[b], lane_min(found));
  });
  const auto closeness = [coldness = 1 / temperature](Lanes least, Lanes found) {
    return Exponential<double>((least - found) * coldness).value();
  };
  // Unless some class's sum would underflow, all measure from one distance. A pair then needs one
  // exponential, which overwrites its distance.
  const auto [least, most] = std::minmax_element(nearest.begin(), nearest.begin() + classes);
  const bool is_shared = *most - *least < kMostExponent * temperature;
  if (is_shared) std::fill(nearest.begin(), nearest.end(), double(*least));
  const auto store_apart = [&](Index a, Index b, Lanes found, Lanes values, Index count) {
    store_up_to(distances_sq + pair_count(b) + a, found == 0 ? 0 * values : values, count);
  };
  for_each_run(distances_sq, classes, [&](Index a, Index b, Lanes found, Index count) {
    const Lanes to_first = closeness(load(&nearest[a]), found);
    store(&sums[a], load(&sums[a]) + to_first);
    sums[b] += lane_sum(is_shared ? to_first : closeness(splat(nearest[b]), found));
    if (is_shared) store_apart(a, b, found, to_first, count);
  });
  ClassTerm mean{0, 0};
  for (Index a = 0; a < classes; ++a) {
    const ClassTerm term = form.class_term(std::log(sums[a]) - nearest[a] / temperature, offset);
    mean = {mean.value + share * term.value, mean.gate + share * term.gate};
    sums[a] = -share * term.gate / (temperature * sums[a]);
  }
  for_each_run(distances_sq, classes, [&](Index a, Index b, Lanes found, Index count) {
    const Lanes derivatives = is_shared ? (load(&sums[a]) + sums[b]) * found
                                        : load(&sums[a]) * closeness(load(&nearest[a]), found) +
                                              sums[b] * closeness(splat(nearest[b]), found);
    store_apart(a, b, found, derivatives, count);
  });
  return mean;
}

template <class T>
double scatter_of(const LossValue<T>& op) {
  const Index classes = *op.classes.count, *starts = op.classes.starts;
  if (op.scatters) return std::accumulate(op.scatters, op.scatters + starts[classes], 0.0);
  double scatter = 0;
  for (Index c = 0; c < classes; ++c) {
    Lanes sums{};
    for (Index i = starts[c]; i < starts[c + 1]; ++i) {
      const T* row = op.matrix.row(i);
      scatter += row[i];
      for (Index j = starts[c]; j < starts[c + 1]; j += kLanes<double>) {
        sums += load_wide(row + j, starts[c + 1] - j);
      }
    }
    scatter -= lane_sum(sums) / double(starts[c + 1] - starts[c]);
  }
  return scatter;
}

double scatter_factor_of(const Classes& classes, double temperature) {
  const Index count = *classes.count, *starts = classes.starts;
  double inverse_sizes = 0;
  for (Index c = 0; c < count; ++c) inverse_sizes += 1 / double(starts[c + 1] - starts[c]);
  return scatter_factor(starts[count], count, inverse_sizes, temperature);
}

}  // namespace

template <class T>
void run(const Context&, const LossValue<T>& op) {
  const Index classes = *op.classes.count, pairs = pair_count(classes);
  const bool finite = std::all_of(op.lengths, op.lengths + op.classes.starts[classes],
                                  [](double x) { return std::isfinite(x); });
  const double factor = op.grad_scatter ? scatter_factor_of(op.classes, op.form.temperature) : 0;
  const double offset = op.form.offset(factor > 0 ? factor * scatter_of(op) : 0);
  if (op.offset) *op.offset = offset;
  if (op.grad_scatter) *op.grad_scatter = 0;
  if (op.form.objective == LossObjective::closest && pairs > 0) {
    const double share = finite ? 1 / double(classes) : NAN;
    const ClassTerm mean = closest_rivals(op.distances_sq, classes, op.form, offset, share);
    if (op.grad_scatter) *op.grad_scatter = factor * mean.gate;
    *op.loss = T(mean.value);
    return;
  }
  const double share = finite ? 1 / double(std::max<Index>(pairs, 1)) : NAN;
  double sum = 0, grad_radius_sq = 0;
  for (Index pair = 0; pair < pairs; ++pair) {
    double& distance_sq = op.distances_sq[pair];
    const PairTerm term =
        op.radius_sq ? ratio_term(distance_sq, *op.radius_sq) : margin_term(distance_sq);
    sum += term.value;
    grad_radius_sq += term.grad_radius_sq;
    distance_sq = share * term.grad_distance_sq;
  }
  if (op.radius_sq) *op.radius_sq = share * grad_radius_sq;
  *op.loss = T(share * sum);
}

VCFAST_INSTANTIATE(LossValue);

}  // namespace vcfast::VCFAST_ISA
