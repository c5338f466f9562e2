// RidgedLoss for a large batch, in time and memory linear in its rows. All pairs step together, in
// rounds of four launches: the chunks' shares of the hull points, the points' differences, the
// rows' products with those, and the pairs' steps. Only the last leaves a pair to a single block.
//
// The host cannot see when all pairs are solved, so it launches a fixed number of rounds, of which
// the later ones return at once. In one last launch, a block finishes each pair that needs more.
#pragma once

#include "cuda/launch.cuh"
#include "cuda/ridged_step.cuh"
#include "cuda/row_gradients.cuh"

namespace vcfast::cuda {

inline constexpr Index kRounds = 48;  // most pairs take a dozen or two
inline constexpr Index kChunkRows = 256;
inline constexpr int kRivalsAtOnce = 8;  // which share each load of a row

template <class T>
struct ByRows {
  RidgedPairs<T> pairs;  // a class's weights against itself are equal, and give its mean
  const int* class_of;
  T *products, *gradient, *moves;  // as the weights
  T* origin;                       // [width]: a point amid the rows, to keep the products' digits
  // [chunk + class, rival, width]. The rows are sorted, so chunk + class names one run of them.
  T* shares;
  T* differences;    // [pairs + classes, width]: each pair's v, and then each class's mean
  double* scatters;  // by row
  T* variances;      // by class
  Progress<T>* progress;
  int* is_open;  // by round

  VCFAST_DEVICE Index count() const { return *pairs.classes.count; }
  VCFAST_DEVICE Index kept() const { return pairs.classes.starts[count()]; }
  VCFAST_DEVICE T centred(Index i, Index f) const { return pairs.x.row(i)[f] - origin[f]; }
  VCFAST_DEVICE T* share(Index chunk, Index own, Index rival) const {
    return shares + ((chunk + own) * pairs.classes.capacity + rival) * pairs.x.columns;
  }
  VCFAST_DEVICE T* difference(Index a, Index b) const {
    return differences + (a == b ? pair_count(count()) + a : pair_number(a, b)) * pairs.x.columns;
  }
  VCFAST_DEVICE T* products_of(const PairSide<T>& side) const {
    return products + (side.weights - pairs.weights);
  }
  VCFAST_DEVICE PairSide<T> side(Index own, Index rival) const {
    PairSide<T> found(pairs, own, rival, variances[own]);
    const Index at = found.weights - pairs.weights;
    found.use(gradient + at, moves + at, 1);
    return found;
  }

