// Sorting a batch by label and scaling its rows, and the way back for the gradient.
#include "cpu/group.h"
#include "cpu/backend.h"
#include "cpu/parallel.h"

namespace vcfast::VCFAST_ISA {

template <class T>
void run(const Context& context, const GroupRows<T>& op) {
  *op.count = sort_by_label(op.labels, op.x.rows, op.order, op.starts);
  const Index kept = op.starts[*op.count], width = op.x.columns;
  const int threads = threads_for(context.threads, 2.0 * double(kept) * double(width));
  parallel_ranges(threads, kept, 1, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) {
      op.lengths[i] = copy_row(op.x.row(op.order[i]), width, op.normalize, op.grouped + i * width);
    }
  });
  std::fill(op.grouped + kept * width, op.grouped + op.x.rows * width, T(0));
  for (const Index* start = op.starts; start < op.starts + *op.count; ++start) {
    std::fill(op.ridges + start[0], op.ridges + start[1], op.ridge.of_class(start[1] - start[0]));
  }
  std::fill(op.ridges + kept, op.ridges + op.x.rows, op.ridge.constant);
  std::fill(op.lengths + kept, op.lengths + op.x.rows, 0.0);
}

template <class T>
void run(const Context& context, const UngroupGradient<T>& op) {
  const Index kept = op.classes.starts[*op.classes.count];
  const Index width = op.grad_x.columns;
  const int threads = threads_for(context.threads, 2.0 * double(op.grad_x.rows) * double(width));
  parallel_ranges(threads, op.grad_x.rows, 1, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) {
      T* out = op.grad_x.row(op.order[i]);
      if (i >= kept) {
        std::fill_n(out, width, T(0));
      } else {
        ungroup_row(op.grad_grouped + i * width, op.grouped.row(i), width, op.normalize,
                    op.lengths[i], out);
      }
    }
  });
}

VCFAST_INSTANTIATE(GroupRows);
VCFAST_INSTANTIATE(UngroupGradient);

}  // namespace vcfast::VCFAST_ISA
