//===- Timer.cpp - What happens as time passes ----------------------------===//

#include "Timer.h"

#include "Threads.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <pthread.h>
#include <thread>
#include <utility>
#include <vector>

namespace linfuse::runtime {

static constexpr std::chrono::milliseconds kTickTime(100);

alignas(64) std::atomic<bool> isPollDue{false};

namespace {
struct Timer {
  std::atomic<bool> isAwake{false};
  std::atomic<int64_t> ticks{0};
  bool isStarted = false;
  std::vector<Reserve *> reserves;
  std::mutex mutex;
  std::condition_variable wakeUp;

  /// The number of the watched call, or zero. Only its thread writes this line.
  alignas(64) std::atomic<uint64_t> watched{0};
  uint64_t calls = 0;

  bool release(int64_t tick) {
    bool isLeft = false;
    for (Reserve *reserve : reserves)
      isLeft |= reserve->release(tick);
    return isLeft;
  }

  [[noreturn]] void run() {
    for (uint64_t call = 0;;) {
      std::this_thread::sleep_for(kTickTime);
      uint64_t before = std::exchange(call, watched);
      if (call != 0 && call == before)
        isPollDue = true;
      std::unique_lock<std::mutex> lock(mutex);
      int64_t idleSince = ++ticks - kIdleTicks;
      auto hasWork = [&] { return release(idleSince) || watched != 0; };
      if (hasWork())
        continue;
      // Whoever brings work from here on sees this, and wakes the timer.
      isAwake = false;
      isAwake = hasWork();
      wakeUp.wait(lock, [&] { return isAwake.load(); });
    }
  }
};
} // namespace

/// It is never destroyed, since its thread outlives `main`.
static Timer &timer = *new Timer;

/// The child of a fork has no timer thread, and no use for copies of reserves.
static void resetInChild() {
  new (&timer.wakeUp) std::condition_variable;
  timer.isAwake = timer.isStarted = false;
  timer.watched = 0;
  timer.release(INT64_MAX);
  timer.mutex.unlock();
}

[[maybe_unused]] static const int kForkHandlers = pthread_atfork(
    [] { timer.mutex.lock(); }, [] { timer.mutex.unlock(); }, resetInChild);

void wakeTimer() {
  if (timer.isAwake)
    return;
  std::lock_guard<std::mutex> lock(timer.mutex);
  if (!timer.isStarted)
    timer.isStarted = startThread([] { timer.run(); });
  timer.isAwake = true;
  timer.wakeUp.notify_one();
}

int64_t getTicks() { return timer.ticks.load(std::memory_order_relaxed); }

Watch::Watch() : outer(timer.watched.exchange(++timer.calls)) { wakeTimer(); }

Watch::~Watch() {
  timer.watched.store(outer, std::memory_order_relaxed);
  if (isPollDue.load(std::memory_order_relaxed))
    isPollDue = false;
}

void addReserve(Reserve &reserve) {
  std::lock_guard<std::mutex> lock(timer.mutex);
  timer.reserves.push_back(&reserve);
}

void removeReserve(Reserve &reserve) {
  std::lock_guard<std::mutex> lock(timer.mutex);
  std::vector<Reserve *> &all = timer.reserves;
  all.erase(std::find(all.begin(), all.end(), &reserve));
}

void releaseReserves() {
  std::lock_guard<std::mutex> lock(timer.mutex);
  timer.release(INT64_MAX);
}

} // namespace linfuse::runtime
