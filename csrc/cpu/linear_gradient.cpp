// The linear kernel's gradient is a matrix product, whose multiply-adds are its floor.
#include "cpu/backend.h"
#include "cpu/memory.h"
#include "cpu/strips.h"

namespace vcfast::VCFAST_ISA {
namespace {

constexpr int kRows = kStripTileRows;
// A strip's part stays in the first-level cache, and a band's coefficients in the second.
constexpr Index kDepth = 16384 / (kPanelVectors * kVectorBytes), kBandRows = 8 * kRows;

// The row with the most weight. From the origin, or from an outlier, round-off could be all there
// is.
template <class T>
const T* origin_of(const LinearGradient<T>& op) {
  const auto weight = [&](Index i) { return std::abs(op.coefficients[i * (op.x.rows + 1)]); };
  Index heaviest = 0;
  for (Index i = 1; i < op.x.rows; ++i) heaviest = weight(i) > weight(heaviest) ? i : heaviest;
  return op.x.row(heaviest);
}

// Adds the terms from `begin` up to `end` to a tile of the result, or starts it if begin is 0.
template <class T>
void add_tile(const LinearGradient<T>& op, Index top, Index left, const T* strip, Index begin,
              Index end) {
  const Index n = op.x.rows, columns = op.x.columns;
  multiply_strip<T>({op.coefficients, n, n}, top, strip, begin, end,
                    [&](Index i, Index at, Vec<T> sums) {
                      if ((at += left) >= columns) return;
                      T* out = op.grad_x + i * columns + at;
                      const Vec<T> before = begin == 0 ? Vec<T>{} : load_up_to(out, columns - at);
                      store_up_to(out, before + sums, columns - at);
                    });
}

}  // namespace

template <class T>
void run(const Context& context, const LinearGradient<T>& op) {
  const Index n = op.x.rows, strips = ceil_div(op.x.columns, kPanelRows<T>);
  if (n == 0) return;
  const int threads = threads_for(context.threads, kernel_work(n, n, op.x.columns));
  const Buffer<T> packed(strips * n * kPanelRows<T>);
  const auto strip = [&](Index number) { return &packed[number * n * kPanelRows<T>]; };
  const T* origin = origin_of(op);
  parallel_ranges(threads, strips, 1, [&](Index begin, Index end) {
    for (Index s = begin; s < end; ++s) pack_strip(op.x, origin, s * kPanelRows<T>, strip(s));
  });
  const Index band_rows = std::min(kBandRows, round_up(ceil_div(n, 3 * threads), kRows));
  parallel_for(threads, ceil_div(n, band_rows), [&](Index band) {
    for (Index begin = 0; begin < n; begin += kDepth) {
      for (Index s = 0; s < strips; ++s) {
        for (Index top = band * band_rows; top < std::min(n, (band + 1) * band_rows);
             top += kRows) {
          add_tile(op, top, s * kPanelRows<T>, strip(s), begin, std::min(n, begin + kDepth));
        }
      }
    }
  });
}

VCFAST_INSTANTIATE(LinearGradient);

}  // namespace vcfast::VCFAST_ISA
