// Gram matrices. With few features the floor is writing the output; with many it is the measures'
// arithmetic, which symmetry halves.
#include "cpu/backend.h"
#include "cpu/measures.h"

namespace vcfast::VCFAST_ISA {
namespace {

// Below this width, computing an entry again is cheaper than transposing it.
constexpr Index kMirrorFeatures = 32;
// Panels that are read again and again stay within any core's second-level cache.
constexpr Index kPanelBytes = 256 << 10;
// Each strip reads all of x, so very wide rows do better to outgrow that cache.
constexpr Index kLeastStripColumns = 128;
constexpr Index kRunColumns = 512;
// With fewer rows for a thread, sharing them out would not repay packing the panels again.
constexpr Index kLeastRowsPerThread = 256;

// Some columns of the output, with their rows of z as panels.
template <class T, class Form>
class Strip {
 public:
  void pack(const Form& form, Index left, Index right) {
    left_ = left;
    right_ = right;
    panels_.resize(std::max<std::size_t>(panels_.size(), ceil_div(right - left, kPanelRows<T>)));
    for (Index column = left; column < right; column += kPanelRows<T>) {
      form.pack(column, panel(column));
    }
  }

  void fill(const Gram<T>& op, const Form& form, Index begin, Index end) {
    for (Index row = begin; row < end; row += Form::kRows) fill_rows(op, form, row, end, left_);
  }

  // Fills the strip down to the diagonal, and its mirror image while it is still in the cache.
  void fill_mirrored(const Gram<T>& op, const Form& form) {
    Index skip_begin = 0, skip_end = op.unneeded ? left_ : 0;
    for (Index column = left_; op.unneeded && column < right_; ++column) {
      skip_begin = std::max(skip_begin, op.unneeded[2 * column]);
      skip_end = std::min(skip_end, op.unneeded[2 * column + 1]);
    }
    const auto is_needed = [=](Index top, Index rows) {
      return top < skip_begin || top + rows > skip_end;
    };
    for (Index row = 0, mirrored = 0; row < right_; row += Form::kRows) {
      if (is_needed(row, Form::kRows)) {
        fill_rows(op, form, row, right_, std::max(left_, row / kPanelRows<T> * kPanelRows<T>));
      }
      for (; mirrored + kPanelRows<T> <= row + Form::kRows; mirrored += kPanelRows<T>) {
        if (is_needed(mirrored, kPanelRows<T>)) mirror_rows(op, mirrored);
      }
    }
  }

 private:
  typename Form::Panel& panel(Index column) { return panels_[(column - left_) / kPanelRows<T>]; }

  // Goes along a few rows, so that the output is written in long runs.
  void fill_rows(const Gram<T>& op, const Form& form, Index row, Index end, Index left) {
    constexpr Index kTile = Form::kRows * kPanelRows<T>;
    const Index rows = std::min<Index>(Form::kRows, end - row);
    alignas(64) T run[Form::kRows * kRunColumns];
    for (; left < right_; left += kRunColumns) {
      const Index width = std::min(kRunColumns, right_ - left);
      for (Index at = 0; at < width; at += kPanelRows<T>) {
        form.measure(row, row + rows, panel(left + at), run + at * Form::kRows);
      }
      with_profile<T>(op.kernel, [&](auto profile) {
        for (Index r = 0; r < rows; ++r) {
          T* out = op.out + (row + r) * op.z.rows + left;
          const T* measures = run + r * kPanelRows<T>;
          for (Index at = 0; at < width; at += kLanes<T>) {
            const T* from = measures + at / kPanelRows<T> * kTile + at % kPanelRows<T>;
            store_up_to(out + at, profile(load(from)), width - at);
          }
        }
      });
    }
  }

  // Copies a panel's height of rows, as far as they lie right of the diagonal's square.
  void mirror_rows(const Gram<T>& op, Index top) const {
    const Index n = op.x.rows;
    for (Index left = std::max(left_, top + kPanelRows<T>); left < right_; left += kLanes<T>) {
      for (Index row = top; row < top + kPanelRows<T>; row += kLanes<T>) {
        Vec<T> square[kLanes<T>];
        VCFAST_UNROLL
        for (int r = 0; r < kLanes<T>; ++r) {
          square[r] = load_up_to(op.out + (row + r) * n + left, right_ - left);
        }
        transpose<T>(square);
        VCFAST_UNROLL
        for (int c = 0; c < kLanes<T>; ++c) {
          if (left + c < right_) store(op.out + (left + c) * n + row, square[c]);
        }
      }
    }
  }

  Index left_ = 0, right_ = 0;
  std::vector<typename Form::Panel> panels_;
};

template <class T, class Form>
void fill(const Gram<T>& op, const Form& form, Index width, int threads) {
  const Index m = op.x.rows, n = op.z.rows;
  const bool mirrored = op.x == op.z && (op.x.is_sparse() || width >= kMirrorFeatures);
  const Index bands = mirrored ? 1 : std::clamp<Index>(m / kLeastRowsPerThread, 1, threads);
  const Index band_rows = round_up(ceil_div(m, bands), Form::kRows);
  // A sparse panel has a line for each value of each of its rows.
  const Index column_bytes =
      Index(sizeof(T)) * (width + 1) * (op.z.is_sparse() ? kPanelRows<T> : 1);
  const Index cached = std::max<Index>(kPanelBytes / column_bytes, kLeastStripColumns);
  const Index shared_out = threads == 1 ? n : ceil_div(n * bands, 4 * threads);
  const Index columns = round_up(std::min(cached, shared_out), kPanelRows<T>);
  const Index strips = ceil_div(n, columns);

  parallel_for_with<Strip<T, Form>>(threads, strips * bands, [&](auto& strip, Index task) {
    const Index left = (mirrored ? strips - 1 - task : task / bands) * columns;  // longest first
    strip.pack(form, left, std::min(left + columns, n));
    if (mirrored) return strip.fill_mirrored(op, form);
    const Index top = task % bands * band_rows;
    strip.fill(op, form, top, std::min(top + band_rows, m));
  });
}

}  // namespace

template <class T>
void run(const Context& context, const Gram<T>& op) {
  if (op.x.rows == 0 || op.z.rows == 0) return;
  const Index width = width_of(op.z);
  if (op.problems != 1) {
    prefer_huge_pages(op.out, op.problems * op.x.rows * op.z.rows);
    return run_stack(context, op, stacked_kernel_work<T>(op.x.rows, op.z.rows, width), &run<T>);
  }
  const int threads = threads_for(context.threads, kernel_work(op.x.rows, op.z.rows, width));
  fault_in(threads, op.out, op.x.rows * op.z.rows);
  with_form(op, op.x, op.z, threads, [&](const auto& form) { fill(op, form, width, threads); });
}

template <class T>
void run(const Context& context, const ApplyProfile<T>& op) {
  const int threads = threads_for(context.threads, kernel_work(op.entries, op.count, 0));
  prefer_huge_pages(op.out, op.entries * op.count);
  parallel_ranges(threads, op.entries, kLanes<T>, [&](Index begin, Index end) {
    Kernel kernel = op.kernel;
    for (Index g = 0; g < op.count; ++g, ++kernel.gamma) {
      apply_profile(kernel, op.measures + begin, end - begin, op.out + g * op.entries + begin);
    }
  });
}

VCFAST_INSTANTIATE(Gram);
VCFAST_INSTANTIATE(ApplyProfile);

}  // namespace vcfast::VCFAST_ISA
