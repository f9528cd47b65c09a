//===- Pool.cpp - The worker threads --------------------------------------===//

#include "Pool.h"

#include "Quotas.h"
#include "Threads.h"

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <dlfcn.h>
#include <mutex>
#include <pthread.h>
#include <semaphore.h>
#include <thread>
#include <utility>

using namespace linfuse::runtime;

/// Waking a thread takes tens of microseconds, so a worker stays awake across
/// the gaps between the kernels of a call, and between calls in a loop.
static constexpr std::chrono::microseconds kSpinTime(400);
static constexpr int kSpinsBeforeYield = 256;
/// A core fetches cache lines in pairs.
static constexpr int kApart = 128;

/// Waits briefly for `isReady`, and returns whether it came true.
template <typename Predicate>
static bool spinUntil(Predicate isReady) {
  for (int spins = 0; spins < kSpinsBeforeYield; ++spins) {
    if (isReady())
      return true;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
  }
  std::this_thread::yield();
  return false;
}

/// Each store has to take the line from the threads that watch it.
template <typename T>
static void storeIfNew(std::atomic<T> &place, T value) {
  if (place.load(std::memory_order_relaxed) != value)
    place.store(value, std::memory_order_relaxed);
}

namespace {
/// Which workers may join a job: `guests` of them from `first` on, counted
/// around a ring of `workers`.
struct Notice {
  int getWorker(int guest) const { return wrap(first + guest); }
  int getGuest(int worker) const { return wrap(worker + workers - first); }
  bool invites(int worker) const {
    return worker < workers && getGuest(worker) < guests;
  }
  int wrap(int place) const {
    return place < workers ? place : place - workers;
  }

  uint64_t number : 31; // It tells one job of a post from the next.
  uint64_t first : 11, guests : 11, workers : 11;
};
static_assert(kMaxThreads < 1 << 11);

/// Where one caller at a time offers a job. Workers only read it.
struct Post {
  alignas(kApart) std::atomic<Notice> notice{Notice{}};
  std::atomic<Job *> job{nullptr};
  std::atomic<void *> input{nullptr};
  alignas(kApart) std::atomic<bool> isTaken{false};
  uint32_t jobs = 0;
};

struct alignas(kApart) Worker {
  /// The post whose job it may be in. That caller has to wait for it.
  std::atomic<Post *> visited{nullptr};
  sem_t bell;
};

/// The time of a hand-over is that of its cache misses. So no worker writes to
/// a line that other workers read, and misses overlap where they can.
class Pool {
public:
  bool tryShare(Job &job, int threads, int teamSize) {
    Post *post = takePost();
    if (!post)
      return false;
    Notice notice = invite(*post, threads - 1, teamSize - 1);
    storeIfNew(post->job, &job);
    storeIfNew(post->input, job.input);
    post->notice = notice;
    wakeSome(notice);
    job.join(0);
    // A worker that has not come by now finds the job closed.
    post->notice = Notice{};
    for (int guest = 0; guest < notice.guests; ++guest) {
      Worker &worker = workers[notice.getWorker(guest)];
      while (!spinUntil([&] { return worker.visited != post; }))
        job.wait();
    }
    post->isTaken.store(false, std::memory_order_release);
    return true;
  }

private:
  static constexpr int kMaxPosts = 64, kWokenByEach = 2;

  /// A caller keeps to its post if it can, and so to its workers' caches.
  Post *takePost() {
    static thread_local int usual = 0;
    auto take = [&](int number) {
      return !posts[number].isTaken.exchange(true, std::memory_order_acquire);
    };
    if (!take(usual)) {
      int number = 0;
      while (number < kMaxPosts && !take(number))
        ++number;
      if (number == kMaxPosts)
        return nullptr;
      usual = number;
    }
    for (int used = usedPosts; used <= usual;)
      usedPosts.compare_exchange_weak(used, usual + 1);
    return &posts[usual];
  }

