// The vocabulary that the bindings and both back ends share.
#pragma once

#include <cfloat>
#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define VCFAST_SHARED __host__ __device__ __forceinline__
#else
#define VCFAST_SHARED inline
#endif

namespace vcfast {

using Index = std::int64_t;

template <class T>
inline constexpr double kEpsilon = sizeof(T) == sizeof(float) ? FLT_EPSILON : DBL_EPSILON;

template <class T>
inline constexpr T kLargest = T(sizeof(T) == sizeof(float) ? FLT_MAX : DBL_MAX);

// A contiguous row-major view.
template <class T>
struct Matrix {
  T* data;
  Index rows;
  Index columns;

  VCFAST_SHARED T* row(Index i) const { return data + i * columns; }
};

// Where an operation runs. Every pointer in an operation belongs to that device.
struct Context {
  int threads;   // CPU only
  int device;    // CUDA only
  void* stream;  // CUDA only
  void* (*allocate)(void* owner, std::size_t bytes);
  void* owner;

  // Uninitialised memory from torch's allocator, valid for the work that this call enqueues.
  // It calls into Python, so only the calling thread may use it.
  template <class T>
  T* scratch(Index count) const {
    return static_cast<T*>(allocate(owner, sizeof(T) * static_cast<std::size_t>(count)));
  }
};

VCFAST_SHARED constexpr Index ceil_div(Index a, Index b) {
  return (a + b - 1) / b;
}

VCFAST_SHARED constexpr Index round_up(Index a, Index b) {
  return ceil_div(a, b) * b;
}

}  // namespace vcfast
