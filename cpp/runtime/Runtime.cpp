//===- Runtime.cpp - What generated code runs on --------------------------===//

#include "Runtime.h"

#include "Arena.h"
#include "Pool.h"
#include "Timer.h"

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <csetjmp>
#include <memory>
#include <pthread.h>
#include <utility>

namespace linfuse::runtime {

/// Enough for any one generated function, and for the C library below it.
static constexpr size_t kSpareStackBytes = 128 << 10;

namespace {
struct Thread {
  // On the heap, where it outlasts a thread that a fork leaves behind.
  std::unique_ptr<Arena> arena = std::make_unique<Arena>();
  Call *call = nullptr;    // Null on a worker.
  Call *watched = nullptr; // The call that this thread works for, if watched.
  jmp_buf *escape = nullptr;
  std::string message; // Of this thread's last fault.
  char *stackEnd = nullptr;
};
} // namespace

static thread_local Thread self;

/// Runs generated code, and returns false if it faults. The jump back skips
/// frames, so none of them may hold an object that needs destruction.
template <typename Body>
static bool attempt(Body body) {
  jmp_buf here;
  jmp_buf *outer = std::exchange(self.escape, &here);
  if (_setjmp(here)) {
    self.escape = outer;
    return false;
  }
  body();
  self.escape = outer;
  return true;
}

[[noreturn]] static void faultAt(const char *place, const char *what) {
  self.message.assign(place).append(what);
  _longjmp(*self.escape, 1);
}

void fault(const char *message) { faultAt(message, ""); }

std::optional<std::string> run(Entry entry, int64_t *frame, Call &call) {
  // A signal handler or a library may make a call within a call.
  Thread &thread = self;
  Call *outer = std::exchange(thread.call, &call);
  Call *outerWatched =
      std::exchange(thread.watched, call.isWatched ? &call : nullptr);
  std::optional<Watch> watch;
  if (call.isWatched)
    watch.emplace();
  void *arguments[] = {static_cast<void *>(&frame)};
  bool succeeded = attempt([&] { entry(arguments); });
  thread.call = outer;
  thread.watched = outerWatched;
  if (!thread.escape)
    thread.arena->reset(!succeeded);
  return succeeded ? std::nullopt : std::optional(thread.message);
}

/// Whether this thread's call has to end. Its caller asks, if that is due.
static bool isStopping() {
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

static void faultIfStopping() {
  if (isStopping())
    fault("the call was interrupted");
}

const std::atomic<bool> *poll() {
  static const std::atomic<bool> never{false};
  faultIfStopping();
  return self.watched ? &isPollDue : &never;
}

void *allocate(int64_t bytes, const char *place) {
  if (void *pointer = self.arena->allocate(bytes))
    return pointer;
  faultAt(place, ": cannot allocate a buffer: its size is negative, or more "
                 "than the memory at hand");
}

void adopt(void *allocated, void *pointer) {
  self.arena->adopt(allocated, pointer);
}

void free(void *pointer) { self.arena->free(pointer); }

void *result(int64_t number, const int64_t *sizes, const char *place) {
  if (void *pointer = self.call->provideResult(number, sizes))
    return pointer;
  faultAt(place, ": cannot allocate a result: its size is negative, or more "
                 "than the memory at hand");
}

namespace {
/// Each thread starts on a run of tiles of its own, so that it meets the same
/// data from one kernel to the next. Then it helps with the other runs.
class Kernel final : public Job {
public:
  Kernel(Task task, void *closure, int64_t tiles, int64_t grain, int threads)
      : task(task), closure(closure), grain(grain),
        count(std::min(threads, kMaxRuns)) {
    fegetmode(&floatMode);
    int64_t start = 0;
    for (int i = 0; i < count; ++i) {
      runs[i].next.store(start, std::memory_order_relaxed);
      runs[i].end = start += tiles / count + (i < tiles % count);
    }
  }

  void join(int thread) override {
    if (thread != 0) {
      self.watched = watched;
      fesetmode(&floatMode);
    }
    bool succeeded = attempt([&] {
      for (int i = 0; i < count; ++i)
        finish(runs[(thread + i) % count]);
    });
    if (!succeeded && !hasFailed.exchange(true))
      report = self.message;
    if (thread != 0)
      self.arena->reset(!succeeded);
  }

  void wait() override { isStopping(); }

  /// Returns false after a fault, and makes the first one this thread's own.
  bool run(int threads) {
    if (self.call->usesOpenMP)
      shareWithOpenMP(*this, threads, self.call->threads);
    else
      share(*this, threads);
    if (hasFailed)
      self.message = report;
    return !hasFailed;
  }

private:
  struct alignas(64) Run {
    std::atomic<int64_t> next;
    int64_t end;
  };
  static constexpr int kMaxRuns = 64;

  void finish(Run &run) {
    while (!hasFailed.load(std::memory_order_relaxed)) {
      // On x86 this also drains the streamed stores of the task before.
      int64_t begin = run.next.fetch_add(grain, std::memory_order_relaxed);
      if (begin >= run.end)
        return;
      faultIfStopping();
      task(closure, begin, std::min(begin + grain, run.end));
    }
  }

  std::atomic<bool> hasFailed{false};
  Call *watched = self.watched;
  femode_t floatMode;
  Task task;
  void *closure;
  int64_t grain;
  int count;
  std::string report;
  Run runs[kMaxRuns];
};
} // namespace

void parallel(Task task, void *closure, int64_t tiles, int64_t grain) {
  int threads =
      std::min<int64_t>(self.call ? self.call->threads : 1, tiles / grain);
  if (threads >= 2) {
    if (!Kernel(task, closure, tiles, grain, threads).run(threads))
      _longjmp(*self.escape, 1);
    return;
  }
  for (int64_t begin = 0; begin < tiles; begin += grain) {
    faultIfStopping();
    task(closure, begin, std::min(begin + grain, tiles));
  }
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
    faultAt(place, ": the recursion is too deep for the stack");
  faultIfStopping();
}

int64_t nanoseconds() {
  auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::nanoseconds(now).count();
}

} // namespace linfuse::runtime
