//===- TilePlan.h - How the ops of a group share tiles ----------*- C++ -*-===//

#ifndef LINFUSE_TILEPLAN_H
#define LINFUSE_TILEPLAN_H

#include "linfuse/Refusal.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::linfuse {

/// Ops that are to share their tile loops.
struct Group {
  /// In program order.
  SmallVector<linalg::LinalgOp> ops;
  /// The op whose loops the tile loops stand for.
  linalg::LinalgOp anchor;
  /// For each operand that the group computes, the init of its producer. A
  /// shift may stand between them.
  DenseMap<OpOperand *, OpOperand *> producers;
  /// The ops whose results are needed afterwards, each element exactly once.
  DenseSet<Operation *> escaping;
};

/// The part of one of its loops that an op runs in a tile. For a tile of `size`
/// at `offset`, it has `scale * (size - 1) + 1 + halo` from `scale * offset`.
struct Window {
  unsigned loop;
  int64_t scale = 1, halo = 0;
  /// Whether the windows of all tiles are a partition of the loop.
  bool isExact = true;
};

/// What cutting one loop of the anchor into tiles means for the group.
struct Cut {
  std::optional<Refusal> refusal;
  /// The tile size has to be a multiple of this.
  int64_t granule = 1;
  /// An op that has none runs whole in every tile.
  DenseMap<Operation *, Window> windows;
};

/// Returns `op` if it is a slice that tiles see through: one that only shifts
/// each index by a constant, for the inputs of Linalg ops. Stencils have these.
tensor::ExtractSliceOp asShift(Operation *op);

/// Returns the group of `ops`, which are of one block and include `anchor`.
Group makeGroup(ArrayRef<linalg::LinalgOp> ops, linalg::LinalgOp anchor);

/// Returns the ops that use a result of `group` other than tile by tile.
SmallVector<Operation *> getOutsideUsers(const Group &group);

/// Returns what prevents running all of `group` where its last op stands, if
/// `users` need its results.
std::optional<Refusal> whyNotGather(const Group &group,
                                    ArrayRef<Operation *> users);

/// Returns a cut for each loop of the anchor. Any set of them can be made.
SmallVector<Cut> planCuts(const Group &group);

/// Returns why `op` cannot run on a part of the parallel loop `loop`, if so.
/// The part has to start at a multiple of `granule`, which this updates.
std::optional<Refusal> whyNotCut(linalg::LinalgOp op, unsigned loop,
                                 int64_t &granule);

} // namespace mlir::linfuse

#endif // LINFUSE_TILEPLAN_H
