//===- Tiles.cpp - Hands out a kernel's tiles to the threads --------------===//

#include "Attempt.h"
#include "Pool.h"
#include "Runtime.h"

#include <algorithm>
#include <atomic>
#include <cfenv>

namespace linfuse::runtime {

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
      report = self.fault;
    if (thread != 0)
      self.resetArena(!succeeded);
  }

  void wait() override { isStopping(); }

  /// Returns false after a fault, and makes the first one this thread's own.
  bool run(int threads) {
    if (self.call->usesOpenMP)
      shareWithOpenMP(*this, threads, self.call->threads);
    else
      share(*this, threads);
    if (hasFailed)
      self.fault = report;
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
  Fault report;
  Run runs[kMaxRuns];
};
} // namespace

void parallel(Task task, void *closure, int64_t tiles, int64_t grain) {
  int threads =
      std::min<int64_t>(self.call ? self.call->threads : 1, tiles / grain);
  if (threads >= 2) {
    if (!Kernel(task, closure, tiles, grain, threads).run(threads))
      leave(self.fault);
    return;
  }
  for (int64_t begin = 0; begin < tiles; begin += grain) {
    faultIfStopping();
    task(closure, begin, std::min(begin + grain, tiles));
  }
}

} // namespace linfuse::runtime
