// Checks and copies of a matrix that is stored. The floor is reading it once.
#include "cpu/backend.h"
#include "cpu/memory.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace vcfast::VCFAST_ISA {
namespace {

// A block and its mirror image stay in the second-level cache, and their rows are long enough for
// the prefetcher.
constexpr Index kBlock = 128;
// Not a power of two, which would share cache sets.
template <class T>
constexpr Index kMirrorStride = kBlock + kLanes<T>;

// `roots` are the square roots of the diagonal.
template <class T>
std::int32_t faults_in_block(Matrix<const T> matrix, const T* roots, T slack, Index top, Index left,
                             T* mirror) {
  const Index height = std::min(kBlock, matrix.rows - top);
  const Index width = std::min(kBlock, matrix.rows - left);
  for (Index c = 0; c < width; c += kLanes<T>) {
    for (Index r = 0; r < height; r += kLanes<T>) {
      Vec<T> square[kLanes<T>];
      VCFAST_UNROLL
      for (int k = 0; k < kLanes<T>; ++k) {
        square[k] = load_up_to(matrix.row(left + std::min(c + k, width - 1)) + top + r, height - r);
      }
      transpose<T>(square);
      VCFAST_UNROLL
      for (int k = 0; k < kLanes<T>; ++k) store(mirror + (r + k) * kMirrorStride<T> + c, square[k]);
    }
  }

  Vec<T> zero_if_finite{}, asymmetry{}, overshoot{};
  for (Index r = 0; r < height; ++r) {
    for (Index c = 0; c < width; c += kLanes<T>) {
      const Vec<T> entry = load_up_to(matrix.row(top + r) + left + c, width - c);
      const Vec<T> difference = entry - load_up_to(mirror + r * kMirrorStride<T> + c, width - c);
      const Vec<T> bound = roots[top + r] * load_up_to(roots + left + c, width - c);
      zero_if_finite += difference * 0;
      asymmetry = greater(asymmetry, magnitude<T>(difference));
      overshoot = greater(overshoot, magnitude<T>(entry) - bound);
    }
  }
  return (lane_sum(zero_if_finite) != 0 ? kHasNonFinite : 0) |
         (lane_max(asymmetry) > slack ? kAsymmetric : 0) |
         (lane_max(overshoot) > slack ? kNegativeMinor : 0);
}

}  // namespace

template <class T>
void run(const Context& context, const CheckGram<T>& op) {
  const Index n = op.matrix.rows;
  if (op.problems != 1) return run_stack(context, op, double(n) * double(n), &run<T>);
  Buffer<T> roots(n);
  T slack = 0;
  for (Index i = 0; i < n; ++i) {
    // A negative diagonal entry overshoots its bound of zero.
    roots[i] = std::sqrt(std::max(op.matrix.row(i)[i], T(0)));
    slack = std::max(slack, T(kIndefiniteSlack) * std::abs(op.matrix.row(i)[i]));
  }
  std::atomic<std::int32_t> faults{0};
  const int threads = threads_for(context.threads, double(n) * double(n));
  parallel_for_with<Buffer<T>>(threads, ceil_div(n, kBlock), [&](Buffer<T>& buffer, Index task) {
    T* mirror = buffer.reserve(kBlock * kMirrorStride<T>);
    for (Index left = task * kBlock; left < n; left += kBlock) {
      faults |= faults_in_block(op.matrix, roots.data(), slack, task * kBlock, left, mirror);
    }
  });
  *op.faults = faults;
}

template <class T>
void run(const Context& context, const Submatrix<T>& op) {
  const int threads = threads_for(context.threads, double(op.count) * double(op.count));
  const auto fill = [&](auto* out) {
    prefer_huge_pages(out, op.count * op.count);
    parallel_ranges(threads, op.count, 1, [&](Index begin, Index end) {
      for (Index i = begin; i < end; ++i) {
        const T* row = op.matrix.row(op.rows[i]);
        for (Index j = 0; j < op.count; ++j) out[i * op.count + j] = row[op.rows[j]];
      }
    });
  };
  op.out ? fill(op.out) : fill(op.narrow_out);
}

VCFAST_INSTANTIATE(CheckGram);
VCFAST_INSTANTIATE(Submatrix);

}  // namespace vcfast::VCFAST_ISA
