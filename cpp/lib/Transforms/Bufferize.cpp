//===- Bufferize.cpp - From tensors to buffers, without spare copies ------===//

#include "linfuse/Match.h"
#include "linfuse/Passes.h"
#include "linfuse/Temporaries.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Bufferization/Transforms/OneShotAnalysis.h"
#include "mlir/Dialect/Bufferization/Transforms/OneShotModuleBufferize.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/MemRef/Transforms/Transforms.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/Transforms/Transforms.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::linfuse {
#define GEN_PASS_DEF_BUFFERIZEPASS
#include "linfuse/Passes.h.inc"
} // namespace mlir::linfuse

using namespace mlir;

static constexpr StringLiteral kManualAttr =
    bufferization::BufferizationDialect::kManualDeallocation;

/// Marks the op that stands for a read of an init during the analysis.
static constexpr StringLiteral kReadsInitAttr = "linfuse.reads_init";

template <typename OpType>
static SmallVector<OpType> collect(Operation *root) {
  SmallVector<OpType> ops;
  root->walk([&](OpType op) { ops.push_back(op); });
  return ops;
}

/// Canonicalization, less the patterns that would dissolve a kernel of one
/// tile, or rebuild an allocation without its attributes.
static FrozenRewritePatternSet getSimplifications(MLIRContext *context) {
  RewritePatternSet patterns(context);
  for (Dialect *dialect : context->getLoadedDialects())
    dialect->getCanonicalizationPatterns(patterns);
  for (RegisteredOperationName name : context->getRegisteredOperations())
    if (name.getStringRef() != scf::ForallOp::getOperationName() &&
        name.getStringRef() != memref::AllocOp::getOperationName())
      name.getCanonicalizationPatterns(patterns, context);
  tensor::populateFoldTensorEmptyPatterns(patterns);
  memref::populateResolveRankedShapedTypeResultDimsPatterns(patterns);
  return patterns;
}

/// An init that `op` only overwrites gives just a shape, so unless it names a
/// place to write to, an empty tensor frees the analysis of it. Upstream takes
/// any unread init for such a shape; the others get a read, to keep them.
static void settleUnreadInits(linalg::LinalgOp op) {
  for (OpOperand &init : op.getDpsInitsMutable()) {
    auto type = dyn_cast<RankedTensorType>(init.get().getType());
    if (!type || op.payloadUsesValueFromOperand(&init))
      continue;
    if (!linfuse::coversInit(op, init)) {
      auto builder = OpBuilder::atBlockBegin(op.getBlock());
      UnrealizedConversionCastOp::create(builder, op.getLoc(), TypeRange(),
                                         op.getMatchingBlockArgument(&init))
          ->setAttr(kReadsInitAttr, builder.getUnitAttr());
    } else if (init.get().getDefiningOp<linalg::LinalgOp>() &&
               isa<func::FuncOp>(op->getParentOp())) {
      OpBuilder builder(op);
      init.set(tensor::EmptyOp::create(
          builder, op.getLoc(),
          tensor::getMixedSizes(builder, op.getLoc(), init.get()),
          type.getElementType(), type.getEncoding()));
    }
  }
}

/// Gives each user of an empty tensor its own, right before it. The analysis
/// takes time in the square of a value's uses, and a buffer that two ops share
/// can become the destination of neither.
static void splitEmptyTensor(tensor::EmptyOp empty) {
  for (OpOperand &use : llvm::make_early_inc_range(empty->getUses())) {
    Operation *user = use.getOwner();
    Operation *place = user;
    if (isa<scf::InParallelOp>(user->getParentOp()))
      place = user->getParentOp();
    Operation *own = OpBuilder(place).clone(*empty);
    own->setLoc(user->getLoc());
    use.set(own->getResult(0));
  }
  empty->erase();
}

/// Reads each use of a tensor argument through its own read-only view, which
/// keeps the argument from being written and the analysis linear.
static void protectArguments(func::FuncOp function) {
  auto builder = OpBuilder::atBlockBegin(&function.front());
  for (BlockArgument argument : function.getArguments()) {
    auto type = dyn_cast<RankedTensorType>(argument.getType());
    if (!type)
      continue;
    auto uses = llvm::to_vector(llvm::make_pointer_range(argument.getUses()));
    Value buffer = bufferization::ToBufferOp::create(
        builder, argument.getLoc(),
        MemRefType::get(type.getShape(), type.getElementType()), argument,
        /*read_only=*/true);
    for (OpOperand *use : uses)
      use->set(bufferization::ToTensorOp::create(
          builder, argument.getLoc(), type, buffer, /*restrict=*/true,
          /*writable=*/false));
  }
}

/// Whether the program does more with its allocations than free them by name.
static bool managesMemory(ModuleOp module) {
  WalkResult walk = module.walk([](Operation *op) {
    auto dealloc = dyn_cast<memref::DeallocOp>(op);
    auto store = dyn_cast<memref::StoreOp>(op);
    bool manages =
        isa<memref::ReallocOp, memref::ExtractAlignedPointerAsIndexOp>(op) ||
        (dealloc && !dealloc.getMemref().getDefiningOp<memref::AllocOp>()) ||
        (store && isa<BaseMemRefType>(store.getValue().getType()));
    return manages ? WalkResult::interrupt() : WalkResult::advance();
  });
  return walk.wasInterrupted();
}

