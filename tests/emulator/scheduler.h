// Runs a grid on one host thread: blocks one after another, and a fiber for each thread of a block.
//
// A thread runs until it must wait for others. A warp runs as far ahead as it can, which is to the
// next barrier, before another warp starts. From one barrier to the next, the threads go in forward
// or in reverse order, and so do the blocks of a grid. Code that lacks a barrier thus reads stale
// values in one order or the other.
//
// The order is drawn from a fixed pseudo-random sequence, unless the environment variable
// VCFAST_EMULATOR_ORDER is "forward" or "reverse".
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

struct dim3 {
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  unsigned x, y, z;
};

// These describe whichever thread is running.
inline dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

inline constexpr unsigned kWarpSize = 32;
inline constexpr unsigned kMostThreads = 1024;
inline constexpr std::size_t kMostSharedBytes = 64 * 1024;  // as on sm_75, which has the least

// Where in the source a thread waits. As a default argument, it is the place of the call.
struct Site {
  Site(const char* file = __builtin_FILE(), int line = __builtin_LINE()) : file(file), line(line) {}
  const char* file;
  int line;
};

// Host threads that call this at once take turns.
void run_grid(unsigned blocks, unsigned threads, std::size_t shared_bytes,
              const std::function<void()>& kernel);

// What the lanes of a warp hand each other.
struct Exchange {
  std::uint64_t by_lane[kWarpSize];
  unsigned total;
};

// Holds the result when shuffle() or reduce() returns. They do not return it themselves, so that
// the switch of fibers can be their last act (see fiber.cpp).
inline const Exchange* last_exchange;

// The process aborts unless every thread of the block, or for the other two every lane of the warp,
// makes the same call from the same line.
void barrier(Site site);
void shuffle(unsigned mask, std::uint64_t value, Site site);
void reduce(unsigned mask, unsigned value, unsigned (*combine)(unsigned, unsigned), Site site);

}  // namespace emulator
