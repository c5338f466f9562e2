// Reductions over a warp or a block. They run in a fixed order and give every thread the same bits,
// so a branch on their result never diverges.
#pragma once

#include <climits>
#include <cmath>

#include "cuda/thread.cuh"

namespace vcfast::cuda {

inline constexpr unsigned kAllLanes = 0xffffffffu;

// A plain + may be fused with the product that made one operand, and two lanes would then differ.
VCFAST_DEVICE float add_unfused(float a, float b) {
  return __fadd_rn(a, b);
}

VCFAST_DEVICE double add_unfused(double a, double b) {
  return __dadd_rn(a, b);
}

// Sums each run of kLanes lanes.
template <int kLanes = kWarpSize, class V>
VCFAST_DEVICE V warp_sum(V value) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = add_unfused(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

VCFAST_DEVICE unsigned warp_count(unsigned count) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    count += __shfl_xor_sync(kAllLanes, count, distance);
  }
  return count;
#else
  return __reduce_add_sync(kAllLanes, count);
#endif
}

VCFAST_DEVICE unsigned warp_min(unsigned value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    value = min_of(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
#else
  return __reduce_min_sync(kAllLanes, value);
#endif
}

// An integer minimum takes one instruction where shuffles take five rounds. These map a float's
// bits to an integer that sorts as the float does, and back.
template <class Bits>
VCFAST_DEVICE Bits to_sortable(Bits bits) {
  constexpr Bits kSign = ~(~Bits(0) >> 1);
  return bits & kSign ? ~bits : bits | kSign;
}

template <class Bits>
VCFAST_DEVICE Bits from_sortable(Bits key) {
  constexpr Bits kSign = ~(~Bits(0) >> 1);
  return key & kSign ? key ^ kSign : ~key;
}

VCFAST_DEVICE float warp_min(float value) {
  return __uint_as_float(from_sortable(warp_min(to_sortable(__float_as_uint(value)))));
}

VCFAST_DEVICE double warp_min(double value) {
  const std::uint64_t key = to_sortable(std::uint64_t(__double_as_longlong(value)));
  const unsigned high = warp_min(unsigned(key >> 32));
  const unsigned low = warp_min(unsigned(key >> 32) == high ? unsigned(key) : UINT_MAX);
  return __longlong_as_double(std::int64_t(from_sortable(std::uint64_t(high) << 32 | low)));
}

// Accumulators, for a team's reduce(). Each starts as its identity.

template <class V>
struct Sum {
  V value = 0;

  VCFAST_DEVICE void add(V term) { value += term; }
  VCFAST_DEVICE void reduce_warp() { value = warp_sum(value); }
};

struct Count {
  unsigned value = 0;

  VCFAST_DEVICE void reduce_warp() { value = warp_count(value); }
};

inline constexpr int kNowhere = INT_MAX;

// The least value, and the first position that has it. NaN and infinity are passed over.
template <class V>
struct Least {
  V value = V(INFINITY);
  int position = kNowhere;

  // A thread offers its positions in rising order.
  VCFAST_DEVICE void offer(V candidate, int at) {
    if (candidate < value) {
      value = candidate;
      position = at;
    }
  }

  VCFAST_DEVICE void reduce_warp() {
    const V least = warp_min(value);
    position = int(warp_min(unsigned(value == least ? position : kNowhere)));
    value = least;
  }
};

// One value for each side of a program. An array with a run-time index would be in local memory.
template <class V>
struct BySide {
  V first{};
  V second{};

  VCFAST_DEVICE V of(bool is_second) const { return is_second ? V(second) : V(first); }

  template <class Change>
  VCFAST_DEVICE void update(bool is_second, Change change) {
    V changed = of(is_second);
    change(changed);
    first = is_second ? V(first) : V(changed);
    second = is_second ? V(changed) : V(second);
  }
};

// A team is the threads that share a piece of work. All of them make each call, and a reduction is
// also a barrier.

struct ThreadTeam {
  VCFAST_DEVICE static int rank() { return 0; }
  VCFAST_DEVICE static int size() { return 1; }
  VCFAST_DEVICE static void sync() {}

  template <class... Accumulators>
  VCFAST_DEVICE static void reduce(Accumulators&...) {}
};

struct WarpTeam {
  VCFAST_DEVICE static int rank() { return lane(); }
  VCFAST_DEVICE static int size() { return kWarpSize; }
  VCFAST_DEVICE static void sync() { __syncwarp(); }

  template <class... Accumulators>
  VCFAST_DEVICE static void reduce(Accumulators&... accumulators) {
    (accumulators.reduce_warp(), ...);
    sync();
  }
};

class BlockTeam {
  static constexpr int kMostAccumulators = 8;

  struct alignas(16) Storage {
    unsigned char bytes[16];
  };

 public:
  // A kernel that uses the team keeps this at the start of its shared memory.
  struct Shared {
    Storage by_warp[kMostAccumulators][kWarpSize];
    Storage results[kMostAccumulators];
  };

  VCFAST_DEVICE static int rank() { return int(threadIdx.x); }
  VCFAST_DEVICE static int size() { return int(blockDim.x); }
  VCFAST_DEVICE static void sync() { __syncthreads(); }

  // Calls may follow one another directly: by_warp is read before the second
  // barrier, and results is not written again until after the next call's first.
  template <class... Accumulators>
  VCFAST_DEVICE static void reduce(Accumulators&... accumulators) {
    static_assert(sizeof...(Accumulators) <= kMostAccumulators);
    int published = 0, combined = 0, collected = 0;
    (publish(accumulators, published++), ...);
    __syncthreads();  // every warp has published
    if (warp_in_block() == 0) (combine<Accumulators>(combined++), ...);
    __syncthreads();  // the results are ready
    ((accumulators = as<Accumulators>(shared_memory<Shared>().results[collected++])), ...);
  }

 private:
  template <class Accumulator>
  VCFAST_DEVICE static Accumulator& as(Storage& storage) {
    static_assert(sizeof(Accumulator) <= sizeof(Storage));
    return reinterpret_cast<Accumulator&>(storage);
  }

  template <class Accumulator>
  VCFAST_DEVICE static void publish(Accumulator own, int number) {
    own.reduce_warp();
    if (lane() == 0)
      as<Accumulator>(shared_memory<Shared>().by_warp[number][warp_in_block()]) = own;
  }

  template <class Accumulator>
  VCFAST_DEVICE static void combine(int number) {
    Shared& shared = shared_memory<Shared>();
    Accumulator all;
    if (lane() < size() / kWarpSize) all = as<Accumulator>(shared.by_warp[number][lane()]);
    all.reduce_warp();
    if (lane() == 0) as<Accumulator>(shared.results[number]) = all;
  }
};

}  // namespace vcfast::cuda
