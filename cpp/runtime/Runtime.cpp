//===- Runtime.cpp - What generated code runs on --------------------------===//

#include "Runtime.h"

#include "Attempt.h"

#include <algorithm>
#include <chrono>
#include <pthread.h>

namespace linfuse::runtime {

/// Enough for any one generated function, and for the C library below it.
static constexpr size_t kSpareStackBytes = 128 << 10;

thread_local Thread self;

void leave(Fault fault) {
  self.fault = fault;
  _longjmp(*self.escape, 1);
}

void fault(const char *message) { leave({message}); }

std::optional<Fault> run(Entry entry, int64_t *frame, Call &call) {
  // A signal handler or a library may make a call within a call.
  Thread &thread = self;
  Call *outer = std::exchange(thread.call, &call);
  Call *outerWatched =
      std::exchange(thread.watched, call.isWatched ? &call : nullptr);
  std::optional<Watch> watch;
  if (call.isWatched)
    watch.emplace();
  bool succeeded = attempt([&] { entry(frame); });
  thread.call = outer;
  thread.watched = outerWatched;
  if (!thread.escape)
    thread.resetArena(!succeeded);
  return succeeded ? std::nullopt : std::optional(thread.fault);
}

const std::atomic<bool> *poll() {
  static const std::atomic<bool> never{false};
  faultIfStopping();
  return self.watched ? &isPollDue : &never;
}

static Arena &getArena() {
  std::unique_ptr<Arena> &arena = self.arena;
  if (!arena)
    arena = std::make_unique<Arena>();
  return *arena;
}

void *allocate(int64_t bytes, const char *place) {
  if (void *pointer = getArena().allocate(bytes))
    return pointer;
  leave({place,
         ": cannot allocate a buffer: its size is negative, or more than the "
         "memory at hand",
         /*lacksMemory=*/bytes >= 0});
}

void adopt(void *allocated, void *pointer) {
  getArena().adopt(allocated, pointer);
}

void free(void *pointer) { getArena().free(pointer); }

void *result(int64_t number, const int64_t *sizes, const char *place) {
  if (void *pointer = self.call->provideResult(number, sizes))
    return pointer;
  leave({place,
         ": cannot allocate a result: its size is negative, or more than the "
         "memory at hand",
         /*lacksMemory=*/true});
}

void checkStack(const char *place) {
  if (!self.stackEnd) {
    pthread_attr_t attributes;
    void *lowest = nullptr;
    size_t size = 0;
    pthread_getattr_np(pthread_self(), &attributes);
    pthread_attr_getstack(&attributes, &lowest, &size);
    pthread_attr_destroy(&attributes);
    self.stackEnd =
        static_cast<char *>(lowest) + std::min(kSpareStackBytes, size / 2);
  }
  if (__builtin_frame_address(0) < self.stackEnd)
    leave({place, ": the recursion is too deep for the stack"});
  faultIfStopping();
}

int64_t nanoseconds() {
  auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::nanoseconds(now).count();
}

} // namespace linfuse::runtime
