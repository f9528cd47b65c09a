//===- Simplify.cpp - The canonicalization that bufferization needs -------===//
//
// All of `canonicalize` would be too much. It dissolves a kernel of one tile,
// and some of its rewrites of arithmetic, `scf.while` and `scf.forall` are
// wrong. So only the ops that decide where a value lives are simplified.
//
//===----------------------------------------------------------------------===//

#include "linfuse/Bufferize.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/MemRef/Transforms/Transforms.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Tensor/Transforms/Transforms.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Dialect/Vector/Transforms/LoweringPatterns.h"
#include "mlir/Rewrite/PatternApplicator.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

using namespace mlir;

static bool isAboutShapes(StringRef dialect) {
  return llvm::is_contained<StringRef>(
      {"affine", "bufferization", "linalg", "memref", "tensor"}, dialect);
}

static bool isIndexOrFlag(Type type) {
  return type.isIndex() || type.isInteger(1) || isa<BaseMemRefType>(type);
}

static bool mayFold(Operation *op) {
  if (isa_and_present<arith::ArithDialect>(op->getDialect()))
    return !isa<CastOpInterface>(op) &&
           llvm::all_of(op->getOperandTypes(), isIndexOrFlag);
  // A write under a `vector.mask` cannot get a copy of its tensor.
  if (isa<vector::MaskOp>(op))
    return llvm::any_of(op->getResultTypes(), llvm::IsaPred<TensorType>);
  // The folder of `affine.load` reads a constant even out of its bounds.
  return isa<scf::ForOp, scf::IfOp, cf::AssertOp>(op) ||
         (isAboutShapes(op->getName().getDialectNamespace()) &&
          !isa<affine::AffineLoadOp>(op));
}

static bool mayRewrite(Operation *op) {
  // The patterns of a slice may drop other dimensions than the op did
  // (llvm/llvm-project#217361).
  if (isa<tensor::InsertSliceOp, tensor::ParallelInsertSliceOp,
          tensor::ExtractSliceOp>(op)) {
    Value slice =
        isa<tensor::ExtractSliceOp>(op) ? op->getResult(0) : op->getOperand(0);
    return cast<ShapedType>(slice.getType()).getShape().size() ==
           cast<OffsetSizeAndStrideOpInterface>(op).getStaticSizes().size();
  }
  // A branch would get an empty tensor of its own, where it shares one.
  if (isa<tensor::CastOp, tensor::CollapseShapeOp, tensor::ExpandShapeOp>(op) &&
      isa<scf::IfOp>(op->getParentOp()))
    if (auto empty = op->getOperand(0).getDefiningOp<tensor::EmptyOp>())
      return empty->getBlock() == op->getBlock();
  // Those of an allocation or a pad rebuild it without its attributes.
  return !isa<memref::AllocOp, tensor::PadOp>(op);
}

namespace {
/// Stands between the greedy driver, which would fold any op, and the rewrites.
struct SimplifyIfAllowed : RewritePattern {
  SimplifyIfAllowed(MLIRContext *context, PatternApplicator &applicator)
      : RewritePattern(MatchAnyOpTypeTag(), /*benefit=*/1, context),
        applicator(applicator) {}

  LogicalResult matchAndRewrite(Operation *op,
                                PatternRewriter &rewriter) const override {
    if (!mayFold(op))
      return failure();
    SmallVector<Value> folded;
    if (failed(rewriter.tryFold(op, folded)))
      return mayRewrite(op) ? applicator.matchAndRewrite(op, rewriter)
                            : failure();
    if (folded.empty())
      rewriter.modifyOpInPlace(op, [] {});
    else
      rewriter.replaceOp(op, folded);
    return success();
  }

  PatternApplicator &applicator;
};
} // namespace

linfuse::Simplifier::Simplifier(MLIRContext *context) {
  RewritePatternSet all(context);
  auto isWanted = [](StringRef dialect) {
    return isAboutShapes(dialect) || dialect == "arith" || dialect == "scf";
  };
  for (Dialect *dialect : context->getLoadedDialects())
    if (isWanted(dialect->getNamespace()))
      dialect->getCanonicalizationPatterns(all);
  // These two bring wrong patterns for other ops than themselves.
  for (RegisteredOperationName op : context->getRegisteredOperations())
    if (isWanted(op.getDialectNamespace()) &&
        op.getStringRef() != scf::ForallOp::getOperationName() &&
        op.getStringRef() != bufferization::ToBufferOp::getOperationName())
      op.getCanonicalizationPatterns(all, context);
  cf::AssertOp::getCanonicalizationPatterns(all, context);
  vector::populateVectorMaskLoweringPatternsForSideEffectingOps(all);
  tensor::populateFoldTensorEmptyPatterns(all);
  memref::populateResolveRankedShapedTypeResultDimsPatterns(all);
  // This one assumes that a loop keeps the shape of what it carries.
  llvm::erase_if(all.getNativePatterns(), [](const auto &pattern) {
    return pattern->getDebugName().contains("ForOpTensorCastFolder");
  });
  patterns = std::move(all);
}

void linfuse::Simplifier::operator()(Operation *root) const {
  PatternApplicator applicator(patterns);
  applicator.applyDefaultCostModel();
  RewritePatternSet gate(root->getContext());
  gate.add<SimplifyIfAllowed>(root->getContext(), applicator);
  (void)applyPatternsGreedily(
      root, std::move(gate),
      GreedyRewriteConfig()
          .setUseTopDownTraversal()
          .enableFolding(false)
          .setRegionSimplificationLevel(GreedySimplifyRegionLevel::Normal));
}
