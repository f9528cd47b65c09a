//===- Runtime.h - What generated code runs on ------------------*- C++ -*-===//

#ifndef LINFUSE_RUNTIME_RUNTIME_H
#define LINFUSE_RUNTIME_RUNTIME_H

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>

namespace linfuse::runtime {

/// A compiled function. The frame holds its arguments and scalar results.
using Entry = void (*)(int64_t *frame);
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

/// What ended a call. Its texts live as long as the generated code, so that
/// reporting it takes no memory.
struct Fault {
  std::string getMessage() const { return std::string(place) + what; }

  const char *place = "", *what = "";
  bool lacksMemory = false;
};

std::optional<Fault> run(Entry entry, int64_t *frame, Call &call);

// Generated code calls these, by the names that follow them. A `place` is a
// source location, for messages. A fault leaves the generated code at once,
// from whichever thread.

void *allocate(int64_t bytes, const char *place) asm("linfuse_allocate");
/// Has `free(pointer)` or a fault give `allocated`, unless null, to
/// `std::free`.
void adopt(void *allocated, void *pointer) asm("linfuse_adopt");
void free(void *pointer) asm("linfuse_free");
void *result(int64_t number, const int64_t *sizes,
             const char *place) asm("linfuse_result");
void parallel(Task task, void *closure, int64_t tiles,
              int64_t grain) asm("linfuse_parallel");
[[noreturn]] void fault(const char *message) asm("linfuse_fault");
/// Faults if the call should stop. Returns a flag that says when to ask again.
const std::atomic<bool> *poll() asm("linfuse_poll");
/// Faults if the stack is nearly used up, and polls.
void checkStack(const char *place) asm("linfuse_check_stack");
int64_t nanoseconds() asm("linfuse_nanoseconds");

} // namespace linfuse::runtime

#endif // LINFUSE_RUNTIME_RUNTIME_H
