// Threads. With GCC's OpenMP they are torch's own.
#pragma once

#include <algorithm>
#include <atomic>
#include <exception>
#include <thread>
#include <vector>

#ifdef __SSE2__
#include <immintrin.h>
#endif

#ifdef _OPENMP
#include <omp.h>
#endif

#include "common/interruption.h"
#include "common/types.h"

namespace vcfast::VCFAST_ISA {

// Products with kernel values near underflow are subnormal, and a hundred times slower on x86.
class FlushSubnormals {
#ifdef __SSE2__
 public:
  FlushSubnormals() { _mm_setcsr(saved_ | _MM_FLUSH_ZERO_ON); }
  ~FlushSubnormals() { _mm_setcsr(saved_); }

 private:
  unsigned saved_ = _mm_getcsr();
#endif
};

// Clang's OpenMP has threads of its own beside torch's, which by default spin for 200 ms after each
// loop. That takes the cores from torch, and doubles the time of a training step.
class SleepWhenDone {
#ifdef KMP_VERSION_MAJOR
 public:
  SleepWhenDone() { kmp_set_blocktime(0); }
  ~SleepWhenDone() { kmp_set_blocktime(saved_); }

 private:
  int saved_ = kmp_get_blocktime();
#endif
};

// `work` counts arithmetic operations, roughly. Less than this does not repay waking a thread.
inline int threads_for(int available, double work) {
  constexpr double kWorkPerThread = 1e5;
  return int(std::clamp(work / kWorkPerThread, 1.0, double(available)));
}

// Calls body(state, task) for each task. Each thread has a State of its own, and takes the next
// task when it is free, so a result must not depend on which thread computes it. Tasks begin in
// order, and should be short: Ctrl-C is seen between them.
template <class State, class Body>
void parallel_for_with(int threads, Index tasks, const Body& body) {
  std::atomic<Index> next{0};
  std::atomic_flag failed = ATOMIC_FLAG_INIT;
  std::exception_ptr failure;
  const auto work = [&] {
    [[maybe_unused]] const FlushSubnormals flush;
    try {
      State state;
      for (Index task = next++; task < tasks; task = next++) {
        body(state, task);
        if (poll_for_interruption) poll_for_interruption();
      }
    } catch (...) {
      next = tasks;
      if (!failed.test_and_set()) failure = std::current_exception();
    }
  };
  if (threads <= 1 || tasks <= 1) {
    work();
  } else {
#ifdef _OPENMP
    [[maybe_unused]] const SleepWhenDone sleep;
#pragma omp parallel num_threads(threads)
    work();
#else
    std::vector<std::thread> others;
    for (int thread = 1; thread < threads; ++thread) others.emplace_back(work);
    work();
    for (std::thread& other : others) other.join();
#endif
  }
  if (failure) std::rethrow_exception(failure);
}

template <class Body>
void parallel_for(int threads, Index tasks, const Body& body) {
  struct Stateless {};
  parallel_for_with<Stateless>(threads, tasks, [&](Stateless&, Index task) { body(task); });
}

// Calls body(begin, end) on a few ranges for each thread, which begin at multiples of `step`.
template <class Body>
void parallel_ranges(int threads, Index count, Index step, const Body& body) {
  if (count == 0) return;
  const Index length = round_up(ceil_div(count, threads == 1 ? 1 : 4 * threads), step);
  parallel_for(threads, ceil_div(count, length),
               [&](Index task) { body(task * length, std::min(count, (task + 1) * length)); });
}

// Calls body(context, at) for each of a stack of problems. Many or small ones get a thread each,
// and a few large ones get all threads in turn.
template <class Body>
void for_each_in_stack(const Context& context, Index problems, double work_each, const Body& body) {
  const bool in_turn =
      problems < 4 * context.threads && threads_for(context.threads, work_each) > 1;
  Context own = context;
  own.threads = in_turn ? context.threads : 1;
  const int threads = in_turn ? 1 : threads_for(context.threads, work_each * double(problems));
  parallel_ranges(threads, problems, 1, [&](Index begin, Index end) {
    for (Index at = begin; at < end; ++at) body(own, at);
  });
}

// Runs an operation that has problem(at) on each of its stack.
template <class Operation>
void run_stack(const Context& context, const Operation& op, double work_each,
               void (*run_one)(const Context&, const Operation&)) {
  for_each_in_stack(context, op.problems, work_each,
                    [&](const Context& own, Index at) { run_one(own, op.problem(at)); });
}

}  // namespace vcfast::VCFAST_ISA
