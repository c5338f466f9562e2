#include "fiber.h"

#include <sys/mman.h>

#include <cstddef>
#include <new>

namespace emulator {
namespace {

constexpr std::size_t kStackBytes = 256 * 1024;
constexpr std::size_t kGuardBytes = 64 * 1024;  // a whole number of pages on any system

// Returns its lowest address. An overflow faults in the guard below it.
char* allocate_stack() {
  void* memory = mmap(nullptr, kGuardBytes + kStackBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED || mprotect(memory, kGuardBytes, PROT_NONE) != 0) throw std::bad_alloc();
  return static_cast<char*>(memory) + kGuardBytes;
}

}  // namespace

#ifdef EMULATOR_FAST_FIBERS

// To its caller this is an ordinary function, so only the callee-saved registers need keeping.
// It ends with a jump because a return is predicted to go back to the fiber that called, and the
// next one is usually waiting at another place.
asm(R"(
  .pushsection .text
  .globl emulator_switch_stacks
  .hidden emulator_switch_stacks
  .type emulator_switch_stacks, @function
emulator_switch_stacks:
  .irp register, rbx, rbp, r12, r13, r14, r15
  pushq %\register
  .endr
  movq %rsp, (%rdi)
  movq (%rsi), %rsp
  .irp register, r15, r14, r13, r12, rbp, rbx
  popq %\register
  .endr
  popq %rax
  jmp *%rax
  .popsection
)");

void Fiber::start(void (*body)()) {
  struct alignas(16) FirstFrame {
    void* saved_registers[6];
    void (*resume_at)();
    void* return_address;  // none, which ends a backtrace
  };
  // Stacks that all began at one offset in a page would compete for the same few cache sets.
  static std::size_t started = 0;
  const std::size_t stagger = started++ * 5 % 64 * 64;
  char* top = allocate_stack() + kStackBytes - stagger;
  stack_pointer_ = new (top - sizeof(FirstFrame)) FirstFrame{{}, body, nullptr};
}

#else

void Fiber::start(void (*body)()) {
  getcontext(&context_);
  context_.uc_stack.ss_sp = allocate_stack();
  context_.uc_stack.ss_size = kStackBytes;
  context_.uc_link = nullptr;
  makecontext(&context_, body, 0);
}

#endif

}  // namespace emulator
