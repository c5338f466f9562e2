// Kernels with known faults, and their mended twins. Usage: specimens NAME
//
// Exits with 0 if the result is right, 1 if it is wrong, and 2 if the launch is refused.
#include <algorithm>
#include <cstdio>
#include <map>
#include <numeric>
#include <thread>
#include <vector>

#include "cuda/launch.cuh"
#include "cuda/reduce.cuh"

namespace vcfast::cuda {
namespace {

constexpr int kThreads = 64;
using Kernel = void (*)(float*);
using Slots = float[kThreads];

// Every kernel here should leave out[t] = t.

// One warp writes and the other reads. Without the barrier, that works in one order only.
template <bool kBarrier, int kWriter>
__global__ void hand_over(float* out) {
  Slots& slots = shared_memory<Slots>();
  for (int t = lane(); t < kThreads && warp_in_block() == kWriter; t += kWarpSize) slots[t] = t;
  if (kBarrier) __syncthreads();
  for (int t = lane(); t < kThreads && warp_in_block() != kWriter; t += kWarpSize)
    out[t] = slots[t];
}

// The barrier that is easier to forget: between reading a slot and writing it again.
template <bool kBarrier>
__global__ void reverse_twice(float* out) {
  Slots& slots = shared_memory<Slots>();
  float value = threadIdx.x;
  for (int pass = 0; pass < 2; ++pass) {
    slots[threadIdx.x] = value;
    __syncthreads();
    value = slots[kThreads - 1 - threadIdx.x];
    if (kBarrier) __syncthreads();
  }
  out[threadIdx.x] = value;
}

__global__ void use_warp_functions(float* out) {
  const float first = warp_min(float(threadIdx.x));
  const unsigned below = __ballot_sync(kAllLanes, true) & ((1u << lane()) - 1);
  out[threadIdx.x] = first + __popc(below) * warp_sum(1.0f) / warp_count(1);
}

__global__ void skip_barrier(float* out) {
  if (warp_in_block() == 0) __syncthreads();
  out[threadIdx.x] = threadIdx.x;
}

__global__ void split_barrier(float* out) {
  if (warp_in_block() == 0) {
    __syncthreads();
  } else {
    __syncthreads();
  }
  out[threadIdx.x] = threadIdx.x;
}

__global__ void skip_shuffle(float* out) {
  out[threadIdx.x] = lane() == 7 ? threadIdx.x : __shfl_sync(kAllLanes, threadIdx.x, lane());
}

__global__ void assume_zeros(float* out) {
  out[threadIdx.x] = threadIdx.x + shared_memory<Slots>()[threadIdx.x];
}

struct Specimen {
  Kernel kernel;
  Grid grid{1, kThreads, sizeof(Slots)};
  int host_threads = 1;
};

const std::map<std::string, Specimen> kSpecimens = {
    {"mended_handover_up", {hand_over<true, 0>}},
    {"mended_handover_down", {hand_over<true, 1>}},
    {"mended_reuse", {reverse_twice<true>}},
    {"warp_functions", {use_warp_functions}},
    {"much_shared_memory", {reverse_twice<true>, {1, kThreads, 60 * 1024}}},
    {"host_threads", {reverse_twice<true>, {20, kThreads, sizeof(Slots)}, 8}},
    {"handover_up", {hand_over<false, 0>}},
    {"handover_down", {hand_over<false, 1>}},
    {"reuse", {reverse_twice<false>}},
    {"unwritten_shared_memory", {assume_zeros}},
    {"skipped_barrier", {skip_barrier}},
    {"split_barrier", {split_barrier}},
    {"skipped_shuffle", {skip_shuffle}},
    {"too_many_threads", {reverse_twice<true>, {1, 2048, sizeof(Slots)}}},
    {"too_many_blocks", {reverse_twice<true>, {Index(1) << 31, kThreads, sizeof(Slots)}}},
    {"too_much_shared_memory", {reverse_twice<true>, {1, kThreads, 1 << 20}}},
};

int outcome_of(const Specimen& specimen) {
  std::vector<float> out(kThreads), expected(kThreads);
  std::iota(expected.begin(), expected.end(), 0.0f);
  try {
    launch(Context{}, specimen.kernel, specimen.grid, out.data());
  } catch (const std::runtime_error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 2;
  }
  return out == expected ? 0 : 1;
}

// Enough launches to meet both orders.
int worst_outcome(const Specimen& specimen) {
  constexpr int kLaunches = 16;
  std::vector<int> outcomes(specimen.host_threads);
  std::vector<std::thread> threads;
  for (int& worst : outcomes) {
    threads.emplace_back([&] {
      for (int i = 0; i < kLaunches && worst == 0; ++i) worst = outcome_of(specimen);
    });
  }
  for (std::thread& thread : threads) thread.join();
  return *std::max_element(outcomes.begin(), outcomes.end());
}

}  // namespace
}  // namespace vcfast::cuda

int main(int argc, char** argv) {
  return vcfast::cuda::worst_outcome(vcfast::cuda::kSpecimens.at(argc == 2 ? argv[1] : ""));
}
