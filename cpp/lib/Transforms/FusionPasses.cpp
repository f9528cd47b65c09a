//===- FusionPasses.cpp - The three fusions as passes ---------------------===//

#include "linfuse/Fusion.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::linfuse {
#define GEN_PASS_DEF_FUSEBUFFERSPASS
#define GEN_PASS_DEF_FUSEELEMENTWISEPASS
#define GEN_PASS_DEF_TILEANDFUSEPASS
#include "linfuse/Passes.h.inc"

namespace {
struct Tally : FusionListener {
  using FusionListener::FusionListener;
  void notifyFused(Operation *) override { ++fused; }
  void notifyTiled(Operation *) override { ++tiled; }
  unsigned fused = 0, tiled = 0;
};

struct FuseElementwisePass
    : impl::FuseElementwisePassBase<FuseElementwisePass> {
  using Base::Base;
  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    Tally tally(remarks);
    fuseElementwise(rewriter, getOperation(),
                    {remarks, divisionCost, functionCost, reloadCost,
                     maxRepeatedCost, maxBodyCost, maxOps, maxExtraResults},
                    tally);
    numFused += tally.fused;
  }
};

struct TileAndFusePass : impl::TileAndFusePassBase<TileAndFusePass> {
  using Base::Base;
  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    Tally tally(remarks);
    if (failed(tileAndFuse(rewriter, getOperation(), tileSizes, tally)))
      signalPassFailure();
    numFused += tally.fused;
    numTiled += tally.tiled;
  }
};

struct FuseBuffersPass : impl::FuseBuffersPassBase<FuseBuffersPass> {
  using Base::Base;
  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    Tally tally(remarks);
    if (failed(fuseBuffers(rewriter, getOperation(), tileSizes, tally)))
      signalPassFailure();
    numFused += tally.fused;
    numTiled += tally.tiled;
  }
};
} // namespace
} // namespace mlir::linfuse
