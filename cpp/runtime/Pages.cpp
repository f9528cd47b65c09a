//===- Pages.cpp - Memory from the system ---------------------------------===//

#include "Pages.h"

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <sys/mman.h>
#include <unistd.h>
#include <utility>

namespace linfuse::runtime {

static constexpr size_t kHugePage = 2 << 20;

static std::atomic<size_t> memoryLimit{PTRDIFF_MAX};

size_t getMemoryLimit() { return memoryLimit.load(std::memory_order_relaxed); }
void setMemoryLimit(size_t bytes) { memoryLimit = bytes; }

static size_t getUnit(size_t bytes) {
  return bytes < kHugePage ? kPage : kHugePage;
}

/// Pages after a mapping that nothing touches. Kernels prefetch past the end of
/// a tile, which would take lines from the thread whose arena came next.
static size_t getGap(size_t bytes) { return bytes < kHugePage ? bytes : 0; }

void *allocatePages(size_t bytes) {
  if (bytes > getMemoryLimit())
    return nullptr;
  size_t unit = getUnit(bytes);
  void *pages = std::aligned_alloc(unit, roundUp(bytes, unit));
  if (pages && unit == kHugePage) // A partly used one could double the size.
    madvise(pages, bytes / unit * unit, MADV_HUGEPAGE);
  return pages;
}

void discardPages(const void *start, size_t bytes) {
  size_t page = sysconf(_SC_PAGESIZE), address = uintptr_t(start);
  size_t begin = roundUp(address, page), end = (address + bytes) / page * page;
  if (begin < end)
    madvise(reinterpret_cast<void *>(begin), end - begin, MADV_DONTNEED);
}

Mapping::Mapping(size_t wanted) {
  size_t unit = getUnit(wanted), size = roundUp(wanted, unit);
  size_t slack = unit - kPage + getGap(size);
  void *mapped = mmap(nullptr, size + slack, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED)
    return;
  size_t before = -reinterpret_cast<uintptr_t>(mapped) % unit;
  start = static_cast<char *>(mapped) + before;
  bytes = size;
  if (unit == kHugePage) {
    munmap(mapped, before);
    munmap(start + size, slack - before);
    madvise(start, size, MADV_HUGEPAGE);
  }
}

Mapping::Mapping(Mapping &&other) noexcept { *this = std::move(other); }

Mapping &Mapping::operator=(Mapping &&other) noexcept {
  std::swap(start, other.start);
  std::swap(bytes, other.bytes);
  return *this;
}

Mapping::~Mapping() {
  if (start)
    munmap(start, bytes + getGap(bytes));
}

} // namespace linfuse::runtime
