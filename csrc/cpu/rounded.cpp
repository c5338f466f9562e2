// Kernel values in 16 bits. The floor of both operations is the traffic to memory.
#include "cpu/backend.h"
#include "cpu/memory.h"
#include "cpu/simd.h"

namespace vcfast::VCFAST_ISA {
namespace {

// Rows are read so many at once, and so many terms are summed in float32.
constexpr int kAtOnce = 8;
constexpr Index kTerms = 256;

// Reads no more than `count` entries, in steps; the other lanes are zero.
VCFAST_INLINE Vec<float> load_steps(const std::uint16_t* from, Index count) {
  VectorOf<std::uint16_t, kLanes<float>>::type steps{};
  std::memcpy(&steps, from, std::min<Index>(count, kLanes<float>) * sizeof *from);
  // GCC splits the generic conversion in two.
#if defined(__AVX512F__)
  const auto wide = Vec<std::int32_t>(_mm512_maskz_cvtepu16_epi32(0xffff, __m256i(steps)));
#elif defined(__AVX2__)
  const auto wide = Vec<std::int32_t>(_mm256_cvtepu16_epi32(__m128i(steps)));
#else
  const auto wide = __builtin_convertvector(steps, Vec<std::int32_t>);
#endif
  return __builtin_convertvector(wide, Vec<float>);
}

// Adds a few terms, from `first` on, to the sums of some columns.
template <class T>
void add_terms(const CombineRounded<T>& op, Index first, Index begin, Index width, float* sums) {
  const std::uint16_t* rows[kAtOnce];
  float weights[kAtOnce];
  for (int t = 0; t < kAtOnce; ++t) {
    rows[t] = op.matrix.row(op.rows[std::min(first + t, op.count - 1)]) + begin;
    weights[t] = first + t < op.count ? float(op.weights[first + t]) : 0;
  }
  const auto add_lanes = [&](Index at, Index lanes) {
    Vec<float> parts[2] = {load(sums + at), {}};  // two chains hide the latency
    VCFAST_UNROLL
    for (int t = 0; t < kAtOnce; ++t) {
      parts[t % 2] = multiply_add(weights[t], load_steps(rows[t] + at, lanes), parts[t % 2]);
    }
    store(sums + at, parts[0] + parts[1]);
  };
  Index at = 0;
  for (; at + kLanes<float> <= width; at += kLanes<float>) add_lanes(at, kLanes<float>);
  if (at < width) add_lanes(at, width - at);
}

}  // namespace

template <class T>
void run(const Context& context, const RoundEntries<T>& op) {
  const Index count = op.matrix.rows * op.matrix.columns;
  const int threads = threads_for(context.threads, double(count));
  parallel_ranges(threads, count, 1, [=](Index begin, Index end) {
    for (Index at = begin; at < end; ++at) {
      const T steps = op.matrix.data[at] * T(-1 / kRoundedStep) + T(0.5);
      op.out[at] = std::uint16_t(std::int32_t(lesser(greater(steps, T(0)), T(UINT16_MAX))));
    }
  });
}

template <class T>
void run(const Context& context, const CombineRounded<T>& op) {
  const Index columns = op.matrix.columns;
  const int threads = threads_for(context.threads, double(op.count) * double(columns));
  parallel_for(threads, threads, [&](Index part) {
    const Index begin = columns * part / threads, width = columns * (part + 1) / threads - begin;
    const Buffer<float> sums(width + kLanes<float>);
    std::fill_n(op.out + begin, width, 0.0);
    for (Index first = 0; first < op.count; first += kTerms) {
      std::fill_n(sums.data(), width + kLanes<float>, 0.0f);
      for (Index t = first; t < std::min(first + kTerms, op.count); t += kAtOnce) {
        add_terms(op, t, begin, width, sums.data());
      }
      for (Index at = 0; at < width; ++at) op.out[begin + at] -= kRoundedStep * sums[at];
    }
  });
}

VCFAST_INSTANTIATE(RoundEntries);
VCFAST_INSTANTIATE(CombineRounded);

}  // namespace vcfast::VCFAST_ISA
