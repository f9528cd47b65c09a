//===- Pointers.cpp - Calls a program with the header's parameters --------===//
//
// _export/header.py lists the same parameters, in the same order.
//
//===----------------------------------------------------------------------===//

#include "../Overlaps.h"
#include "Model.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace linfuse::library {

using overlaps::Span;

namespace {
struct FreePages {
  void operator()(char *pages) const { std::free(pages); }
};
using Scratch = std::unique_ptr<char, FreePages>;

/// A memref whose layout rules out the row-major order that the caller has.
struct Relayout {
  /// Calls `action` with the caller's and the program's place of each element.
  template <typename Action>
  void forEach(Action action) const {
    int64_t count = 1, each = slot.partBytes * slot.parts;
    for (int64_t size : sizes)
      count *= size;
    for (int64_t element = 0; element < count; ++element) {
      int64_t offset = 0, rest = element;
      for (size_t dim = sizes.size(); dim-- > 0; rest /= sizes[dim])
        offset += rest % sizes[dim] * strides[dim];
      action(given + element * each, first + offset * each, each);
    }
  }

  const Slot &slot;
  std::vector<int64_t> sizes, strides;
  char *given, *first;
  Scratch memory;
};

/// Where the caller wants a result.
struct Destination {
  char *data = nullptr;
  int64_t capacity = 0, count = 0; // In elements.
  int64_t *shape = nullptr;
  bool isArgument = false; // The program still reads that memory.
  Scratch scratch;         // Where the result is instead, if anywhere.
};

class PointerCall final : public runtime::Call {
public:
  explicit PointerCall(List<const void *> parameters)
      : next(parameters.begin()), destinations(kProgram.results.size()) {
    frame.reserve(4 * parameters.size() + kProgram.mainConstants.size());
    spans.reserve(parameters.size());
    for (const Slot &slot : kProgram.parameters)
      slot.kind == Slot::kScalar ? addScalar(slot) : addArray(slot);
    for (size_t number = 0; number < destinations.size(); ++number)
      addResult(number);
    if (!overlaps::areApart(
            spans, [&](int number) { destinations[number].isArgument = true; }))
      throw Failure{kBadArgument, "an array that the call writes overlaps "
                                  "another in memory; pass a copy"};
  }

  void *provideResult(int64_t number, const int64_t *sizes) override;
  bool shouldStop() override { return false; }

  /// Hands the caller what is not yet in its memory.
  void finish(const int64_t *scalars);

  Frame frame;

private:
  template <typename T>
  T take() {
    T value;
    std::memcpy(&value, *next++, sizeof value);
    return value;
  }

  void addScalar(const Slot &slot);
  void addArray(const Slot &slot);
  void addStrides(const Slot &slot, size_t start, bool isEmpty);
  void addResult(size_t number);
  void addSpan(const Slot &slot, const char *data, int64_t count, int use);

  const void *const *next;
  std::vector<Span> spans;
  std::vector<Relayout> relayouts;
  std::vector<Destination> destinations;
};
} // namespace

/// What an array of no elements points to.
alignas(64) static char nothing[64];

[[noreturn]] static void refuse(const Slot &slot, const std::string &reason) {
  throw Failure{kBadArgument, slot.name + reason};
}

static int64_t getElementBytes(const Slot &slot) {
  return slot.partBytes * slot.parts;
}

/// Returns -1 if a size is negative, or if no memory can hold that many.
static int64_t countElements(const Slot &slot, const int64_t *sizes) {
  int64_t bytes = getElementBytes(slot);
  bool isEmpty = false;
  for (size_t dim = 0; dim < slot.sizes.size(); ++dim) {
    isEmpty |= sizes[dim] == 0;
    if (sizes[dim] < 0 ||
        __builtin_mul_overflow(bytes, std::max<int64_t>(sizes[dim], 1), &bytes))
      return -1;
  }
  return isEmpty ? 0 : bytes / getElementBytes(slot);
}

static Scratch allocateScratch(const Slot &slot, int64_t count) {
  size_t bytes = 0;
  if (__builtin_mul_overflow(count, getElementBytes(slot), &bytes))
    return nullptr;
  return Scratch(static_cast<char *>(runtime::allocatePages(bytes)));
}

void PointerCall::addScalar(const Slot &slot) {
  size_t start = frame.size();
  frame.resize(start + (getElementBytes(slot) + 7) / 8);
  auto *bytes = reinterpret_cast<char *>(&frame[start]);
  for (int part = 0; part < slot.parts; ++part)
    std::memcpy(bytes + part * slot.partBytes, *next++, slot.partBytes);
}

void PointerCall::addSpan(const Slot &slot, const char *data, int64_t count,
                          int use) {
  auto begin = reinterpret_cast<uintptr_t>(data);
  if (count != 0 && !data)
    refuse(slot, " is null");
  if (count != 0 && begin % slot.partBytes != 0)
    refuse(slot, " is not aligned for its type");
  count = std::min(count, INT64_MAX / getElementBytes(slot));
  spans.push_back({begin, begin + count * getElementBytes(slot), use});
}

