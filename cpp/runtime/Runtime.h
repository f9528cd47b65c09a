//===- Runtime.h - What generated code runs on ------------------*- C++ -*-===//

#ifndef LINFUSE_RUNTIME_RUNTIME_H
#define LINFUSE_RUNTIME_RUNTIME_H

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

  int threads = 1;

protected:
  ~Call() = default;
};

/// Runs `entry`, and returns the message of the fault that ended it, if any.
std::optional<std::string> run(Entry entry, int64_t *frame, Call &call);

// Generated code calls these. A `place` is a source location, for messages.
// A fault leaves the generated code at once, from whichever thread.

void *allocate(int64_t bytes, const char *place);
void free(void *pointer);
void *result(int64_t number, const int64_t *sizes, const char *place);
void parallel(Task task, void *closure, int64_t tiles, int64_t grain);
[[noreturn]] void fault(const char *message);
/// Faults if the stack is nearly used up.
void checkStack(const char *place);
int64_t nanoseconds();

} // namespace linfuse::runtime

#endif // LINFUSE_RUNTIME_RUNTIME_H