/// Makes temporaries of the program's own buffers, unless it manages them.
/// Those of its stack always are, so that they cannot overflow it.
static void adoptOwnBuffers(ModuleOp module) {
  IRRewriter rewriter(module.getContext());
  bool isManual = managesMemory(module);
  module.walk([&](Operation *op) {
    if (isManual &&
        isa<memref::AllocOp, memref::DeallocOp, memref::ReallocOp>(op))
      return op->setAttr(kManualAttr, rewriter.getUnitAttr());
    if (isa<bufferization::DeallocTensorOp, memref::DeallocOp>(op))
      return rewriter.eraseOp(op);
    if (auto alloca = dyn_cast<memref::AllocaOp>(op)) {
      rewriter.setInsertionPoint(op);
      rewriter.replaceOpWithNewOp<memref::AllocOp>(op, alloca.getType(),
                                                   alloca.getDynamicSizes(),
                                                   alloca.getSymbolOperands());
    }
  });
}

static LogicalResult runOneShot(ModuleOp module) {
  bufferization::OneShotBufferizationOptions options;
  options.allowReturnAllocsFromLoops = true;
  options.bufferizeFunctionBoundaries = true;
  options.setFunctionBoundaryTypeConversion(
      bufferization::LayoutMapOption::IdentityLayoutMap);
  bufferization::BufferizationState state;
  if (failed(bufferization::runOneShotModuleBufferize(module, options, state)))
    return failure();
  module.walk([](UnrealizedConversionCastOp read) {
    if (read->hasAttr(kReadsInitAttr))
      read->erase();
  });
  return success();
}

/// Returns a fresh copy of each buffer. Forwarding removes the needless ones.
static void copyResults(func::ReturnOp terminator) {
  OpBuilder builder(terminator);
  for (OpOperand &result : terminator->getOpOperands()) {
    auto type = dyn_cast<MemRefType>(result.get().getType());
    if (!type)
      continue;
    Location loc = result.get().getLoc();
    Value fresh = memref::AllocOp::create(
        builder, loc, memref::getMixedSizes(builder, loc, result.get()),
        type.getElementType(), type.getMemorySpace());
    memref::CopyOp::create(builder, loc, result.get(), fresh);
    result.set(fresh);
  }
  // A buffer that the program returns itself may have had a layout.
  auto function = terminator.getParentOp();
  function.setType(builder.getFunctionType(function.getArgumentTypes(),
                                           terminator.getOperandTypes()));
}

/// Makes generics of the copies, fills and maps that bufferization leaves.
static void generalize(ModuleOp module) {
  IRRewriter rewriter(module.getContext());
  module.walk([&](Operation *op) {
    rewriter.setInsertionPoint(op);
    if (auto named = dyn_cast<linalg::LinalgOp>(op)) {
      if (!isa<linalg::GenericOp>(op))
        (void)linalg::generalizeNamedOp(rewriter, named);
    } else if (isa<memref::CopyOp>(op) &&
               llvm::all_of(op->getOperandTypes(), llvm::IsaPred<MemRefType>)) {
      linalg::makeMemRefCopyOp(rewriter, op->getLoc(), op->getOperand(0),
                               op->getOperand(1));
      rewriter.eraseOp(op);
    }
  });
}

namespace {
struct BufferizePass : linfuse::impl::BufferizePassBase<BufferizePass> {
  LogicalResult initialize(MLIRContext *context) override {
    simplifications = getSimplifications(context);
    return success();
  }

  void getDependentDialects(DialectRegistry &registry) const override {
    Base::getDependentDialects(registry);
    getOwnershipTracking().getDependentDialects(registry);
  }

  void runOnOperation() override {
    ModuleOp module = getOperation();
    auto entries = llvm::filter_to_vector(
        module.getOps<func::FuncOp>(), [](func::FuncOp function) {
          return function.isPublic() && !function.isExternal();
        });

    adoptOwnBuffers(module);
    simplify();
    llvm::for_each(collect<linalg::LinalgOp>(module), settleUnreadInits);
    llvm::for_each(collect<tensor::EmptyOp>(module), splitEmptyTensor);
    llvm::for_each(entries, protectArguments);
    if (failed(runOneShot(module)))
      return signalPassFailure();
    for (func::FuncOp function : entries)
      llvm::for_each(collect<func::ReturnOp>(function), copyResults);

    // A tile that is already in its place is copied between two equal views,
    // and folding sees that only once they are one value.
    IRRewriter rewriter(&getContext());
    DominanceInfo dominance;
    eliminateCommonSubExpressions(rewriter, dominance, module);
    simplify();
    linfuse::forwardDestinations(module);
    linfuse::allocateLargestTiles(module);

    if (!linfuse::freeTemporaries(module)) {
      OpPassManager tracking = getOwnershipTracking();
      if (failed(runPipeline(tracking, module)))
        return signalPassFailure();
    }
    generalize(module);
    simplify();
  }

private:
  /// Upstream's deallocation, which passes a flag along with each buffer.
  static OpPassManager getOwnershipTracking() {
    OpPassManager passes(ModuleOp::getOperationName());
    (void)parsePassPipeline("ownership-based-buffer-deallocation{"
                            "private-function-dynamic-ownership},"
                            "buffer-deallocation-simplification,"
                            "bufferization-lower-deallocations,"
                            "convert-bufferization-to-memref",
                            passes);
    return passes;
  }

  void simplify() {
    (void)applyPatternsGreedily(getOperation(), simplifications,
                                GreedyRewriteConfig().setUseTopDownTraversal());
  }

  FrozenRewritePatternSet simplifications;
};
} // namespace
