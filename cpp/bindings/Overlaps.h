//===- Overlaps.h - Which arrays of a call share memory ---------*- C++ -*-===//

#ifndef LINFUSE_BINDINGS_OVERLAPS_H
#define LINFUSE_BINDINGS_OVERLAPS_H

#include "Arrays.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVector.h"

namespace linfuse::python {

/// Compares the ranges of addresses that arrays span, in n log n steps.
class Overlaps {
public:
  /// A use is one of these, or the number of the result that the array is for.
  static constexpr int kRead = -2, kWritten = -1;

  void add(PyArrayObject *array, int use) {
    Span span = {PyArray_BYTES(array),
                 PyArray_BYTES(array) + PyArray_ITEMSIZE(array), use};
    for (int dim = 0; dim < PyArray_NDIM(array); ++dim) {
      if (PyArray_DIM(array, dim) == 0)
        return;
      npy_intp reach =
          (PyArray_DIM(array, dim) - 1) * PyArray_STRIDE(array, dim);
      (reach < 0 ? span.begin : span.end) += reach;
    }
    spans.push_back(span);
  }

  /// Calls `onOverlap` with two uses, the lesser first. It leaves out no result
  /// that overlaps something, and no kind of overlap.
  template <typename Callback>
  void find(Callback onOverlap) {
    llvm::sort(spans, [](auto &a, auto &b) { return a.begin < b.begin; });
    Span farthest[3] = {}; // Of those read, written, and for a result.
    for (const Span &span : spans) {
      for (const Span &earlier : farthest)
        if (span.begin < earlier.end)
          onOverlap(std::min(span.use, earlier.use),
                    std::max(span.use, earlier.use));
      Span &own = farthest[std::min(span.use, 0) - kRead];
      if (span.end > own.end)
        own = span;
    }
  }

private:
  struct Span {
    char *begin, *end;
    int use;
  };
  llvm::SmallVector<Span, 16> spans;
};

} // namespace linfuse::python

#endif // LINFUSE_BINDINGS_OVERLAPS_H
