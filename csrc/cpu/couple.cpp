// Joins the pairs' scores into one logit for each class. The lanes hold rows, and the floor is two
// exponentials for each pair and row.
#include "cpu/backend.h"
#include "cpu/exp.h"
#include "cpu/memory.h"

namespace vcfast::VCFAST_ISA {
namespace {

// For the rows from `first` on. `exponents` is scratch, with a vector for each class.
template <class T>
void couple_class(const Couple<T>& op, Index own, Index first, double* exponents) {
  using V = Vec<double>;
  constexpr Index kRivalsAhead = 16;  // a later rival's score lies where no prefetcher looks
  const Index count = op.rows - first;
  const auto scores_with = [&](Index rival) {
    return op.scores + pair_number(own, rival) * op.rows + first;
  };
  V largest = splat(op.biases[own]), zero_if_finite{};
  for (Index rival = 0; rival < op.classes; ++rival) {
    if (rival + kRivalsAhead < op.classes) __builtin_prefetch(scores_with(rival + kRivalsAhead));
    const V score = rival == own ? V{} : load_up_to(scores_with(rival), count);
    const V exponent = (rival < own ? op.slope : -op.slope) * score + op.biases[rival];
    store(exponents + rival * kLanes<double>, exponent);
    largest = greater(largest, exponent);
    zero_if_finite += 0 * exponent;
  }
  V sum = zero_if_finite;
  for (Index rival = 0; rival < op.classes; ++rival) {
    sum += Exponential<double>(load(exponents + rival * kLanes<double>) - largest).value();
  }
  for (Index lane = 0; lane < std::min<Index>(count, kLanes<double>); ++lane) {
    op.logits[own * op.rows + first + lane] = op.biases[own] - largest[lane] - std::log(sum[lane]);
  }
}

}  // namespace

template <class T>
void run(const Context& context, const Couple<T>& op) {
  constexpr double kWorkPerTerm = 20;
  const Index tasks = ceil_div(op.rows, kLanes<double>) * op.classes;
  const int threads = threads_for(context.threads, kWorkPerTerm * double(tasks * op.classes));
  parallel_ranges(threads, tasks, 1, [&](Index begin, Index end) {
    const Buffer<double> exponents(op.classes * kLanes<double>);
    for (Index task = begin; task < end; ++task) {
      couple_class(op, task % op.classes, task / op.classes * kLanes<double>, exponents.data());
    }
  });
}

VCFAST_INSTANTIATE(Couple);

}  // namespace vcfast::VCFAST_ISA
