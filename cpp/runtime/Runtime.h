//===- Runtime.h - What generated code runs on ------------------*- C++ -*-===//

#ifndef LINFUSE_RUNTIME_RUNTIME_H
#define LINFUSE_RUNTIME_RUNTIME_H

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>

namespace linfuse::runtime {

/// A compiled function. The frame holds its arguments and scalar results.
/// As the ExecutionEngine wraps it: given the address of each argument.
using Entry = void (*)(void **arguments);
/// Runs the tiles of one kernel from `begin` up to `end`.
using Task = void (*)(void *closure, int64_t begin, int64_t end);

/// The caller's side of one call.
class Call {
public:
  /// Returns the memory of a result, or null. Runs on the calling thread.
  virtual void *provideResult(int64_t number, const int64_t *sizes) = 0;
  /// Returns whether to end the call with a fault. Runs on the calling thread,
  /// about ten times a second, once a watched call has taken that long.
  virtual bool shouldStop() = 0;

  int threads = 1;
  /// Whether those are OpenMP's, for a caller that uses them between calls.
  bool usesOpenMP = false;
  /// Only one thread's calls may be watched.
  bool isWatched = false;
  std::atomic<bool> isStopping{false};

protected:
  ~Call() = default;
};

/// Runs `entry`, and returns the message of the fault that ended it, if any.
std::optional<std::string> run(Entry entry, int64_t *frame, Call &call);

// Generated code calls these. A `place` is a source location, for messages.
// A fault leaves the generated code at once, from whichever thread.

void *allocate(int64_t bytes, const char *place);
/// Has `free(pointer)` or a fault give `allocated`, unless null, to
/// `std::free`.
void adopt(void *allocated, void *pointer);
void free(void *pointer);
void *result(int64_t number, const int64_t *sizes, const char *place);
void parallel(Task task, void *closure, int64_t tiles, int64_t grain);
[[noreturn]] void fault(const char *message);
/// Faults if the call should stop. Returns a flag that says when to ask again.
const std::atomic<bool> *poll();
/// Faults if the stack is nearly used up, and polls.
void checkStack(const char *place);
int64_t nanoseconds();

} // namespace linfuse::runtime

#endif // LINFUSE_RUNTIME_RUNTIME_H
