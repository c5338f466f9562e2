// Lets Ctrl-C end a long operation on the CPU.
#pragma once

namespace vcfast {

// Called between tasks, and throws to end the operation. It is null on all threads but the one that
// handles signals.
inline thread_local void (*poll_for_interruption)() = nullptr;

}  // namespace vcfast
