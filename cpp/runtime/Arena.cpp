//===- Arena.cpp - One thread's memory for temporaries --------------------===//

#include "Arena.h"

#include <algorithm>
#include <cstdlib>

using namespace linfuse::runtime;

static constexpr size_t kLine = 64;
/// The most that a thread holds on to between calls.
static constexpr size_t kMaxCapacity = size_t(1) << 30;

void *Arena::allocate(size_t bytes) {
  if (bytes > getMemoryLimit())
    return nullptr;
  if (!inUse)
    inUse.lock();
  // The spare lines keep buffers of equal size out of the same cache sets.
  bytes = roundUp(bytes, kLine) + (bytes < kPage ? kLine : 5 * kLine);
  size_t offset = 0;
  auto next = live.begin();
  for (; next != live.end() && next->offset - offset < bytes; ++next)
    offset = next->end;
  size_t end = offset + bytes;
  void *pointer =
      end <= pages.size() ? pages.data() + offset : allocateApart(bytes);
  if (!pointer)
    return nullptr;
  live.insert(next, {offset, end, pointer});
  if (end <= kMaxCapacity)
    peak = std::max(peak, end);
  return pointer;
}

/// Freed pages are used again, or a loop would fault in each iteration.
void *Arena::allocateApart(size_t bytes) {
  size_t total = bytes;
  for (const Block &block : live)
    total += block.end - block.offset;
  if (total > getMemoryLimit())
    return nullptr;
  auto fit = std::find_if(overflows.begin(), overflows.end(), [&](auto &old) {
    size_t size = old.pages.size();
    return !old.isLive && bytes <= size && size <= 4 * bytes + kPage;
  });
  if (fit != overflows.end()) {
    fit->isLive = true;
    return fit->pages.data();
  }
  // Those that are left could add up to far more than is ever live.
  size_t spare = 0;
  for (const Overflow &old : overflows)
    spare += old.isLive ? 0 : old.pages.size();
  if (spare > std::min(total, kMaxCapacity))
    overflows.erase(std::remove_if(overflows.begin(), overflows.end(),
                                   [](auto &old) { return !old.isLive; }),
                    overflows.end());
  // The margin, untouched for now, serves a buffer that grows bit by bit.
  return overflows.emplace_back(Overflow{Mapping(bytes + bytes / 8), true})
      .pages.data();
}

/// Searches from the end, where the latest is.
template <typename Item>
static auto findPointer(std::vector<Item> &items, void *pointer) {
  auto found = std::find_if(items.rbegin(), items.rend(), [&](Item &item) {
    return item.pointer == pointer;
  });
  return found == items.rend() ? items.end() : std::next(found).base();
}

void Arena::adopt(void *allocated, void *pointer) {
  if (allocated && findPointer(live, pointer) == live.end() &&
      findPointer(adopted, pointer) == adopted.end())
    adopted.push_back({allocated, pointer});
}

void Arena::free(void *pointer) {
  if (auto block = findPointer(live, pointer); block != live.end()) {
    if (block->end > pages.size())
      for (Overflow &overflow : overflows)
        overflow.isLive &= overflow.pages.data() != pointer;
    live.erase(block);
  } else if (auto own = findPointer(adopted, pointer); own != adopted.end()) {
    std::free(own->allocated);
    adopted.erase(own);
  }
}

void Arena::reset(bool hasFaulted) {
  while (hasFaulted && !adopted.empty())
    free(adopted.back().pointer);
  adopted.clear();
  if (!inUse)
    return;
  live.clear();
  overflows.clear();
  if (2 * peak >= pages.size() || pages.size() <= kPage)
    lastNeeded = getTicks();
  else if (lastNeeded < getTicks() - kIdleTicks)
    pages = Mapping(); // The timer may never find a busy thread at rest.
  if (peak > pages.size())
    pages = Mapping(peak);
  peak = 0;
  inUse.unlock();
  wakeTimer();
}

bool Arena::release(int64_t tick) {
  std::unique_lock<std::mutex> lock(mutex, std::try_to_lock);
  if (lock && lastNeeded < tick)
    pages = Mapping();
  return lock && pages.data();
}
