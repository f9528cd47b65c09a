//===- Arena.h - One thread's memory for temporaries ------------*- C++ -*-===//

#ifndef LINFUSE_RUNTIME_ARENA_H
#define LINFUSE_RUNTIME_ARENA_H

#include "Pages.h"
#include "Timer.h"

#include <mutex>
#include <vector>

namespace linfuse::runtime {

/// Places each temporary in the lowest gap that the live ones leave. One that
/// lies past the end is mapped apart, and `reset` then grows the arena, so a
/// call that repeats an earlier one allocates nothing.
class Arena final : public Reserve {
public:
  Arena() { addReserve(*this); }
  ~Arena() { removeReserve(*this); }

  /// Returns memory that is aligned to a cache line, or null.
  void *allocate(size_t bytes);
  /// Takes over `allocated`, from `malloc`, which is then known as `pointer`.
  void adopt(void *allocated, void *pointer);
  /// Ignores a pointer that is not this arena's.
  void free(void *pointer);
  /// Frees all that is live. What was adopted is only forgotten after a call
  /// that ran to its end, since the program chose not to free it.
  void reset(bool hasFaulted);

  bool release(int64_t tick) override;

private:
  struct Block {
    size_t offset, end;
    void *pointer;
  };
  struct Adopted {
    void *allocated, *pointer;
  };
  struct Overflow {
    Mapping pages;
    bool isLive;
  };

  void *allocateApart(size_t bytes);

  std::vector<Block> live; // By offset.
  std::vector<Adopted> adopted;
  std::vector<Overflow> overflows;
  Mapping pages;
  size_t peak = 0;        // Since the last reset.
  int64_t lastNeeded = 0; // When a call last used half of `pages` or more.
  std::mutex mutex;       // Held from the first allocation until the reset.
  std::unique_lock<std::mutex> inUse{mutex, std::defer_lock};
};

} // namespace linfuse::runtime

#endif // LINFUSE_RUNTIME_ARENA_H
