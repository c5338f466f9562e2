// A step of the loss under a strong ridge, with whichever source of products is cheaper.
#include "cpu/backend.h"
#include "cpu/ridged_by_gram.h"
#include "cpu/ridged_by_rows.h"
#include "cpu/ridged_gradient.h"

namespace vcfast::VCFAST_ISA {
namespace {

// Embeddings in training take about so many steps.
constexpr double kUsualSteps = 10;

// The pairs' D^2, and then the loss's derivatives.
template <class T>
struct Terms {
  Buffer<double> by_pair;
  double grad_scatter = 0;

  void take_loss(const Context& context, const RidgedLoss<T>& op, const RidgedBatch<T>& batch) {
    for (Index b = 0; op.distances_sq && b < batch.count; ++b) {
      for (Index a = 0; a < b; ++a) {
        op.distances_sq[pair_number(batch.ranks[a], batch.ranks[b])] = by_pair[pair_number(a, b)];
      }
    }
    LossValue<T> value{op.form,        batch.classes(), batch.lengths.data(),
                       by_pair.data(), nullptr,         op.loss};
    value.offset = op.offset;
    value.scatters = batch.scatters.data();
    value.grad_scatter = op.with_scatter ? &grad_scatter : nullptr;
    run(context, value);
  }
};

template <class T>
void by_rows(const Context& context, const RidgedLoss<T>& op, const RidgedBatch<T>& batch,
             Terms<T>& terms) {
  RidgedByRows<T> pairs(batch, context.threads);
  pairs.solve(op.tol, op.max_iter, terms.by_pair.data());
  terms.take_loss(context, op, batch);
  if (op.grad_x) pairs.write_gradient(op, terms.by_pair.data(), T(terms.grad_scatter));
}

template <class T>
void by_gram(const Context& context, const RidgedLoss<T>& op, const RidgedBatch<T>& batch,
             Terms<T>& terms) {
  const Index size = batch.count * batch.kept();
  const Buffer<T> weights(size + kLaneTileRows);
  std::fill_n(&weights[size], kLaneTileRows, T(0));
  RidgedByGram<T>(batch, context.threads)
      .solve(op.tol, op.max_iter, weights.data(), terms.by_pair.data());
  terms.take_loss(context, op, batch);
  if (!op.grad_x) return;
  GradientByBands<T>(batch, weights.data(), terms.by_pair.data(), terms.grad_scatter)
      .write(op, context.threads);
}

template <class T>
bool rows_are_cheaper(const RidgedBatch<T>& batch) {
  return RidgedByRows<T>::work(batch, kUsualSteps) <
         RidgedByGram<T>::work(batch, kUsualSteps) + GradientByBands<T>::work(batch);
}

}  // namespace

template <class T>
void run(const Context& context, const RidgedLoss<T>& op) {
  [[maybe_unused]] const FlushSubnormals flush;
  const RidgedBatch<T> batch(op, context.threads);
  if (op.grad_x) {
    fault_in(context.threads, op.grad_x, op.x.rows * batch.width);
    for (Index i = batch.count < 2 ? 0 : batch.kept(); i < op.x.rows; ++i) {
      std::fill_n(op.grad_x + batch.order[i] * batch.width, batch.width, T(0));
    }
  }
  Terms<T> terms{Buffer<double>(pair_count(batch.count))};
  if (batch.count < 2) return terms.take_loss(context, op, batch);
  (rows_are_cheaper(batch) ? by_rows<T> : by_gram<T>)(context, op, batch, terms);
}

VCFAST_INSTANTIATE(RidgedLoss);

}  // namespace vcfast::VCFAST_ISA
