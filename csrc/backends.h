// The back ends that were built and that this machine can run.
#pragma once

#include <vector>

#include "operations.h"

namespace vcfast {

// clang-format off
namespace avx512 { Dispatch dispatch; }
namespace avx2 { Dispatch dispatch; }
namespace baseline { Dispatch dispatch; }
namespace neon { Dispatch dispatch; }
namespace cuda { Dispatch dispatch; }
// clang-format on

struct Backend {
  const char* name;
  Dispatch* dispatch;
};

// The CPU's come first, from the fastest down.
inline std::vector<Backend> usable_backends() {
  std::vector<Backend> backends;
#ifdef VCFAST_WITH_CPU
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
      backends.push_back({"avx512", avx512::dispatch});
    }
    backends.push_back({"avx2", avx2::dispatch});
  }
#endif
#ifdef __aarch64__
  backends.push_back({"neon", neon::dispatch});
#else
  backends.push_back({"baseline", baseline::dispatch});
#endif
#endif
#ifdef VCFAST_WITH_CUDA
  backends.push_back({"cuda", cuda::dispatch});
#endif
  return backends;
}

}  // namespace vcfast
