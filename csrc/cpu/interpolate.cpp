// Piecewise linear maps. The floor is the latency of a binary search, of which several overlap.
#include "cpu/backend.h"
#include "cpu/parallel.h"

namespace vcfast::VCFAST_ISA {
namespace {

double interpolate(const double* places, const double* heights, Index count, double value) {
  value = std::min(std::max(value, places[0]), places[count - 1]);
  Index piece = 0;
  for (Index left = count - 1; left > 1; left -= left / 2) {
    piece += left / 2 * (places[piece + left / 2] <= value);  // a branch would be mispredicted
  }
  const double run = places[piece + 1] - places[piece], rise = heights[piece + 1] - heights[piece];
  return heights[piece] + (run > 0 ? rise / run : 0) * (value - places[piece]);
}

}  // namespace

template <class T>
void run(const Context& context, const Interpolate<T>& op) {
  const int threads = threads_for(context.threads, 20 * double(op.count));
  parallel_ranges(threads, op.count, op.columns ? 1 : op.maps, [&](Index begin, Index end) {
    for (Index at = begin, next = 0; at < end; ++at, next = next + 1 < op.maps ? next + 1 : 0) {
      const double* places = op.knots + 2 * op.places * (op.columns ? op.columns[at] : next);
      op.values[at] = interpolate(places, places + op.places, op.places, op.values[at]);
    }
  });
}

VCFAST_INSTANTIATE(Interpolate);

}  // namespace vcfast::VCFAST_ISA
