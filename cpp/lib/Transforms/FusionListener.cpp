//===- FusionListener.cpp - What a fusion did, and did not ----------------===//

#include "linfuse/FusionListener.h"

#include "linfuse/TilePlan.h"

#include "mlir/Transforms/RegionUtils.h"

namespace mlir::linfuse {
using linalg::LinalgOp;

void FusionListener::notifyNotFused(Operation *producer, Operation *consumer,
                                    const Refusal &refusal) {
  if (!remarks)
    return;
  InFlightDiagnostic remark = emitRemark(producer->getLoc())
                              << "not fused: " << refusal.reason;
  remark.attachNote(consumer->getLoc()) << "the consumer";
  if (!llvm::is_contained<Operation *>({nullptr, producer, consumer},
                                       refusal.culprit))
    remark.attachNote(refusal.culprit->getLoc()) << "the op in the way";
}

void FusionListener::notifyNotTiled(Operation *op, const Refusal &refusal) {
  if (remarks)
    emitRemark(op->getLoc()) << "not tiled: " << refusal.reason;
}

/// Goes back from a tensor that `consumer` uses to the ops that it is made of.
static void refuseSourcesOf(Value tensor, LinalgOp consumer, bool throughShifts,
                            FusionListener &listener) {
  SmallVector<std::pair<Value, Operation *>> pending = {{tensor, nullptr}};
  DenseSet<Operation *> seen;
  while (!pending.empty()) {
    auto [value, between] = pending.pop_back_val();
    Operation *op = value.getDefiningOp();
    if (!op || !isa<TensorType>(value.getType()) || !seen.insert(op).second)
      continue;
    auto refuse = [&](const Twine &reason) {
      listener.notifyNotFused(op, consumer, {reason.str()});
    };
    if (!isa<LinalgOp>(op)) {
      if (!between && !(throughShifts && asShift(op)))
        between = op;
      for (Value operand : op->getOperands())
        pending.emplace_back(operand, between);
    } else if (between) {
      refuse("the result goes through a " + between->getName().getStringRef() +
             " first");
    } else if (op->getBlock() != consumer->getBlock()) {
      refuse("the consumer is under control flow of its own");
    } else if (!llvm::is_contained(consumer->getOperands(), tensor)) {
      refuse("the consumer reads it at positions that its body computes");
    }
  }
}

void refuseDistantProducers(Operation *root, bool throughShifts,
                            FusionListener &listener) {
  if (!listener.remarks)
    return;
  root->walk([&](LinalgOp consumer) {
    SetVector<Value> used(llvm::from_range, consumer->getOperands());
    getUsedValuesDefinedAbove(consumer->getRegions(), used);
    for (Value value : used)
      refuseSourcesOf(value, consumer, throughShifts, listener);
  });
}

} // namespace mlir::linfuse
