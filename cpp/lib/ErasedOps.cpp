//===- ErasedOps.cpp - Ops that Python may still point to -----------------===//

#include "linfuse/ErasedOps.h"

#include "mlir/CAPI/IR.h"

namespace mlir::linfuse {

ErasedOps::ErasedOps() : block(wrap(new Block)) {}

ErasedOps::~ErasedOps() { delete unwrap(block); }

void ErasedOps::add(MlirOperation operation) {
  Operation *op = unwrap(operation);
  Block *held = unwrap(block);
  op->moveBefore(held, held->end());
  op->walk([&](Operation *nested) {
    for (OpOperand &use : nested->getOpOperands())
      use.set(held->addArgument(use.get().getType(), op->getLoc()));
  });
}

bool ErasedOps::holds(MlirOperation operation) const {
  Operation *op = unwrap(operation);
  while (op->getParentOp())
    op = op->getParentOp();
  return op->getBlock() == unwrap(block);
}

} // namespace mlir::linfuse
