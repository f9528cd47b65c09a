//===- FusionPasses.cpp - The three fusions as passes ---------------------===//

#include "linfuse/Fusion.h"
#include "linfuse/Passes.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::linfuse {
#define GEN_PASS_DEF_FUSEBUFFERSPASS
#define GEN_PASS_DEF_FUSEELEMENTWISEPASS
#define GEN_PASS_DEF_TILEANDFUSEPASS
#include "linfuse/Passes.h.inc"

static RefusalHandler getHandler(bool remarks) {
  return remarks ? emitMissedFusion : ignoreMissedFusion;
}

namespace {
struct FuseElementwisePass
    : impl::FuseElementwisePassBase<FuseElementwisePass> {
  using Base::Base;
  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    fuseElementwise(rewriter, getOperation(), getHandler(remarks));
  }
};

struct TileAndFusePass : impl::TileAndFusePassBase<TileAndFusePass> {
  using Base::Base;
  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    if (failed(tileAndFuse(rewriter, getOperation(), tileSizes,
                           getHandler(remarks))))
      signalPassFailure();
  }
};

struct FuseBuffersPass : impl::FuseBuffersPassBase<FuseBuffersPass> {
  using Base::Base;
  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    if (failed(fuseBuffers(rewriter, getOperation(), tileSizes,
                           getHandler(remarks))))
      signalPassFailure();
  }
};
} // namespace
} // namespace mlir::linfuse
