// The back ends that were built and that this machine can run.
#pragma once

#include <string>
#include <utility>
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

// The CPU's come first, from the fastest down.
inline std::vector<std::pair<std::string, Dispatch*>> usable_backends() {
  std::vector<std::pair<std::string, Dispatch*>> backends;
#ifdef VCFAST_WITH_CPU
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
      backends.emplace_back("avx512", avx512::dispatch);
    }
    backends.emplace_back("avx2", avx2::dispatch);
  }
#endif
#ifdef __aarch64__
  backends.emplace_back("neon", neon::dispatch);
#else
  backends.emplace_back("baseline", baseline::dispatch);
#endif
#endif
#ifdef VCFAST_WITH_CUDA
  backends.emplace_back("cuda", cuda::dispatch);
#endif
  return backends;
}

}  // namespace vcfast
