//===- Attempt.h - How a thread runs generated code ------------*- C++ -*-===//

#ifndef LINFUSE_RUNTIME_ATTEMPT_H
#define LINFUSE_RUNTIME_ATTEMPT_H

#include "Arena.h"
#include "Runtime.h"
#include "Timer.h"

#include <csetjmp>
#include <memory>
#include <new>
#include <utility>

namespace linfuse::runtime {

struct Thread {
  /// Frees the temporaries that generated code has left.
  void resetArena(bool hasFaulted) {
    if (arena)
      arena->reset(hasFaulted);
  }

  // On the heap, where it outlasts a thread that a fork leaves behind.
  std::unique_ptr<Arena> arena;
  Call *call = nullptr;    // Null on a worker.
  Call *watched = nullptr; // The call that this thread works for, if watched.
  jmp_buf *escape = nullptr;
  Fault fault; // This thread's last.
  char *stackEnd = nullptr;
};

extern thread_local Thread self;

/// Runs generated code, and returns false if it faults. The jump back skips
/// frames, so none of them may hold an object that needs destruction.
template <typename Body>
bool attempt(Body body) {
  jmp_buf here;
  jmp_buf *outer = std::exchange(self.escape, &here);
  if (_setjmp(here)) {
    self.escape = outer;
    return false;
  }
  try {
    body();
  } catch (const std::bad_alloc &) {
    self.fault = {"", "out of memory", /*lacksMemory=*/true};
    self.escape = outer;
    return false;
  }
  self.escape = outer;
  return true;
}

/// Leaves the generated code, for the innermost `attempt`.
[[noreturn]] void leave(Fault fault);

/// Whether this thread's call has to end. Its caller asks, if that is due.
inline bool isStopping() {
  if (!isPollDue.load(std::memory_order_relaxed) || !self.watched)
    return false;
  Call &call = *self.watched;
  if (&call == self.call && !call.isStopping) {
    isPollDue = false;
    if (call.shouldStop())
      isPollDue = call.isStopping = true;
  }
  return call.isStopping;
}

inline void faultIfStopping() {
  if (isStopping())
    fault("the call was interrupted");
}

} // namespace linfuse::runtime

#endif // LINFUSE_RUNTIME_ATTEMPT_H
