//===- Tiling.h - Tile loops, and one op on one tile ------------*- C++ -*-===//

#ifndef LINFUSE_TILING_H
#define LINFUSE_TILING_H

#include "linfuse/FusionListener.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Dominance.h"

namespace mlir::linfuse {
struct Group;

/// A part of a loop or of a dimension. Nothing stands for all of it.
struct Interval {
  OpFoldResult offset, size;
};
using Part = std::optional<Interval>;

/// Whether each op of `block` comes after those that it uses. That need not be
/// so in a graph region, or where no branch leads.
bool isOrdered(Block *block, const DominanceInfo &dominance = DominanceInfo());

/// Returns the ordered blocks under `root` that hold Linalg ops at any depth,
/// inner ones first.
SmallVector<Block *> getBlocksOfLinalgOps(Operation *root);

inline bool isTileSize(int64_t size) { return size >= 0 && size <= INT32_MAX; }

/// Returns what is wrong with the schedule of `op`, if anything.
std::optional<std::string> whyNotSchedule(linalg::LinalgOp op);

/// Emits an error and fails if `sizes`, or a schedule under `root`, is invalid.
LogicalResult verifySchedules(Operation *root, ArrayRef<int64_t> sizes);

/// Returns a size for each loop of `op`, from its schedule or else `fallback`.
/// It is 0 where one tile would hold the whole loop.
SmallVector<int64_t> getTileSizes(linalg::LinalgOp op,
                                  ArrayRef<int64_t> fallback);

/// Returns `tileSizes`, with 0 for each loop along which `op` cannot be cut.
SmallVector<int64_t> keepParallelCuts(linalg::LinalgOp op,
                                      ArrayRef<int64_t> tileSizes);

/// Returns the size of one dimension of a tensor or a memref.
using SizeFinder = function_ref<OpFoldResult(Value, unsigned)>;

SmallVector<OpFoldResult> getLoopSizes(linalg::LinalgOp op, SizeFinder sizeOf);

/// Creates an `scf.forall` over the parallel loops of `anchor` that have a tile
/// size, and enters it. Sets `tile` to the part of each loop of `anchor`.
scf::ForallOp createTileLoops(OpBuilder &builder, linalg::LinalgOp anchor,
                              ArrayRef<OpFoldResult> loopSizes,
                              ArrayRef<int64_t> tileSizes, ValueRange outputs,
                              SmallVectorImpl<Part> &tile);

/// Returns what `op` touches of each dimension of `operand` when it runs on
/// `tile`. Its map is the same for that slice.
SmallVector<Part> getOperandTile(OpBuilder &builder, linalg::LinalgOp op,
                                 OpOperand &operand, ArrayRef<Part> tile,
                                 ArrayRef<OpFoldResult> loopSizes);

/// Fills in the whole dimensions of `parts`.
SmallVector<Range> getRanges(OpBuilder &builder, Value whole,
                             ArrayRef<Part> parts, SizeFinder sizeOf);

/// Clones `op` to run on `tile`, without its schedule.
linalg::LinalgOp cloneForTile(OpBuilder &builder, linalg::LinalgOp op,
                              ArrayRef<Part> tile, ValueRange operands);

/// Replaces `group`, which is on tensors, by an `scf.forall`. Returns the tile
/// of its anchor.
linalg::LinalgOp tileGroup(RewriterBase &rewriter, const Group &group,
                           ArrayRef<int64_t> tileSizes,
                           FusionListener &listener);

/// Puts `op` in an `scf.for` for each reduction loop that has a tile size, as
/// far as that keeps the result.
void tileReductions(RewriterBase &rewriter, linalg::LinalgOp op,
                    ArrayRef<int64_t> tileSizes, FusionListener &listener);

} // namespace mlir::linfuse

#endif // LINFUSE_TILING_H
