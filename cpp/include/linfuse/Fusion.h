//===- Fusion.h - The three fusions -----------------------------*- C++ -*-===//
//
// Passes.td describes each. They work on every block under `root`.
//
//===----------------------------------------------------------------------===//

#ifndef LINFUSE_FUSION_H
#define LINFUSE_FUSION_H

#include "linfuse/Refusal.h"

#include "mlir/IR/PatternMatch.h"

namespace mlir::linfuse {

void fuseElementwise(RewriterBase &rewriter, Operation *root,
                     RefusalHandler refused);

/// These two tile the ops that have no schedule by `tileSizes`, if it has any.
/// They emit an error and fail if a schedule is malformed.
LogicalResult tileAndFuse(RewriterBase &rewriter, Operation *root,
                          ArrayRef<int64_t> tileSizes, RefusalHandler refused);
LogicalResult fuseBuffers(RewriterBase &rewriter, Operation *root,
                          ArrayRef<int64_t> tileSizes, RefusalHandler refused);

} // namespace mlir::linfuse

#endif // LINFUSE_FUSION_H
