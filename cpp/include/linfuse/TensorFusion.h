//===- TensorFusion.h - The two fusions on tensors --------------*- C++ -*-===//

#ifndef LINFUSE_TENSORFUSION_H
#define LINFUSE_TENSORFUSION_H

#include "linfuse/Refusal.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/PatternMatch.h"

namespace mlir::linfuse {

/// Is told of each producer and consumer that a fusion leaves apart.
/// `emitMissedFusion` is one.
using RefusalHandler = function_ref<void(Operation *producer,
                                         Operation *consumer, const Refusal &)>;

/// Merges the parallel Linalg ops on tensors under `root` into their consumers,
/// where that is legal and pays.
void fuseElementwise(RewriterBase &rewriter, Operation *root,
                     RefusalHandler refused = nullptr);

/// Puts the Linalg ops on tensors under `root` that have the same `kGroupAttr`
/// into one `scf.forall`, and returns those loops. With `tileSizes`, the ops
/// that have no group are grouped too, and tiled by these sizes. Emits an error
/// and fails if a schedule is malformed.
FailureOr<SmallVector<scf::ForallOp>>
tileAndFuse(RewriterBase &rewriter, Operation *root,
            ArrayRef<int64_t> tileSizes = {}, RefusalHandler refused = nullptr);

} // namespace mlir::linfuse

#endif // LINFUSE_TENSORFUSION_H
