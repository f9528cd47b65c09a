//===- Arena.h - One thread's memory for temporaries ------------*- C++ -*-===//

#ifndef LINFUSE_RUNTIME_ARENA_H
#define LINFUSE_RUNTIME_ARENA_H

#include <cstddef>
#include <vector>

namespace linfuse::runtime {

/// Returns page-aligned memory for `std::free`, on huge pages if it is large.
/// Returns null if the machine does not have that much.
void *allocatePages(size_t bytes);

/// Places each temporary in the lowest gap that the live ones leave. One that
/// lies past the end is allocated apart, and `reset` then grows the arena, so a
/// call that repeats an earlier one allocates nothing.
class Arena {
public:
  Arena() = default;
  Arena(const Arena &) = delete;
  ~Arena();

  /// Returns memory that is aligned to a cache line, or null.
  void *allocate(size_t bytes);
  /// Ignores a pointer that is not this arena's.
  void free(void *pointer);
  /// Frees all that is live.
  void reset();

private:
  struct Block {
    size_t offset, end;
    void *pointer;
  };

  std::vector<Block> live; // By offset.
  char *base = nullptr;
  size_t capacity = 0, wanted = 0;
};

} // namespace linfuse::runtime

#endif // LINFUSE_RUNTIME_ARENA_H
