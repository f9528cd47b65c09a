//===- TransformOps.cpp - The three fusions as Transform ops --------------===//

#include "linfuse/Fusion.h"
#include "linfuse/Registration.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Transform/IR/TransformDialect.h"
#include "mlir/Dialect/Transform/Interfaces/TransformInterfaces.h"

#define GET_OP_CLASSES
#include "linfuse/TransformOps.h.inc"
#define GET_OP_CLASSES
#include "linfuse/TransformOps.cpp.inc"

namespace mlir::linfuse {
using transform::TransformResults;
using transform::TransformRewriter;
using transform::TransformState;

/// Applies `fuse` under each target of `op`.
template <typename Op, typename Fuse>
static DiagnosedSilenceableFailure applyFusion(Op op, TransformResults &results,
                                               TransformState &state,
                                               Fuse fuse) {
  auto targets = llvm::to_vector(state.getPayloadOps(op.getTarget()));
  // The handles to what is inside are consumed, so no listener has to follow.
  IRRewriter rewriter(op.getContext());
  RefusalHandler refused =
      op.getRemarks() ? emitMissedFusion : ignoreMissedFusion;
  for (Operation *target : targets)
    if (target->getNumRegions() == 0 || isa<linalg::LinalgOp>(target))
      return op.emitSilenceableError()
             << "the target has to hold the ops to fuse, as a function does";
  for (Operation *target : targets)
    if (failed(fuse(rewriter, target, refused)))
      return DiagnosedSilenceableFailure::definiteFailure();
  results.set(op->getOpResult(0), targets);
  return DiagnosedSilenceableFailure::success();
}

DiagnosedSilenceableFailure FuseElementwiseOp::apply(TransformRewriter &,
                                                     TransformResults &results,
                                                     TransformState &state) {
  return applyFusion(*this, results, state, [](auto &...arguments) {
    fuseElementwise(arguments...);
    return success();
  });
}

DiagnosedSilenceableFailure TileAndFuseOp::apply(TransformRewriter &,
                                                 TransformResults &results,
                                                 TransformState &state) {
  return applyFusion(
      *this, results, state, [&](auto &rewriter, auto *root, auto refused) {
        return tileAndFuse(rewriter, root, getTileSizes(), refused);
      });
}

DiagnosedSilenceableFailure FuseBuffersOp::apply(TransformRewriter &,
                                                 TransformResults &results,
                                                 TransformState &state) {
  return applyFusion(
      *this, results, state, [&](auto &rewriter, auto *root, auto refused) {
        return fuseBuffers(rewriter, root, getTileSizes(), refused);
      });
}

namespace {
struct Extension : transform::TransformDialectExtension<Extension> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(Extension)
  using Base::Base;

  void init() {
    declareGeneratedDialect<affine::AffineDialect>();
    declareGeneratedDialect<linalg::LinalgDialect>();
    declareGeneratedDialect<memref::MemRefDialect>();
    declareGeneratedDialect<scf::SCFDialect>();
    registerTransformOps<FuseBuffersOp, FuseElementwiseOp, TileAndFuseOp>();
  }
};
} // namespace

void registerTransformOps(DialectRegistry &registry) {
  registry.addExtensions<Extension>();
}

} // namespace mlir::linfuse