  // The whole block calls it. Its first reduction is a barrier.
  VCFAST_DEVICE void step(const PairSide<T>& first, const PairSide<T>& second, bool may_move,
                          Progress<T>& own_progress) const {
    advance<BlockTeam>(
        first, second, pairs.share, may_move, own_progress,
        [&](const PairSide<T>& own, const PairSide<T>&, int i) { return products_of(own)[i]; });
  }
};

template <class T>
__global__ void start_kernel(ByRows<T> op) {
  const Matrix<const T> x = op.pairs.x;
  if (op.kept() == 0) return;
  for_each_entry(op.count(), op.kept(), [&](Index rival, Index i) {
    const Index at = rival * x.rows + i;
    op.pairs.weights[at] = 1 / T(op.pairs.size(op.class_of[i]));
    op.gradient[at] = op.moves[at] = 0;
  });
  for (Index pair = thread_in_grid(); pair < pair_count(op.count()); pair += threads_in_grid()) {
    op.progress[pair] = {};
  }
  for (Index f = thread_in_grid(); f < x.columns; f += threads_in_grid()) {
    op.origin[f] = middle_of(x, op.kept(), f);
  }
  if (thread_in_grid() == 0) op.is_open[0] = 1;
}

// A warp has a chunk of rows, a feature for each lane, and a few rivals.
template <class T>
__global__ void __launch_bounds__(kBlockThreads) point_shares_kernel(ByRows<T> op, Index round) {
  if (!op.is_open[round]) return;
  const Index count = op.count(), width = op.pairs.x.columns, rows = op.pairs.x.rows;
  const Index strips = ceil_div(width, kWarpSize), groups = ceil_div(count, kRivalsAtOnce);
  const Index tasks = ceil_div(op.kept(), kChunkRows) * groups * strips;
  for (Index task = warp_in_grid(); task < tasks; task += warps_in_grid()) {
    const Index f = task % strips * kWarpSize + lane(),
                first_rival = task / strips % groups * kRivalsAtOnce;
    const Index chunk = task / strips / groups, end = min_of((chunk + 1) * kChunkRows, op.kept());
    for (Index i = chunk * kChunkRows; i < end && f < width;) {
      const Index own = op.class_of[i], stop = min_of(end, op.pairs.classes.starts[own + 1]);
      T sums[kRivalsAtOnce]{};
#pragma unroll 2
      for (; i < stop; ++i) {
        const T value = op.centred(i, f);
        unrolled<kRivalsAtOnce>([&](int r) {
          sums[r] += value * op.pairs.weights[min_of(first_rival + r, count - 1) * rows + i];
        });
      }
      unrolled<kRivalsAtOnce>([&](int r) {
        if (first_rival + r < count) op.share(chunk, own, first_rival + r)[f] = sums[r];
      });
    }
  }
}

// A thread has a feature of a pair, or of a class's mean.
template <class T>
__global__ void differences_kernel(ByRows<T> op, Index round) {
  if (!op.is_open[round] || op.pairs.x.columns == 0) return;
  const Index* starts = op.pairs.classes.starts;
  for_each_entry(pair_count(op.count() + 1), op.pairs.x.columns, [&](Index number, Index f) {
    const auto point_of = [&](Index own, Index rival) {
      double sum = 0;
      for (Index chunk = starts[own] / kChunkRows; chunk * kChunkRows < starts[own + 1]; ++chunk) {
        sum += op.share(chunk, own, rival)[f];
      }
      return sum;
    };
    const ClassPair both = pair_from_number(number);
    const Index a = both.first, b = both.second - 1;
    op.difference(a, b)[f] = T(a == b ? point_of(a, a) : point_of(a, b) - point_of(b, a));
  });
}

// A warp has a row. The first round also takes its share of the scatter.
template <class T>
__global__ void __launch_bounds__(kBlockThreads) products_kernel(ByRows<T> op, Index round) {
  if (!op.is_open[round]) return;
  const Index count = op.count(), width = op.pairs.x.columns;
  for (Index i = warp_in_grid(); i < op.kept(); i += warps_in_grid()) {
    const Index own = op.class_of[i];
    for (Index first = 0; first < count; first += kRivalsAtOnce) {
      T sums[kRivalsAtOnce]{};
      for (Index f = lane(); f < width; f += kWarpSize) {
        const T value = op.centred(i, f);
        unrolled<kRivalsAtOnce>(
            [&](int r) { sums[r] += value * op.difference(own, min_of(first + r, count - 1))[f]; });
      }
      unrolled<kRivalsAtOnce>([&](int r) {
        if (first + r >= count || first + r == own) return;
        const T sum = warp_sum(sums[r]);
        if (lane() == 0)
          op.products[(first + r) * op.pairs.x.rows + i] = own < first + r ? sum : -sum;
      });
    }
    if (round > 0) continue;
    T distance_sq = 0;
    for (Index f = lane(); f < width; f += kWarpSize) {
      const T offset = op.centred(i, f) - op.difference(own, own)[f];
      distance_sq += offset * offset;
    }
    distance_sq = warp_sum(distance_sq);
    if (lane() == 0) op.scatters[i] = distance_sq;
  }
}

template <class T>
__global__ void __launch_bounds__(kBlockThreads) variances_kernel(ByRows<T> op) {
  for (Index c = blockIdx.x; c < op.count(); c += gridDim.x) {
    const double* scatters = op.scatters + op.pairs.classes.starts[c];
    Sum<double> scatter;
    for (Index i = threadIdx.x; i < op.pairs.size(c); i += kBlockThreads) scatter.add(scatters[i]);
    BlockTeam::reduce(scatter);
    if (threadIdx.x == 0) op.variances[c] = T(scatter.value / double(op.pairs.size(c)));
  }
}

// A block has a pair.
template <class T>
__global__ void __launch_bounds__(kBlockThreads, 1)
    steps_kernel(ByRows<T> op, Index round, bool may_move) {
  if (!op.is_open[round]) return;
  for (Index pair = blockIdx.x; pair < pair_count(op.count()); pair += gridDim.x) {
    Progress<T> progress = op.progress[pair];
    if (!progress.is_open) continue;
    const ClassPair both = pair_from_number(pair);
    // This is a barrier, so all threads have read the progress before it is written.
    op.step(op.side(both.first, both.second), op.side(both.second, both.first), may_move, progress);
    if (threadIdx.x != 0) continue;
    op.progress[pair] = progress;
    op.pairs.distances_sq[pair] = progress.value;
    if (progress.is_open) atomicOr(op.is_open + round + 1, 1);
  }
}

// A block has a pair, from the end of the rounds to its last step. `scratch` is by warp and
// feature.
template <class T>
__global__ void __launch_bounds__(kBlockThreads, 1)
    finish_kernel(ByRows<T> op, Index max_iter, T* scratch) {
  if (!op.is_open[kRounds]) return;
  T* by_warp = scratch + Index(blockIdx.x) * kBlockWarps * op.pairs.x.columns;
  for (Index pair = blockIdx.x; pair < pair_count(op.count()); pair += gridDim.x) {
    Progress<T> progress = op.progress[pair];
    if (!progress.is_open) continue;
    const ClassPair both = pair_from_number(pair);
    const PairSide<T> first = op.side(both.first, both.second);
    const PairSide<T> second = op.side(both.second, both.first);
    for (Index step = kRounds; progress.is_open; ++step) {
      take_row_products(op.pairs.x, op.origin, first, second, op.products_of(first),
                        op.products_of(second), op.difference(both.first, both.second), by_warp);
      op.step(first, second, step < max_iter, progress);
    }
    if (threadIdx.x == 0) op.pairs.distances_sq[pair] = progress.value;
  }
}

template <class T>
ByRows<T> solve_by_rows(const Context& context, const RidgedPairs<T>& pairs, const int* class_of,
                        double* scatters, Index max_iter) {
  const Index rows = pairs.x.rows, width = pairs.x.columns, classes = pairs.classes.capacity;
  const Index chunks = ceil_div(rows, kChunkRows), table = classes * rows;
  T* tables = context.scratch<T>(3 * table);
  const ByRows<T> op{pairs,
                     class_of,
                     tables,
                     tables + table,
                     tables + 2 * table,
                     context.scratch<T>(width),
                     context.scratch<T>((chunks + classes) * classes * width),
                     context.scratch<T>(pair_count(classes + 1) * width),
                     scatters,
                     context.scratch<T>(classes),
                     context.scratch<Progress<T>>(pair_count(classes)),
                     context.scratch<int>(kRounds + 1)};
  const auto blocks = [&](Index count) {
    return grid_of_blocks(context, count, kBlockThreads, sizeof(BlockTeam::Shared));
  };
  const Grid of_chunks = grid_of_warps(
      context, chunks * ceil_div(classes, kRivalsAtOnce) * ceil_div(width, kWarpSize));
  const Grid of_features = grid_of_threads(context, pair_count(classes + 1) * width);
  const Grid of_rows = grid_of_warps(context, rows), of_pairs = blocks(pair_count(classes));
  fill_with_zeros(context, op.is_open, kRounds + 1);
  launch(context, start_kernel<T>, grid_of_threads(context, max_of(table, width)), op);
  for (Index round = 0; round < kRounds && round <= max_iter; ++round) {
    launch(context, point_shares_kernel<T>, of_chunks, op, round);
    launch(context, differences_kernel<T>, of_features, op, round);
    launch(context, products_kernel<T>, of_rows, op, round);
    if (round == 0) launch(context, variances_kernel<T>, blocks(classes), op);
    launch(context, steps_kernel<T>, of_pairs, op, round, round < max_iter);
  }
  const Grid of_open_pairs =
      blocks(min_of<Index>(pair_count(classes), 2 * multiprocessors(context)));
  launch(context, finish_kernel<T>, of_open_pairs, op, max_iter,
         context.scratch<T>(of_open_pairs.blocks * kBlockWarps * width));
  return op;
}

// A warp has a row, which gets 2 sum over b of grad_distance_sq_ab w_ib v_ab, and from the scatter
// 2 grad_scatter (x_i - mean). The pairs' D^2 have been replaced by their derivatives.
template <class T>
__global__ void __launch_bounds__(kBlockThreads)
    rows_gradient_kernel(ByRows<T> op, const double* grad_scatter, T* grad_grouped,
                         UngroupGradient<T> ungroup) {
  const Index width = op.pairs.x.columns, rows = op.pairs.x.rows;
  for (Index i = warp_in_grid(); i < rows; i += warps_in_grid()) {
    for (Index f = lane(); i < op.kept() && f < width; f += kWarpSize) {
      const Index own = op.class_of[i];
      T sum = grad_scatter ? T(*grad_scatter) * (op.centred(i, f) - op.difference(own, own)[f]) : 0;
      for (Index rival = 0; rival < op.count(); ++rival) {
        if (rival == own) continue;
        const T factor =
            T(op.pairs.distances_sq[pair_number(own, rival)]) * op.pairs.weights[rival * rows + i];
        sum += (own < rival ? factor : -factor) * op.difference(own, rival)[f];
      }
      grad_grouped[i * width + f] = 2 * sum;
    }
    ungroup_row(ungroup, i);  // a lane reads the features that it wrote
  }
}

}  // namespace vcfast::cuda
