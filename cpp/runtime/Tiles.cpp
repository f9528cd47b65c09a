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
      : Job(closure), task(task), grain(grain),
        count(std::min(threads, kMaxRuns)) {
    fegetmode(&floatMode);
    int64_t start = 0;
    for (int i = 0; i < count; ++i) {
      runs[i].next.store(start, std::memory_order_relaxed);
      runs[i].end = start += tiles / count + (i < tiles % count);
    }
  }

  void join(int thread) override {
    int number = thread % kMaxRuns;
    prefetchToWrite(&runs[number]);
    if (thread != 0) {
      self.watched = watched;
      fesetmode(&floatMode);
    }
    bool succeeded = attempt([&] {
      for (int left = count; left > 0; --left) {
        Run &run = runs[number];
        number = number + 1 < count ? number + 1 : 0;
        // Looking first leaves the line of an empty run shared by its readers.
        if (left == count || run.next.load(std::memory_order_relaxed) < run.end)
          finish(run, runs[number]);
      }
    });
    if (!succeeded && !hasFailed.exchange(true))
      report = self.fault;
    if (thread != 0)
      self.resetArena(!succeeded);
  }

  void wait() override { isStopping(); }

  /// Returns false after a fault, and makes the first one this thread's own.
  bool run(int threads) {
    Call &call = *self.call;
    (call.usesOpenMP ? shareWithOpenMP : share)(*this, threads, call.threads);
    if (hasFailed)
      self.fault = report;
    return !hasFailed;
  }

private:
  struct alignas(64) Run {
    std::atomic<int64_t> next;
    int64_t end;
  };
  static constexpr int kMaxRuns = 64, kShares = 8;

  /// Claiming tiles waits for the thread's stores, non-temporal ones too. So a
  /// claim takes a share of what the last one left.
  void finish(Run &run, const Run &following) {
    for (int64_t end = 0, wanted = grain; end < run.end && !hasFailed;) {
      int64_t begin = run.next.fetch_add(wanted, std::memory_order_relaxed);
      end = std::min(begin + wanted, run.end);
      if (begin < end && end == run.end)
        __builtin_prefetch(&following);
      for (; begin < end && !hasFailed; begin += grain) {
        faultIfStopping();
        task(input, begin, std::min(begin + grain, end));
      }
      wanted = std::max(grain, (run.end - end) / kShares);
    }
  }

  // A worker finds all but the last two in one cache line.
  Call *watched = self.watched;
  femode_t floatMode;
  Task task;
  int64_t grain;
  int count;
  std::atomic<bool> hasFailed{false};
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
