//===- Bufferize.cpp - From tensors to buffers, without spare copies ------===//

#include "linfuse/Bufferize.h"
#include "linfuse/Passes.h"

#include "mlir/Analysis/CallGraph.h"
#include "mlir/Conversion/BufferizationToMemRef/BufferizationToMemRef.h"
#include "mlir/Conversion/ControlFlowToSCF/ControlFlowToSCF.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Bufferization/Transforms/Passes.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/CSE.h"
#include "llvm/ADT/PostOrderIterator.h"

namespace mlir::linfuse {
#define GEN_PASS_DEF_BUFFERIZEPASS
#include "linfuse/Passes.h.inc"
} // namespace mlir::linfuse

using namespace mlir;
using namespace mlir::linfuse;

static bool contains(Operation *root, function_ref<bool(Operation *)> test) {
  auto visit = [&](Operation *op) {
    return test(op) ? WalkResult::interrupt() : WalkResult::advance();
  };
  return root->walk(visit).wasInterrupted();
}

template <typename OpType>
static bool contains(Operation *root) {
  return contains(root, [](Operation *op) { return isa<OpType>(op); });
}

static bool branchesWithTensors(func::FuncOp function) {
  return contains<BranchOpInterface>(function) &&
         contains(function, [](Operation *op) {
           return llvm::any_of(op->getOperandTypes(),
                               llvm::IsaPred<TensorType>);
         });
}

/// Returns the functions with bodies in all modules, callees first.
static SmallVector<func::FuncOp> getDefinitions(ModuleOp root) {
  SmallVector<func::FuncOp> functions;
  const CallGraph graph(root);
  for (const CallGraphNode *node : llvm::post_order(&graph))
    if (!node->isExternal())
      if (auto function =
              dyn_cast<func::FuncOp>(node->getCallableRegion()->getParentOp());
          function && isa<ModuleOp>(function->getParentOp()))
        functions.push_back(function);
  return functions;
}

/// Makes generics of the copies, fills and maps that bufferization leaves.
static void generalize(RewriterBase &rewriter, Operation *root) {
  root->walk([&](Operation *op) {
    auto named = dyn_cast<linalg::LinalgOp>(op);
    bool isCopy =
        isa<memref::CopyOp>(op) &&
        llvm::all_of(op->getOperandTypes(), llvm::IsaPred<MemRefType>);
    if (isa<linalg::GenericOp>(op) || !(named || isCopy))
      return;
    NamedAttrList attributes(op->getDiscardableAttrDictionary());
    attributes.erase(linalg::LinalgDialect::kMemoizedIndexingMapsAttrName);
    rewriter.setInsertionPoint(op);
    FailureOr<linalg::GenericOp> generic =
        named ? linalg::generalizeNamedOp(rewriter, named)
              : linalg::makeMemRefCopyOp(rewriter, op->getLoc(),
                                         op->getOperand(0), op->getOperand(1));
    if (isCopy)
      rewriter.eraseOp(op);
    if (succeeded(generic))
      (*generic)->setDiscardableAttrs(attributes);
  });
}

namespace {
struct BufferizePass : linfuse::impl::BufferizePassBase<BufferizePass> {
  BufferizePass() {
    lifting.addPass(createLiftControlFlowToSCFPass());
    deallocLowering.addPass(bufferization::createLowerDeallocationsPass());
    cloneLowering.addPass(createConvertBufferizationToMemRefPass());
  }

  LogicalResult initialize(MLIRContext *context) override {
    simplify = Simplifier(context);
    return success();
  }

  void getDependentDialects(DialectRegistry &registry) const override {
    Base::getDependentDialects(registry);
    for (const auto *passes : {&lifting, &deallocLowering, &cloneLowering})
      passes->getDependentDialects(registry);
  }

  void runOnOperation() override {
    ModuleOp root = getOperation();
    IRRewriter rewriter(&getContext());
    FunctionBoundaries boundaries;
    SmallVector<func::FuncOp> functions = getDefinitions(root);
    if (failed(boundaries.initialize(root)) ||
        failed(bufferize(rewriter, functions)))
      return signalPassFailure();

    // A tile that is already in its place is copied between two equal views,
    // and folding sees that only once they are one value.
    auto mergeAndSimplify = [&](Operation *op) {
      DominanceInfo dominance;
      eliminateCommonSubExpressions(rewriter, dominance, op);
      simplify(op);
    };
    for (func::FuncOp function : functions) {
      if (boundaries.mayReturnArgument(function))
        mergeAndSimplify(function);
      boundaries.placeResults(rewriter, function);
    }
    mergeAndSimplify(root);

    for (func::FuncOp function : functions) {
      CallContracts calls = boundaries.adoptBuffers(rewriter, function);
      numForwarded += forwardDestinations(rewriter, function, calls);
      allocateLargestTiles(rewriter, function);
      FailureOr<unsigned> freed =
          freeTemporaries(rewriter, function, calls, boundaries.symbols);
      if (failed(freed))
        return signalPassFailure();
      numFreed += *freed;
    }
    if (contains<bufferization::DeallocOp>(root)) {
      for (func::FuncOp function : functions)
        splitDeallocations(rewriter, function);
      if (failed(runPipeline(deallocLowering, root)))
        return signalPassFailure();
    }
    if (contains<bufferization::CloneOp>(root) &&
        failed(runPipeline(cloneLowering, root)))
      return signalPassFailure();
    generalize(rewriter, root);
    simplify(root);
  }

private:
  LogicalResult bufferize(RewriterBase &rewriter,
                          ArrayRef<func::FuncOp> functions) {
    for (func::FuncOp function : functions) {
      // Ownership cannot be tracked around a loop of branches.
      if (branchesWithTensors(function) &&
          failed(runPipeline(lifting, function)))
        return failure();
      markOwnBuffers(rewriter, function);
    }
    simplify(getOperation());
    for (ModuleOp module : collect<ModuleOp>(getOperation())) {
      bufferization::BufferizationStatistics statistics;
      if (failed(runOneShot(rewriter, module, statistics)))
        return failure();
      numInPlace += statistics.numTensorInPlace;
      numOutOfPlace += statistics.numTensorOutOfPlace;
    }
    return success();
  }

  Simplifier simplify;
  OpPassManager lifting{func::FuncOp::getOperationName()};
  OpPassManager deallocLowering{ModuleOp::getOperationName()};
  OpPassManager cloneLowering{ModuleOp::getOperationName()};
};
} // namespace
