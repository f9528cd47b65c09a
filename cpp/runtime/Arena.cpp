//===- Arena.cpp - One thread's memory for temporaries --------------------===//

#include "Arena.h"

#include <algorithm>
#include <cstdlib>
#include <sys/mman.h>
#include <sys/sysinfo.h>

using namespace linfuse::runtime;

static constexpr size_t kLine = 64, kPage = 4 << 10, kHugePage = 2 << 20;
/// The most that a thread holds on to between calls.
static constexpr size_t kMaxCapacity = size_t(1) << 30;

static size_t roundUp(size_t bytes, size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

/// Linux may grant more than it has, and kill the process that touches it.
static size_t getMachineBytes() {
  static const size_t bytes = [] {
    struct sysinfo machine;
    sysinfo(&machine);
    return (machine.totalram + machine.totalswap) * machine.mem_unit;
  }();
  return bytes;
}

void *linfuse::runtime::allocatePages(size_t bytes) {
  if (bytes > getMachineBytes())
    return nullptr;
  size_t unit = bytes < kHugePage ? kPage : kHugePage;
  void *pages = std::aligned_alloc(unit, roundUp(bytes, unit));
  if (pages && unit == kHugePage)
    madvise(pages, roundUp(bytes, unit), MADV_HUGEPAGE);
  return pages;
}

Arena::~Arena() { std::free(base); }

void *Arena::allocate(size_t bytes) {
  if (bytes > getMachineBytes())
    return nullptr;
  // The spare lines keep buffers of equal size out of the same cache sets.
  bytes = roundUp(bytes, kLine) + (bytes < kPage ? kLine : 5 * kLine);
  size_t offset = 0;
  auto next = live.begin();
  for (; next != live.end() && next->offset - offset < bytes; ++next)
    offset = next->end;
  size_t end = offset + bytes;
  void *pointer = end <= capacity ? base + offset : allocatePages(bytes);
  if (!pointer)
    return nullptr;
  live.insert(next, {offset, end, pointer});
  if (end <= kMaxCapacity)
    wanted = std::max(wanted, end);
  return pointer;
}

void Arena::free(void *pointer) {
  auto block = std::find_if(live.rbegin(), live.rend(), [&](const Block &b) {
    return b.pointer == pointer;
  });
  if (block == live.rend())
    return;
  if (block->end > capacity)
    std::free(pointer);
  live.erase(std::next(block).base());
}

void Arena::reset() {
  while (!live.empty())
    free(live.back().pointer);
  if (wanted <= capacity)
    return;
  std::free(base);
  base = static_cast<char *>(allocatePages(wanted));
  capacity = wanted = base ? wanted : 0;
}
