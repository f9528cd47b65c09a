//===- Cluster.h - The producers to merge into one consumer -----*- C++ -*-===//

#ifndef LINFUSE_CLUSTER_H
#define LINFUSE_CLUSTER_H

#include "linfuse/FusionListener.h"
#include "linfuse/Passes.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::linfuse {

/// A consumer, and the producers that will be computed in its body.
struct Cluster {
  linalg::LinalgOp consumer;
  /// For each op, last first, the maps from the consumer's loops to its own.
  llvm::MapVector<Operation *, SmallVector<AffineMap, 1>> ops;
  /// The producers' results that the fused op has to give as well.
  SmallVector<OpResult> extraResults;
  /// The producers that nothing needs afterwards.
  SmallVector<Operation *> absorbed;

  /// Whether the cluster wants the element of `operand` in its body.
  bool reads(OpOperand &operand) const;
};

/// Maps the consumer's loops to those of the producer of `operand`, given the
/// map `loops` to those of its owner.
AffineMap getLoopsOfProducer(OpOperand &operand, AffineMap loops);

/// Gathers the producers that may, and should, be merged into `consumer`.
Cluster gatherCluster(linalg::LinalgOp consumer,
                      const FuseElementwisePassOptions &options,
                      FusionListener &listener);

} // namespace mlir::linfuse

#endif // LINFUSE_CLUSTER_H
