//===- BufferTiles.h - What one iteration touches of a buffer ---*- C++ -*-===//

#ifndef LINFUSE_BUFFERTILES_H
#define LINFUSE_BUFFERTILES_H

#include "linfuse/Dependences.h"

namespace mlir::linfuse {

/// The part of a view that each run of one block in a loop nest keeps to.
struct Footprint {
  /// The body of one of the loops. It holds all the accesses.
  Block *block;
  /// A span for each dimension of the view, in its own indices. Nothing stands
  /// for all of it. The spans can be computed at the start of the block.
  SmallVector<std::optional<Span>> spans;
};

/// Answers questions about one loop nest, which is an op of the block that
/// `dependences` describes.
class LoopNest {
public:
  LoopNest(Operation *loop, Dependences &dependences)
      : loop(loop), dependences(dependences),
        bounds(dependences.aliases.bounds) {}

  /// Returns the accesses of the nest that may overlap `view`.
  SmallVector<Access> getAccesses(const View &view) {
    return dependences.getAccessesAt(dependences.getPosition(loop), view);
  }

  /// Returns the least footprint of `accesses` on `view`, in the outermost
  /// block that gives it. Nothing if they may reach outside the view.
  std::optional<Footprint> getFootprint(const View &view,
                                        ArrayRef<Access> accesses);

  /// Whether every element of `view` is in the footprint of exactly one run.
  bool isPartition(const View &view, const Footprint &footprint);

  /// Whether `access` is in the block of `footprint`, and keeps to it.
  bool keepsTo(const Access &access, const View &view,
               const Footprint &footprint);

  /// Returns the span of `access` along a dimension of `view`, in its indices.
  static Span getSpan(const Access &access, const View &view, unsigned dim);

  Operation *const loop;

private:
  bool isWithin(const Access &access, const View &view);
  bool isConditional(const Access &access);
  bool isKnownAt(const Linear &index, Block *block);
  Block *findEnclosingBody(ArrayRef<Access> accesses);
  std::optional<Span> getHull(ArrayRef<Access> accesses, const View &view,
                              unsigned dim, Block *block);
  bool stepsThrough(const Induction &induction, const Span &span,
                    const Linear &extent);

  Dependences &dependences;
  IndexBounds &bounds;
};

} // namespace mlir::linfuse

#endif // LINFUSE_BUFFERTILES_H
