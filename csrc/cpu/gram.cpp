// Gram matrices. With few features the floor is writing the output; with many it is two vector
// operations for each entry and feature, which symmetry halves.
#include "cpu/backend.h"
#include "cpu/memory.h"
#include "cpu/parallel.h"
#include "cpu/tile.h"

namespace vcfast::VCFAST_ISA {
namespace {

// Below this width, computing an entry again is cheaper than transposing it.
constexpr Index kMirrorFeatures = 32;
constexpr Index kMirrorBlock = 32;
// Panels that are read again and again stay within any core's second-level cache.
constexpr Index kPanelBytes = 128 << 10;
constexpr Index kStripColumns = 512;

template <class T>
class Panels {
 public:
  Panels(Matrix<const T> z, int threads)
      : features_(z.columns), packed_(round_up(z.rows, kPanelRows<T>) * z.columns) {
    parallel_ranges(threads, z.rows, kPanelRows<T>, [&](Index begin, Index end) {
      for (Index row = begin; row < end; row += kPanelRows<T>) pack_panel(z, row, from(row));
    });
  }

  T* from(Index row) const { return packed_.data() + row * features_; }

 private:
  Index features_;
  Buffer<T> packed_;
};

// Goes along a few rows at a time, so that the output is written in long runs.
template <class T>
void fill_rows(const Gram<T>& op, const Panels<T>& panels, Index begin, Index end) {
  constexpr Index kTile = kTileRows * kPanelRows<T>;
  const Index fitting = kPanelBytes / Index(sizeof(T)) / (op.z.columns + 1);
  const Index block = round_up(std::max<Index>(fitting, 1), kPanelRows<T>);
  alignas(64) T strip[kTileRows * kStripColumns];

  for (Index block_begin = 0; block_begin < op.z.rows; block_begin += block) {
    const Index block_end = std::min(block_begin + block, op.z.rows);
    for (Index row = begin; row < end; row += kTileRows) {
      const Index rows = std::min<Index>(kTileRows, end - row);
      for (Index left = block_begin; left < block_end; left += kStripColumns) {
        const Index width = std::min(kStripColumns, block_end - left);
        for (Index at = 0; at < width; at += kPanelRows<T>) {
          measure_against_panel(op.kernel.measure, op.x, row, row + rows, panels.from(left + at),
                                strip + at * kTileRows);
        }
        with_profile<T>(op.kernel, [&](auto profile) {
          for (Index r = 0; r < rows; ++r) {
            T* out = op.out + (row + r) * op.z.rows + left;
            const T* measures = strip + r * kPanelRows<T>;
            for (Index at = 0; at < width; at += kLanes<T>) {
              const T* from = measures + at / kPanelRows<T> * kTile + at % kPanelRows<T>;
              store_up_to(out + at, profile(load(from)), width - at);
            }
          }
        });
      }
    }
  }
}

// Computes the square block at (top, left), and writes it on both sides of the diagonal.
template <class T>
void fill_mirrored_block(const Gram<T>& op, const Panels<T>& panels, Index top, Index left) {
  const Index n = op.x.rows;
  const Index height = std::min(kMirrorBlock, n - top);
  alignas(64) T values[kMirrorBlock * kPanelRows<T>];

  for (Index column = left; column < std::min(left + kMirrorBlock, n); column += kPanelRows<T>) {
    const Index width = std::min<Index>(kPanelRows<T>, n - column);
    measure_against_panel(op.kernel.measure, op.x, top, top + height, panels.from(column), values);
    apply_profile(op.kernel, values, height * kPanelRows<T>, values);
    for (Index r = 0; r < height; ++r) {
      for (Index at = 0; at < width; at += kLanes<T>) {
        store_up_to(op.out + (top + r) * n + column + at, load(values + r * kPanelRows<T> + at),
                    width - at);
      }
    }
    if (top == left) continue;
    for (Index c = 0; c < width; ++c) {
      T* out = op.out + (column + c) * n + top;
      for (Index r = 0; r < height; ++r) out[r] = values[r * kPanelRows<T> + c];
    }
  }
}

}  // namespace

template <class T>
void run(const Context& context, const Gram<T>& op) {
  const int threads = threads_for(context.threads, kernel_work(op.x.rows, op.z.rows, op.x.columns));
  const Panels<T> panels(op.z, threads);
  prefer_huge_pages(op.out, op.x.rows * op.z.rows);

  if (op.x.data == op.z.data && op.x.rows == op.z.rows && op.x.columns >= kMirrorFeatures) {
    const Index blocks = ceil_div(op.x.rows, kMirrorBlock);
    parallel_for(threads, blocks, [&](Index task) {
      const Index top = task * kMirrorBlock;
      for (Index left = top; left < op.x.rows; left += kMirrorBlock) {
        fill_mirrored_block(op, panels, top, left);
      }
    });
  } else {
    parallel_ranges(threads, op.x.rows, kTileRows,
                    [&](Index begin, Index end) { fill_rows(op, panels, begin, end); });
  }
}

template <class T>
void run(const Context& context, const Decay<T>& op) {
  const int threads = threads_for(context.threads, kernel_work(op.entries, op.count, 0));
  prefer_huge_pages(op.out, op.entries * op.count);
  parallel_ranges(threads, op.entries, kLanes<T>, [&](Index begin, Index end) {
    for (Index g = 0; g < op.count; ++g) {
      const Kernel kernel{Measure::stored, Profile::relative_decay, op.gammas + g, 0, 0};
      apply_profile(kernel, op.distances + begin, end - begin, op.out + g * op.entries + begin);
    }
  });
}

VCFAST_INSTANTIATE(Gram);
VCFAST_INSTANTIATE(Decay);

}  // namespace vcfast::VCFAST_ISA
