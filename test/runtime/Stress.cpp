//===- Stress.cpp - Many callers share the pool, some of them faulting ----===//
//
// Meant for ThreadSanitizer: the counters are plain memory, so a missing
// ordering between a kernel's tiles and its caller is a data race.
//
//===----------------------------------------------------------------------===//

#include "Runtime.h"
#include "Timer.h"

#include <atomic>
#include <chrono>
#include <cstdio>
#include <thread>
#include <vector>

namespace runtime = linfuse::runtime;

namespace {
struct Work {
  std::vector<int> visits;
  int64_t grain, faultyTile;
};

struct Call final : runtime::Call {
  void *provideResult(int64_t, const int64_t *) override { return nullptr; }
  bool shouldStop() override { return true; }
};
} // namespace

static constexpr int kCallers = 4, kRounds = 3000, kKernels = 3;
static constexpr int kManyThreads = 32;

static void visit(void *closure, int64_t begin, int64_t end) {
  Work &work = *static_cast<Work *>(closure);
  auto *one = static_cast<int *>(runtime::allocate(4096, "here"));
  *one = 1;
  for (int64_t tile = begin; tile < end; ++tile) {
    if (tile == work.faultyTile)
      runtime::fault("faulty");
    work.visits[tile] += *one;
  }
  runtime::free(one);
}

static void entry(int64_t *frame) {
  Work &work = *reinterpret_cast<Work *>(frame);
  for (int kernel = 0; kernel < kKernels; ++kernel)
    runtime::parallel(visit, &work, work.visits.size(), work.grain);
}

static bool callOnce(int round) {
  bool faults = round % 7 == 0;
  Work work{std::vector<int>(1 + round % 97), 1 + round % 3, -1};
  if (faults)
    work.faultyTile = round % work.visits.size();
  Call call;
  call.threads = round % 16 == 0 ? kManyThreads : 1 + round % 5;
  auto fault = runtime::run(entry, reinterpret_cast<int64_t *>(&work), call);
  if (round % 500 == 0) // Long enough for the workers to fall asleep.
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  if (round % 100 == 0)
    runtime::releaseReserves();
  if (faults)
    return fault && fault->getMessage() == "faulty";
  return !fault &&
         work.visits == std::vector<int>(work.visits.size(), kKernels);
}

static void spin(void *, int64_t, int64_t) {
  while (true)
    runtime::poll();
}

static bool isStopped() {
  Call call;
  call.threads = 3;
  call.isWatched = true;
  auto endless = [](int64_t *) { runtime::parallel(spin, nullptr, 3, 1); };
  return runtime::run(endless, nullptr, call) && call.isStopping;
}

/// Each tile waits for all the others, so each needs a thread of its own.
static bool meetsOn(int threads) {
  struct Meeting {
    std::atomic<int> arrived;
    int expected;
  } meeting{0, threads};
  static runtime::Task meet = [](void *closure, int64_t, int64_t) {
    Meeting &meeting = *static_cast<Meeting *>(closure);
    for (++meeting.arrived; meeting.arrived < meeting.expected;)
      std::this_thread::sleep_for(std::chrono::microseconds(100));
  };
  auto entry = [](int64_t *frame) {
    int tiles = reinterpret_cast<Meeting *>(frame)->expected;
    runtime::parallel(meet, frame, tiles, 1);
  };
  Call call;
  call.threads = threads;
  return !runtime::run(entry, reinterpret_cast<int64_t *>(&meeting), call);
}

/// A caller gets workers although another's kernel has not ended.
static bool helpsSecondCaller() {
  static std::atomic<bool> hasStarted, isOver;
  static std::thread::id first;
  static runtime::Task hold = [](void *, int64_t, int64_t) {
    if (std::this_thread::get_id() == first)
      for (hasStarted = true; !isOver;)
        std::this_thread::yield();
  };
  std::thread other([] {
    first = std::this_thread::get_id();
    Call call;
    call.threads = 2;
    auto entry = [](int64_t *) { runtime::parallel(hold, nullptr, 2, 1); };
    while (!isOver)
      runtime::run(entry, nullptr, call);
  });
  while (!hasStarted)
    std::this_thread::yield();
  bool hasMet = meetsOn(3);
  isOver = true;
  other.join();
  return hasMet;
}

int main() {
  std::atomic<int> passed{0};
  std::vector<std::thread> callers;
  for (int caller = 0; caller < kCallers; ++caller)
    callers.emplace_back([&, caller] {
      for (int round = 0; round < kRounds; ++round)
        passed += callOnce(round + caller);
    });
  passed -= !isStopped();
  for (std::thread &caller : callers)
    caller.join();
  passed -= !helpsSecondCaller();
  std::this_thread::sleep_for(std::chrono::milliseconds(20)); // All sleep.
  passed -= !meetsOn(kManyThreads);
  std::printf("%d of %d\n", passed.load(), kCallers * kRounds);
}
