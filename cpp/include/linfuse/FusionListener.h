//===- FusionListener.h - What a fusion did, and did not --------*- C++ -*-===//

#ifndef LINFUSE_FUSIONLISTENER_H
#define LINFUSE_FUSIONLISTENER_H

#include "linfuse/Refusal.h"

namespace mlir::linfuse {

/// Is told what a rewriter's listener cannot see: where an op's work goes when
/// no op takes over its results, and why ops stay apart.
class FusionListener {
public:
  explicit FusionListener(bool remarks = false) : remarks(remarks) {}
  virtual ~FusionListener() = default;

  /// `op` is about to be erased, and `successor` does its work.
  virtual void notifySuccessor(Operation *op, Operation *successor) {}
  /// A producer has been fused. `op` is its tile, or has its body.
  virtual void notifyFused(Operation *op) {}
  /// A consumer has been put under the `scf.forall` `loop`.
  virtual void notifyTiled(Operation *loop) {}

  /// With `remarks`, emits one at `producer`, with notes at the other ops.
  virtual void notifyNotFused(Operation *producer, Operation *consumer,
                              const Refusal &refusal);
  /// With `remarks`, emits one at an op that stays whole despite its sizes.
  virtual void notifyNotTiled(Operation *op, const Refusal &refusal);

  /// Without this, a fusion spends no time on reasons that it does not need.
  const bool remarks;
};

/// Tells `listener` of each producer on tensors that is no operand of a
/// consumer in its own block, and so out of reach of a fusion. An operand may
/// come through a shift if `throughShifts`.
void refuseDistantProducers(Operation *root, bool throughShifts,
                            FusionListener &listener);

} // namespace mlir::linfuse

#endif // LINFUSE_FUSIONLISTENER_H
