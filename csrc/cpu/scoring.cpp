// What needs only one or two pairs for each class, of all the pairs that there are.
// The floor is reading each row's kernel values about four times, from the cache.
#include "cpu/backend.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace vcfast::VCFAST_ISA {
namespace {

template <class T>
VCFAST_INLINE double score(const Scoring<T>& op, const T* values, Index own, Index rival) {
  const auto side_sum = [&](Index of, Index against) {
    const double* multipliers = op.multipliers + against * op.values.columns;
    Vec<double> sum{};
    for (Index i = op.starts[of], end = op.starts[of + 1]; i < end; i += kLanes<double>) {
      sum += load_up_to(multipliers + i, end - i) * load_wide(values + i, end - i);
    }
    return sum;
  };
  return lane_sum(side_sum(own, rival) - side_sum(rival, own)) +
         op.offsets[own * op.classes + rival];
}

// A class that wins all of its pairs wins the vote.
template <class T>
Index winner_of_all(const Knockout<T>& op, const T* values) {
  Index winner = 0;
  for (Index rival = 1; rival < op.classes; ++rival) {
    const double lead = score(op, values, winner, rival);
    if (!std::isfinite(lead) || lead == 0) return -1;
    if (lead < 0) winner = rival;
  }
  for (Index rival = 0; rival < winner; ++rival) {
    if (!(score(op, values, winner, rival) > 0)) return -1;
  }
  return winner;
}

template <class T, class Body>
void for_each_row(const Context& context, const Scoring<T>& op, const Body& body) {
  const Index rows = op.values.rows;
  const int threads = threads_for(context.threads, 4 * double(rows) * double(op.values.columns));
  parallel_ranges(threads, rows, 1, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) body(i, op.values.row(i));
  });
}

}  // namespace

template <class T>
void run(const Context& context, const Knockout<T>& op) {
  for_each_row(context, op, [&](Index i, const T* row) { op.winners[i] = winner_of_all(op, row); });
}

template <class T>
void run(const Context& context, const OwnScores<T>& op) {
  for_each_row(context, op, [&](Index i, const T* row) {
    for (Index rival = 0; rival < op.classes; ++rival) {
      op.out[i * op.classes + rival] =
          rival == op.codes[i] ? 0 : score(op, row, op.codes[i], rival);
    }
  });
}

VCFAST_INSTANTIATE(Knockout);
VCFAST_INSTANTIATE(OwnScores);

}  // namespace vcfast::VCFAST_ISA