void PointerCall::addArray(const Slot &slot) {
  size_t start = frame.size();
  auto *data = take<char *>();
  frame.push_back(0);
  for (int64_t size : slot.sizes)
    frame.push_back(size == kDynamic ? take<int64_t>() : size);
  int64_t count = countElements(slot, frame.data() + start + 1);
  if (count < 0)
    refuse(slot, " has a size that is negative, or more than memory can hold");
  addSpan(slot, data, count, slot.isWritten ? Span::kWritten : Span::kRead);
  frame[start] = int64_t(count != 0 ? data : nothing);
  if (slot.kind == Slot::kMemRef)
    addStrides(slot, start, count == 0);
}

void PointerCall::addStrides(const Slot &slot, size_t start, bool isEmpty) {
  size_t rank = slot.sizes.size();
  frame.resize(frame.size() + rank);
  int64_t *sizes = frame.data() + start + 1, *strides = sizes + rank;
  const int64_t *wanted = slot.strides.begin();
  bool isRowMajor = true;
  for (int64_t dim = rank, step = 1; dim-- > 0; step *= sizes[dim]) {
    strides[dim] = step;
    isRowMajor &= slot.strides.size() == 0 || sizes[dim] < 2 ||
                  wanted[dim] == kDynamic || wanted[dim] == step;
  }
  if (isRowMajor || isEmpty)
    return;

  // Each dynamic stride steps over all that the others reach.
  int64_t reach = 1, before = 0;
  for (size_t dim = 0; dim < rank; ++dim)
    if ((strides[dim] = wanted[dim]) != kDynamic) {
      reach += std::abs(strides[dim]) * (sizes[dim] - 1);
      before += std::max<int64_t>(-strides[dim], 0) * (sizes[dim] - 1);
    }
  for (size_t dim = rank; dim-- > 0;)
    if (wanted[dim] == kDynamic)
      reach = (strides[dim] = reach) * sizes[dim];
  Scratch memory = allocateScratch(slot, reach);
  if (!memory)
    throw std::bad_alloc();
  char *first = memory.get() + before * getElementBytes(slot);
  const Relayout &copy = relayouts.emplace_back(Relayout{
      slot, Frame(sizes, strides), Frame(strides, strides + rank),
      reinterpret_cast<char *>(frame[start]), first, std::move(memory)});
  frame[start] = int64_t(first);
  copy.forEach([](char *given, char *own, size_t bytes) {
    std::memcpy(own, given, bytes);
  });
  copy.forEach([&](char *given, char *own, size_t bytes) {
    if (std::memcmp(own, given, bytes) != 0)
      refuse(slot, " has different elements where its layout has one address");
  });
}

void PointerCall::addResult(size_t number) {
  const Slot &slot = kProgram.results.begin()[number];
  if (slot.isDonated)
    return;
  Destination &destination = destinations[number];
  destination.data = take<char *>();
  if (std::count(slot.sizes.begin(), slot.sizes.end(), kDynamic) == 0) {
    destination.capacity = countElements(slot, slot.sizes.begin());
  } else {
    destination.capacity = take<int64_t>();
    destination.shape = take<int64_t *>();
  }
  if (destination.capacity < 0)
    refuse(slot, " has a capacity that is negative, or more than memory holds");
  addSpan(slot, destination.data, destination.capacity, number);
}

void *PointerCall::provideResult(int64_t number, const int64_t *sizes) {
  const Slot &slot = kProgram.results.begin()[number];
  Destination &destination = destinations[number];
  if (destination.shape)
    std::copy_n(sizes, slot.sizes.size(), destination.shape);
  destination.count = countElements(slot, sizes);
  if (destination.count <= 0)
    return destination.count == 0 ? nothing : nullptr;
  if (destination.count <= destination.capacity && !destination.isArgument)
    return destination.data;
  // The call goes on without room too, to find the shapes of all its results.
  destination.scratch = allocateScratch(slot, destination.count);
  return destination.scratch.get();
}

void PointerCall::finish(const int64_t *scalars) {
  for (const Relayout &copy : relayouts)
    if (copy.slot.isWritten)
      copy.forEach([](char *given, char *own, size_t bytes) {
        std::memcpy(given, own, bytes);
      });
  // Before any copy, which may be over an argument that a second try needs.
  const Slot *slot = kProgram.results.begin();
  for (const Destination &result : destinations) {
    if (result.count > result.capacity)
      throw Failure{kResultTooLarge,
                    slot->name + (" has " + std::to_string(result.count)) +
                        " elements, but its capacity is " +
                        std::to_string(result.capacity)};
    ++slot;
  }
  slot = kProgram.results.begin();
  for (const Destination &result : destinations) {
    int64_t each = getElementBytes(*slot);
    if (slot++->kind == Slot::kScalar) {
      std::memcpy(result.data, scalars, each);
      scalars += (each + 7) / 8;
    } else if (result.scratch) {
      std::memcpy(result.data, result.scratch.get(), result.count * each);
    }
  }
}

void runWithPointers(const Model &model, List<const void *> parameters) {
  PointerCall call(parameters);
  call.finish(model.run(call.frame, call));
}

} // namespace linfuse::library
