//===- Pages.h - Memory from the system -------------------------*- C++ -*-===//

#ifndef LINFUSE_RUNTIME_PAGES_H
#define LINFUSE_RUNTIME_PAGES_H

#include <cstddef>

namespace linfuse::runtime {

/// The least that a page has. On Arm it may have up to 64 KiB.
constexpr size_t kPage = 4 << 10;

constexpr size_t roundUp(size_t bytes, size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

/// The most that can be had. Linux may grant more, and kill the process that
/// touches it. There is no limit until one is set.
size_t getMemoryLimit();
void setMemoryLimit(size_t bytes);

/// Returns page-aligned memory for `std::free`, on huge pages if it is large.
/// Returns null if there is not that much.
void *allocatePages(size_t bytes);

/// Gives the system the whole pages within these bytes. They then read as
/// zeros, or as the file that they map.
void discardPages(const void *start, size_t bytes);

/// Like `allocatePages`, but it goes back to the system at once. `std::free`
/// would keep up to 64 MiB for each thread.
class Mapping {
public:
  Mapping() = default;
  /// Is empty if there is not that much.
  explicit Mapping(size_t bytes);
  Mapping(Mapping &&other) noexcept;
  Mapping &operator=(Mapping &&other) noexcept;
  ~Mapping();

  char *data() const { return start; }
  size_t size() const { return bytes; }

private:
  char *start = nullptr;
  size_t bytes = 0;
};

} // namespace linfuse::runtime

#endif // LINFUSE_RUNTIME_PAGES_H
