//===- Patterns.h - The passes' rewrites as patterns ------------*- C++ -*-===//
//
// Each does what the pass of its name does, as Passes.td describes, under the
// greedy driver. The dialects that the pass depends on have to be loaded.
// Fusion on buffers keeps an analysis of a whole block, so it has no pattern.
//
//===----------------------------------------------------------------------===//

#ifndef LINFUSE_PATTERNS_H
#define LINFUSE_PATTERNS_H

#include "linfuse/Passes.h"

namespace mlir {
class RewritePatternSet;
} // namespace mlir

namespace mlir::linfuse {

void populateFuseElementwisePatterns(
    RewritePatternSet &patterns,
    const FuseElementwisePassOptions &options = {});

/// Matches the anchors that have `linfuse.tile_sizes`.
void populateTileAndFusePatterns(RewritePatternSet &patterns);

void populateFoldBroadcastsPatterns(RewritePatternSet &patterns);
void populateGenericToCategoryPatterns(RewritePatternSet &patterns);
void populateLowerTransfersPatterns(RewritePatternSet &patterns);

} // namespace mlir::linfuse

#endif // LINFUSE_PATTERNS_H
