// Where a thread stands in its grid. Grids and blocks have one dimension, and whole warps.
#pragma once

#include <cuda_runtime.h>

#include "common/types.h"

#define VCFAST_DEVICE __device__ __forceinline__

// All shared memory is dynamic, which lets the emulator poison it.
extern __shared__ __align__(16) unsigned char dynamic_shared_memory[];

namespace vcfast::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr int kBlockThreads = 256;  // unless a kernel has a reason to differ
inline constexpr int kBlockWarps = kBlockThreads / kWarpSize;

// By value: device code may not bind a reference to a constant, as std::min would.
template <class V>
VCFAST_SHARED V min_of(V a, V b) {
  return b < a ? b : a;
}

template <class V>
VCFAST_SHARED V max_of(V a, V b) {
  return a < b ? b : a;
}

template <class Layout>
VCFAST_DEVICE Layout& shared_memory() {
  return *reinterpret_cast<Layout*>(dynamic_shared_memory);
}

VCFAST_DEVICE int lane() {
  return int(threadIdx.x % kWarpSize);
}

VCFAST_DEVICE int warp_in_block() {
  return int(threadIdx.x / kWarpSize);
}

VCFAST_DEVICE Index thread_in_grid() {
  return Index(blockIdx.x) * blockDim.x + threadIdx.x;
}

VCFAST_DEVICE Index threads_in_grid() {
  return Index(gridDim.x) * blockDim.x;
}

VCFAST_DEVICE Index warp_in_grid() {
  return thread_in_grid() / kWarpSize;
}

VCFAST_DEVICE Index warps_in_grid() {
  return threads_in_grid() / kWarpSize;
}

// An index that is not a constant would move an array from registers to local memory.
template <int kCount, class Body>
VCFAST_DEVICE void unrolled(Body body) {
#pragma unroll
  for (int k = 0; k < kCount; ++k) body(k);
}

// Starts bringing a line to the multiprocessor's cache.
VCFAST_DEVICE void prefetch([[maybe_unused]] const void* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L1 [%0];" ::"l"(__cvta_generic_to_global(address)));
#endif
}

// Calls body(i, j) once for each entry of a matrix, with neighbouring threads on neighbouring
// entries. It divides once for each thread, since 64-bit division costs more than most bodies.
template <class Body>
VCFAST_DEVICE void for_each_entry(Index rows, Index columns, Body body) {
  const Index rows_ahead = threads_in_grid() / columns;
  const Index columns_ahead = threads_in_grid() % columns;
  for (Index i = thread_in_grid() / columns, j = thread_in_grid() % columns; i < rows;) {
    body(i, j);
    i += rows_ahead;
    j += columns_ahead;
    if (j >= columns) {
      j -= columns;
      ++i;
    }
  }
}

}  // namespace vcfast::cuda
