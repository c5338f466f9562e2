#include "scheduler.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <random>
#include <string>

#include "fiber.h"

// Null unless AddressSanitizer is in the process.
extern "C" [[gnu::weak]] void __asan_poison_memory_region(const volatile void*, std::size_t);
extern "C" [[gnu::weak]] void __asan_unpoison_memory_region(const volatile void*, std::size_t);

// What the kernels declare as extern __shared__. The extra bytes are always out of bounds.
alignas(16) unsigned char dynamic_shared_memory[emulator::kMostSharedBytes + 4096];

namespace emulator {
namespace {

// In the order of kWaitNames.
enum Wait { kShuffle, kReduction, kBarrier, kExit };
constexpr const char* kWaitNames[] = {"a shuffle", "a reduction", "a barrier", "its end"};

struct Stop {
  Wait wait;
  Site site;

  // A header's name may lie at several addresses, and comparing the text would be slow.
  bool operator!=(const Stop& other) const {
    return wait != other.wait || site.line != other.site.line;
  }
};

// All that follows belongs to the launch that holds this.
std::mutex device;

Fiber host;
Fiber fibers[kMostThreads];
unsigned fibers_started = 0;
const std::function<void()>* running_kernel;

bool reversed;    // the order of the threads, until the next barrier
unsigned turn;    // the running thread's place in that order
Stop warp_stop;   // where the running warp's first lane waits
Stop block_stop;  // where the first warp waits

// Two, since the first lane writes to the next exchange before the last has read this one.
Exchange exchanges[2];
unsigned open_exchange = 0;

bool draw_reversed() {
  static const char* const setting = std::getenv("VCFAST_EMULATOR_ORDER");
  static const bool always = setting && std::string(setting) == "reverse";
  static const bool never = setting && std::string(setting) == "forward";
  static std::mt19937 generator;
  return always || (!never && generator() % 2 == 1);
}

[[noreturn]] void abort_at(const char* fault, Stop stop, Stop expected) {
  std::fprintf(stderr, "%s: thread %u of block %u is at %s (%s:%d), and others at %s (%s:%d)\n",
               fault, threadIdx.x, blockIdx.x, kWaitNames[stop.wait], stop.site.file,
               stop.site.line, kWaitNames[expected.wait], expected.site.file, expected.site.line);
  std::abort();
}

Fiber& fiber_whose_turn_it_is() {
  threadIdx.x = reversed ? blockDim.x - 1 - turn : turn;
  return fibers[threadIdx.x];
}

Fiber& first_fiber() {
  reversed = draw_reversed();
  turn = 0;
  return fiber_whose_turn_it_is();
}

// Who runs once the last lane of a warp has stopped.
Fiber& after_warp() {
  if (warp_stop.wait == kShuffle || warp_stop.wait == kReduction) {
    last_exchange = &exchanges[open_exchange];
    open_exchange ^= 1;
    turn -= kWarpSize;
    return fiber_whose_turn_it_is();
  }
  if (turn == kWarpSize) block_stop = warp_stop;
  if (warp_stop != block_stop) abort_at("divergent block", warp_stop, block_stop);
  if (turn < blockDim.x) return fiber_whose_turn_it_is();
  return block_stop.wait == kExit ? host : first_fiber();
}

[[gnu::always_inline]] inline void wait_at(Stop stop) {
  if (turn % kWarpSize == 0) warp_stop = stop;
  if (stop != warp_stop) abort_at("divergent warp", stop, warp_stop);
  Fiber& own = fibers[threadIdx.x];
  own.switch_to(++turn % kWarpSize == 0 ? after_warp() : fiber_whose_turn_it_is());
}

// A fiber serves the thread of its number in every block of every launch.
void serve_threads() {
  while (true) {
    (*running_kernel)();
    wait_at({kExit, {"kernel", 0}});
  }
}

void require_all_lanes(unsigned mask, Site site) {
  if (mask == 0xffffffffu) return;
  std::fprintf(stderr, "%s:%d: only whole warps are emulated\n", site.file, site.line);
  std::abort();
}

void limit_shared_memory(std::size_t bytes) {
  if (!__asan_poison_memory_region) return;
  __asan_poison_memory_region(dynamic_shared_memory, sizeof(dynamic_shared_memory));
  __asan_unpoison_memory_region(dynamic_shared_memory, bytes);
}

}  // namespace

void run_grid(unsigned blocks, unsigned threads, std::size_t shared_bytes,
              const std::function<void()>& kernel) {
  const std::lock_guard<std::mutex> lock(device);
  for (; fibers_started < threads; ++fibers_started) fibers[fibers_started].start(serve_threads);
  running_kernel = &kernel;
  gridDim = dim3(blocks);
  blockDim = dim3(threads);
  threadIdx = blockIdx = dim3(0, 0, 0);
  limit_shared_memory(shared_bytes);

  const bool blocks_reversed = draw_reversed();
  for (unsigned block = 0; block < blocks; ++block) {
    blockIdx.x = blocks_reversed ? blocks - 1 - block : block;
    std::memset(dynamic_shared_memory, 0xff, shared_bytes);  // NaN as float or double, -1 as int
    host.switch_to(first_fiber());
  }
}

void barrier(Site site) {
  wait_at({kBarrier, site});
}

void shuffle(unsigned mask, std::uint64_t value, Site site) {
  require_all_lanes(mask, site);
  exchanges[open_exchange].by_lane[threadIdx.x % kWarpSize] = value;
  wait_at({kShuffle, site});
}

void reduce(unsigned mask, unsigned value, unsigned (*combine)(unsigned, unsigned), Site site) {
  require_all_lanes(mask, site);
  Exchange& exchange = exchanges[open_exchange];
  exchange.total = turn % kWarpSize == 0 ? value : combine(exchange.total, value);
  wait_at({kReduction, site});
}

}  // namespace emulator
