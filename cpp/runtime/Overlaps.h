//===- Overlaps.h - Which arrays of a call share memory ---------*- C++ -*-===//

#ifndef LINFUSE_RUNTIME_OVERLAPS_H
#define LINFUSE_RUNTIME_OVERLAPS_H

#include <algorithm>
#include <cstdint>

namespace linfuse::overlaps {

/// The addresses that an array spans.
struct Span {
  /// A use is one of these, or the number of the result that the array is for.
  static constexpr int kRead = -2, kWritten = -1;

  uintptr_t begin, end;
  int use;
};

/// Returns false if an array that is written overlaps another, in n log n
/// steps. A result may go where an argument is read. Calls `onOverlap` with the
/// number of each result that overlaps anything.
template <typename Spans, typename Callback>
bool areApart(Spans &spans, Callback onOverlap) {
  std::sort(spans.begin(), spans.end(),
            [](const Span &a, const Span &b) { return a.begin < b.begin; });
  bool isSound = true;
  Span farthest[3] = {}; // Of those read, written, and for a result.
  for (const Span &span : spans) {
    if (span.begin == span.end)
      continue;
    for (const Span &earlier : farthest) {
      if (span.begin >= earlier.end)
        continue;
      auto [first, second] = std::minmax(span.use, earlier.use);
      if (second >= 0)
        onOverlap(second);
      isSound &= first == Span::kRead && second != Span::kWritten;
    }
    Span &own = farthest[std::min(span.use, 0) - Span::kRead];
    if (span.end > own.end)
      own = span;
  }
  return isSound;
}

} // namespace linfuse::overlaps

#endif // LINFUSE_RUNTIME_OVERLAPS_H
