//===- WrapFlags.cpp - What Python cannot set on the LLVM dialect's ops ---===//

#include "linfuse/Queries.h"

#include "mlir/CAPI/IR.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;

void mlir::linfuse::queries::allowUnsignedWrap(MlirOperation root) {
  auto allow = [](auto op) {
    op.setOverflowFlags(op.getOverflowFlags() &
                        ~LLVM::IntegerOverflowFlags::nuw);
  };
  unwrap(root)->walk([&](Operation *op) {
    if (auto address = dyn_cast<LLVM::GEPOp>(op))
      address.setNoWrapFlags(address.getNoWrapFlags() &
                             ~LLVM::GEPNoWrapFlags::nuw);
    else if (auto product = dyn_cast<LLVM::MulOp>(op))
      allow(product);
    else if (auto sum = dyn_cast<LLVM::AddOp>(op))
      allow(sum);
  });
}