  /// Each post has a team of its own while there are cores, and then they
  /// overlap.
  Notice invite(Post &post, int guests, int team) {
    int before = (&post - posts) * team, wanted = team;
    if (before != 0)
      wanted = std::clamp(countSpareCores(), team, before + team);
    int ring = std::min(wanted, startWorkers(wanted));
    return {++post.jobs, uint64_t(ring ? before % ring : 0),
            uint64_t(std::min(guests, ring)), uint64_t(ring)};
  }

  int countSpareCores() {
    if (cores == 0)
      cores = std::min(countUsableCores(), kMaxThreads);
    return cores - 1;
  }

  /// If the system refuses a thread, those that it did grant do all the work.
  int startWorkers(int count) {
    if (started < count) {
      std::lock_guard<std::mutex> lock(mutex);
      for (; started < count; ++started) {
        sem_init(&workers[started].bell, 0, 0);
        if (!startThread([this, number = int(started)] { work(number); }))
          break;
      }
    }
    return started;
  }

  /// Each guest does the same, so that no thread makes many system calls.
  void wakeSome(Notice notice) {
    int left = kWokenByEach;
    for (int guest = 0; guest < notice.guests && left != 0; ++guest) {
      int number = notice.getWorker(guest);
      if (isAsleep[number] && isAsleep[number].exchange(false)) {
        sem_post(&workers[number].bell);
        --left;
      }
    }
  }

  [[noreturn]] void work(int number) {
    Worker &worker = workers[number];
    Notice notices[kMaxPosts] = {}; // The last that it has followed.
    int found = 0;
    auto isInvited = [&] {
      prefetchToWrite(&worker.visited); // The last caller has read it.
      for (int used = usedPosts, left = used; left > 0; --left) {
        found = found + 1 < used ? found + 1 : 0;
        Notice notice = posts[found].notice;
        if (notice.number != notices[found].number && notice.invites(number)) {
          notices[found] = notice;
          return true;
        }
      }
      return false;
    };
    while (true) {
      waitUntil(isInvited, number);
      Post &post = posts[found];
      Notice notice = notices[found];
      __builtin_prefetch(post.job.load(std::memory_order_relaxed));
      __builtin_prefetch(post.input.load(std::memory_order_relaxed));
      worker.visited = &post;
      if (Notice now = post.notice; now.guests && now.number == notice.number) {
        wakeSome(notice);
        post.job.load()->join(notice.getGuest(number) + 1);
      }
      // On x86 this also drains the streamed stores of the last task.
      worker.visited = nullptr;
    }
  }

  template <typename Predicate>
  void waitUntil(Predicate isReady, int number) {
    using Clock = std::chrono::steady_clock;
    while (!spinUntil(isReady)) {
      for (auto end = Clock::now() + kSpinTime; Clock::now() < end;)
        if (spinUntil(isReady))
          return;
      isAsleep[number] = true;
      bool isLate = isReady();
      // Whoever clears the flag rings the bell, unless it is this thread. A job
      // that is over by the time it wakes still announces more.
      if (!isLate || !isAsleep[number].exchange(false))
        while (sem_wait(&workers[number].bell) != 0)
          ;
      if (isLate)
        return;
    }
  }

  Post posts[kMaxPosts];
  Worker workers[kMaxThreads];
  // These seldom change, so each thread has them in its cache.
  std::atomic<bool> isAsleep[kMaxThreads] = {};
  std::atomic<int> usedPosts{0}, started{0}, cores{0};
  std::mutex mutex;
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

void linfuse::runtime::share(Job &job, int threads, int teamSize) {
  static thread_local bool isSharing = false;
  bool isNested = std::exchange(isSharing, true);
  if (isNested || !pool->tryShare(job, threads, teamSize))
    job.join(0);
  isSharing = isNested;
}

void linfuse::runtime::shareWithOpenMP(Job &job, int threads, int teamSize) {
  static auto *runTeam =
      reinterpret_cast<void (*)(void (*)(void *), void *, unsigned, unsigned)>(
          dlsym(RTLD_DEFAULT, "GOMP_parallel"));
  static auto *getThread =
      reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "omp_get_thread_num"));
  if (!runTeam || !getThread || hasForked)
    return share(job, threads, teamSize);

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
