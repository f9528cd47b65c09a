//===- Timer.h - What happens as time passes --------------------*- C++ -*-===//
//
// One thread ticks ten times a second while it has something to watch: a long
// call that signals may interrupt, or memory that is kept for the next call.
// It sleeps otherwise. Thus no call ever has to read a clock.
//
//===----------------------------------------------------------------------===//

#ifndef LINFUSE_RUNTIME_TIMER_H
#define LINFUSE_RUNTIME_TIMER_H

#include <atomic>
#include <cstdint>

namespace linfuse::runtime {

/// Starts the timer, or has it go on. Call it after there is more to watch.
void wakeTimer();
int64_t getTicks();

/// Set at each tick once the watched call has run for a whole one.
extern std::atomic<bool> isPollDue;

/// Has the timer watch a call while this lives. Only one thread may make these.
class Watch {
public:
  Watch();
  Watch(const Watch &) = delete;
  ~Watch();

private:
  uint64_t outer;
};

/// Memory that is kept between calls, since fresh pages are slow to touch.
class Reserve {
public:
  /// Frees what was last needed before `tick`, and returns whether more is
  /// left. Any thread may call it, so it passes over memory that is in use.
  virtual bool release(int64_t tick) = 0;

protected:
  ~Reserve() = default;
};

/// What a reserve has not needed for this long goes back to the system.
constexpr int64_t kIdleTicks = 20;

void addReserve(Reserve &reserve);
void removeReserve(Reserve &reserve);
/// Frees all that is not in use now.
void releaseReserves();

} // namespace linfuse::runtime

#endif // LINFUSE_RUNTIME_TIMER_H
