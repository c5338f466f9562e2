// The loss's way back from the pairs to the rows. Each stage finds a row's result from that row's
// result of the stage before, so a block can take some rows through all three without a launch.
#pragma once

#include "cuda/group_rows.cuh"

namespace vcfast::cuda {

// Row i of GramGradient, by a warp. `terms` gives the derivatives, instead of the operation's.
//
// Each entry gathers its own terms, so nothing is scattered: rows of two classes meet in one pair,
// and rows of one class meet in all of that class's pairs.
template <class T, class Weight, class Terms>
VCFAST_DEVICE void gram_gradient_row(const GramGradient<T, Weight>& op, const Terms& terms,
                                     const int* class_of, Index i) {
  const Index rows = op.out.rows;
  const int own = class_of[i], classes = int(*op.classes.count);
  const auto write = [&](Index j, double entry) {
    if (const double* theta = op.ball_weights) {
      entry += terms.grad_radius_sq() * ((i == j ? theta[i] : 0.0) - theta[i] * theta[j]);
    }
    op.out.row(i)[j] = T(entry);
  };
  const auto scaled_weight = [&](int other) {
    return terms.grad_distance_sq(own, other) * op.weights[other * rows + i];
  };

#pragma unroll 2
  for (Index j = lane(); j < rows; j += kWarpSize) {
    const int other = class_of[j];
    if (own == kNoClass || other == kNoClass) {
      op.out.row(i)[j] = 0;
    } else if (other != own) {
      write(j, -scaled_weight(other) * op.weights[own * rows + j]);
    }
  }
  if (own == kNoClass) return;

  // The lanes form a grid, with the class's rows along one side and its rivals along the other.
  const Index begin = op.classes.starts[own], end = op.classes.starts[own + 1];
  int across = 1;
  while (across < kWarpSize && across < end - begin) across *= 2;
  for (Index first = begin; first < end; first += across) {
    const Index j = min_of<Index>(first + lane() % across, end - 1);
    double sum = 0;
    for (int first_rival = 0; first_rival < classes - 1; first_rival += kWarpSize) {
      // A derivative costs several exponentials, so each lane takes one, and they share them.
      const int count = min_of(kWarpSize, classes - 1 - first_rival);
      const auto rival = [&](int k) { return first_rival + k + (first_rival + k >= own); };
      const double of_lane = lane() < count ? scaled_weight(rival(lane())) : 0;
      for (int step = 0; step < count; step += kWarpSize / across) {
        const int k = step + lane() / across;
        const double scaled = __shfl_sync(kAllLanes, of_lane, k);
        if (k < count) sum += scaled * op.weights[rival(k) * rows + j];
      }
    }
    for (int distance = across; distance < kWarpSize; distance *= 2) {
      sum += __shfl_xor_sync(kAllLanes, sum, distance);
    }
    if (op.grad_scatter) sum += terms.grad_scatter() * scatter_coefficient(i == j, end - begin);
    if (lane() < across && first + lane() < end) write(j, sum);
  }
}

// A block has as many rows as warps.
inline constexpr int kRowsPerBlock = kBlockWarps;

template <class T>
struct LinearGradientMemory {
  static constexpr int kFeaturesPerLane = 16 / sizeof(T);

  T by_warp[kRowsPerBlock][kRowsPerBlock][kFeaturesPerLane][kWarpSize];
};

// A block's rows of LinearGradient, as 2 sum_j c_ij (x_j - x_i). Each warp sums over its share of
// j for all of the rows, and then adds up the shares of one row.
template <class T>
VCFAST_DEVICE void linear_gradient_rows(const LinearGradient<T>& op, Index first_row) {
  constexpr int kFeatures = LinearGradientMemory<T>::kFeaturesPerLane;
  auto& by_warp = shared_memory<LinearGradientMemory<T>>().by_warp;
  const Index rows = op.x.rows, width = op.x.columns;
  const auto row = [&](int r) { return min_of(first_row + r, rows - 1); };
  for (Index first_feature = lane(); first_feature - lane() < width;
       first_feature += kFeatures * kWarpSize) {
    const auto load = [&](Index j, T(&features)[kFeatures]) {
      unrolled<kFeatures>([&](int f) {
        const Index feature = first_feature + f * kWarpSize;
        features[f] = feature < width ? __ldg(op.x.row(j) + feature) : T(0);
      });
    };
    T own[kRowsPerBlock][kFeatures], sums[kRowsPerBlock][kFeatures]{};
    unrolled<kRowsPerBlock>([&](int r) { load(row(r), own[r]); });
    for (Index first = warp_in_block() * kWarpSize; first < rows; first += kBlockThreads) {
      const int count = int(min_of<Index>(kWarpSize, rows - first));
      T coefficients[kRowsPerBlock];
      unrolled<kRowsPerBlock>([&](int r) {
        coefficients[r] = op.coefficients[row(r) * rows + first + min_of(lane(), count - 1)];
      });
#pragma unroll 4
      for (int j = 0; j < count; ++j) {
        T other[kFeatures];
        load(first + j, other);
        unrolled<kRowsPerBlock>([&](int r) {
          const T coefficient = __shfl_sync(kAllLanes, coefficients[r], j);
          unrolled<kFeatures>([&](int f) { sums[r][f] += coefficient * (other[f] - own[r][f]); });
        });
      }
    }
    __syncthreads();  // the last shares have been read
    unrolled<kRowsPerBlock>([&](int r) {
      unrolled<kFeatures>([&](int f) { by_warp[warp_in_block()][r][f][lane()] = sums[r][f]; });
    });
    __syncthreads();  // these are whole
    unrolled<kFeatures>([&](int f) {
      T sum = 0;
      unrolled<kRowsPerBlock>([&](int warp) { sum += by_warp[warp][warp_in_block()][f][lane()]; });
      const Index i = first_row + warp_in_block(), feature = first_feature + f * kWarpSize;
      if (i < rows && feature < width) op.grad_x[i * width + feature] = 2 * sum;
    });
  }
}

// Row i of UngroupGradient, by a warp. For y = x / |x| and a gradient g with respect to y, the
// gradient with respect to x is (g - (g . y) y) / |x|.
template <class T>
VCFAST_DEVICE void ungroup_row(const UngroupGradient<T>& op, Index i) {
  const Index width = op.grad_x.columns;
  T* grad_row = op.grad_x.row(op.order[i]);
  if (i >= op.classes.starts[*op.classes.count] || (op.normalize && op.lengths[i] == 0)) {
    for (Index f = lane(); f < width; f += kWarpSize) grad_row[f] = 0;
    return;
  }
  const T* gradient = op.grad_grouped + i * width;
  if (!op.normalize) {
    for (Index f = lane(); f < width; f += kWarpSize) grad_row[f] = gradient[f];
    return;
  }
  const T* unit = op.grouped.row(i);
  double along = 0;
  for (Index f = lane(); f < width; f += kWarpSize) along += double(gradient[f]) * unit[f];
  along = warp_sum(along);
  const double scale = 1 / op.lengths[i];
  for (Index f = lane(); f < width; f += kWarpSize) {
    grad_row[f] = T((gradient[f] - along * unit[f]) * scale);
  }
}

}  // namespace vcfast::cuda
