//===- Pool.cpp - The worker threads --------------------------------------===//

#include "Pool.h"

#include "Threads.h"

#include <atomic>
#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <dlfcn.h>
#include <mutex>
#include <pthread.h>
#include <thread>

using namespace linfuse::runtime;

/// Waking a thread takes tens of microseconds, so a worker stays awake across
/// the gaps between the kernels of a call, and between calls in a loop.
static constexpr std::chrono::microseconds kSpinTime(400);
static constexpr int kSpinsBeforeYield = 256;

/// Waits briefly for `isReady`, and returns whether it came true.
template <typename Predicate>
static bool spinUntil(Predicate isReady) {
  for (int spins = 0; spins < kSpinsBeforeYield; ++spins) {
    if (isReady())
      return true;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
  }
  std::this_thread::yield();
  return false;
}

namespace {
class Pool {
public:
  bool tryShare(Job &job, int threads) {
    if (isBusy.exchange(true, std::memory_order_acquire))
      return false;
    startWorkers(threads - 1);
    current = &job;
    state = {++generation, uint16_t(threads), 0};
    if (sleepers != 0) {
      std::lock_guard<std::mutex> lock(mutex);
      wakeUp.notify_all();
    }
    job.join(0);
    // A worker that has not come by now finds the job closed.
    update([](State &next) { next.threads = 0; });
    while (!spinUntil([&] { return state.load().inside == 0; }))
      job.wait();
    isBusy.store(false, std::memory_order_release);
    return true;
  }

private:
  struct alignas(8) State {
    uint32_t generation;
    uint16_t threads; // Those with lower numbers may join.
    uint16_t inside;
  };

  template <typename Change>
  void update(Change change) {
    State seen = state, next;
    do
      change(next = seen);
    while (!state.compare_exchange_weak(seen, next));
  }

  void startWorkers(int count) {
    // If the system refuses a thread, those that it did grant do all the work.
    while (workers < count &&
           startThread([this, thread = workers + 1] { work(thread); }))
      ++workers;
  }

  [[noreturn]] void work(int thread) {
    uint32_t done = 0;
    State seen;
    auto isInvited = [&] {
      seen = state;
      return seen.generation != done && thread < seen.threads;
    };
    while (true) {
      waitUntil(isInvited);
      State next = seen;
      ++next.inside;
      if (!state.compare_exchange_strong(seen, next))
        continue;
      done = seen.generation;
      current->join(thread);
      update([](State &after) { --after.inside; });
    }
  }

  template <typename Predicate>
  void waitUntil(Predicate isReady) {
    using Clock = std::chrono::steady_clock;
    while (true) {
      for (auto end = Clock::now() + kSpinTime; Clock::now() < end;)
        if (spinUntil(isReady))
          return;
      // A job that is over by the time this thread wakes still announces more.
      std::unique_lock<std::mutex> lock(mutex);
      ++sleepers;
      if (!isReady())
        wakeUp.wait(lock);
      --sleepers;
    }
  }

  alignas(64) std::atomic<State> state{State{}};
  Job *current = nullptr;
  alignas(64) std::atomic<bool> isBusy{false};
  uint32_t generation = 0;
  int workers = 0;
  std::atomic<int> sleepers{0};
  std::mutex mutex;
  std::condition_variable wakeUp;
};
} // namespace

/// A pool is never destroyed, since its threads outlive `main`. The child of a
/// fork has none of them, and abandons it for a new one. OpenMP would hang.
static bool hasForked = false;
static Pool *pool = [] {
  pthread_atfork(nullptr, nullptr, [] {
    pool = new Pool;
    hasForked = true;
  });
  return new Pool;
}();

void linfuse::runtime::share(Job &job, int threads) {
  if (threads < 2 || !pool->tryShare(job, threads))
    job.join(0);
}

void linfuse::runtime::shareWithOpenMP(Job &job, int threads, int teamSize) {
  static auto *runTeam =
      reinterpret_cast<void (*)(void (*)(void *), void *, unsigned, unsigned)>(
          dlsym(RTLD_DEFAULT, "GOMP_parallel"));
  static auto *getThread =
      reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "omp_get_thread_num"));
  if (!runTeam || !getThread || hasForked)
    return share(job, threads);

  std::atomic<int> inside{0};
  auto member = [&] {
    int thread = getThread();
    if (thread == 0) {
      job.join(0);
      while (!spinUntil([&] { return inside == 0; }))
        job.wait();
    } else if (thread < threads) {
      femode_t ownMode;
      fegetmode(&ownMode);
      ++inside;
      job.join(thread);
      --inside;
      fesetmode(&ownMode);
    }
  };
  runTeam([](void *body) { (*static_cast<decltype(member) *>(body))(); },
          &member, teamSize, /*flags=*/0);
}
