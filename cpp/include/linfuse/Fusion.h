//===- Fusion.h - The three fusions -----------------------------*- C++ -*-===//
//
// Passes.td describes each. They work on every block under `root`, except those
// whose ops have no order: unreachable ones, and those of graph regions.
//
//===----------------------------------------------------------------------===//

#ifndef LINFUSE_FUSION_H
#define LINFUSE_FUSION_H

#include "linfuse/FusionListener.h"
#include "linfuse/Passes.h"

#include "mlir/IR/PatternMatch.h"

namespace mlir::linfuse {

/// Takes its costs and limits from `options`.
void fuseElementwise(RewriterBase &rewriter, Operation *root,
                     const FuseElementwisePassOptions &options,
                     FusionListener &listener);

/// These two tile the ops that have no schedule by `tileSizes`, if it has any.
/// They emit an error and fail if a schedule is malformed.
LogicalResult tileAndFuse(RewriterBase &rewriter, Operation *root,
                          ArrayRef<int64_t> tileSizes,
                          FusionListener &listener);
LogicalResult fuseBuffers(RewriterBase &rewriter, Operation *root,
                          ArrayRef<int64_t> tileSizes,
                          FusionListener &listener);

/// Returns why `op` cannot be an anchor of `tileAndFuse`, if so.
std::optional<Refusal> whyNotAnchor(Operation *op);

/// Does what `tileAndFuse` does, for one anchor with a valid schedule.
void tileAndFuseAnchor(RewriterBase &rewriter, Operation *anchor,
                       FusionListener &listener);

} // namespace mlir::linfuse

#endif // LINFUSE_FUSION_H
