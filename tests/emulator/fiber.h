// A stack of its own for each CUDA thread.
#pragma once

#if defined(__x86_64__) && defined(__ELF__) && !defined(EMULATOR_PORTABLE_FIBERS)
#define EMULATOR_FAST_FIBERS
extern "C" void emulator_switch_stacks(void** save, void* const* resume);
#else
#include <ucontext.h>
#endif

namespace emulator {

// A fiber that is never started stands for the host thread.
class Fiber {
 public:
  // `body` begins at the first switch to this fiber, and must never return. The stack lasts as
  // long as the process.
  void start(void (*body)());

  // Suspends this fiber, which must be the one that is running. `next` may be this one.
  void switch_to(Fiber& next) {
#ifdef EMULATOR_FAST_FIBERS
    emulator_switch_stacks(&stack_pointer_, &next.stack_pointer_);
#else
    if (&next != this) swapcontext(&context_, &next.context_);  // costs a system call
#endif
  }

 private:
#ifdef EMULATOR_FAST_FIBERS
  void* stack_pointer_;
#else
  ucontext_t context_;
#endif
};

}  // namespace emulator
