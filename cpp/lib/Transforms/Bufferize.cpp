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

/// On a module: the function that is called from outside MLIR, where a memref
/// is a value like a tensor.
static constexpr StringLiteral kEntryAttr = "linfuse.entry";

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

/// Returns the argument that `function` always returns as a result, if any.
static BlockArgument getReturnedArgument(func::FuncOp function,
                                         unsigned number) {
  auto terminator = dyn_cast<func::ReturnOp>(function.front().back());
  if (!terminator || !function.getBody().hasOneBlock())
    return nullptr;
  return dyn_cast<BlockArgument>(terminator.getOperand(number));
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
/// Who owns the buffers that cross calls. A function borrows each argument that
/// was a tensor. It returns each such result in a new allocation, unless it is
/// private and updates an argument in place.
class Boundaries {
public:
  /// Has to see the functions while they are on tensors.
  explicit Boundaries(ModuleOp root) {
    root.walk([&](func::FuncOp function) {
      if (!isa<ModuleOp>(function->getParentOp()))
        return;
      Signature &signature = signatures[function];
      signature.type = function.getFunctionType();
      bool isEntry = function->getParentOp()->getAttr(kEntryAttr) ==
                     function.getSymNameAttr();
      for (Type type : function.getResultTypes())
        signature.isNew.push_back(isa<TensorType>(type) ||
                                  (isEntry && isa<MemRefType>(type)));
    });
  }

  /// Whether a result of `function` is to be in a new allocation.
  bool returnsNew(func::FuncOp function) {
    return llvm::is_contained(signatures[function].isNew, true);
  }

  /// Makes that so, by copies. Forwarding removes the needless ones.
  void copyResults(RewriterBase &rewriter, func::FuncOp function) {
    for (func::CallOp call : collect<func::CallOp>(function))
      if (auto known = signatures.find(getCallee(call));
          known != signatures.end())
        for (auto [result, argument] : known->second.inPlace)
          rewriter.replaceAllUsesWith(call.getResult(result),
                                      call.getOperand(argument));

    Signature &signature = signatures[function];
    SmallVector<Type> types(function.getResultTypes());
    for (auto [number, isNew] : llvm::enumerate(signature.isNew)) {
      if (!isNew)
        continue;
      BlockArgument argument = getReturnedArgument(function, number);
      if (argument && !function.isPublic() &&
          isa<RankedTensorType>(
              signature.type.getInput(argument.getArgNumber()))) {
        isNew = false;
        signature.inPlace.emplace_back(number, argument.getArgNumber());
        continue;
      }
      for (Block &block : function.getBody()) {
        auto terminator = dyn_cast<func::ReturnOp>(block.back());
        if (!terminator)
          continue;
        OpOperand &result = terminator->getOpOperand(number);
        rewriter.setInsertionPoint(terminator);
        Value copy = createCopy(rewriter, result.get());
        rewriter.modifyOpInPlace(terminator, [&] { result.set(copy); });
        // A memref that the entry returns may have had a layout.
        types[number] = copy.getType();
      }
    }
    rewriter.modifyOpInPlace(function, [&] {
      function.setType(
          rewriter.getFunctionType(function.getArgumentTypes(), types));
    });
  }

  /// Returns what the calls in `function` promise, and makes temporaries of the
  /// program's buffers that this allows. Callees have to come first.
  CallContracts adoptBuffers(RewriterBase &rewriter, func::FuncOp function) {
    CallContracts calls;
    SmallVector<Value> allocated;
    for (func::CallOp call : collect<func::CallOp>(function)) {
      auto known = signatures.find(getCallee(call));
      if (known == signatures.end())
        continue;
      const Signature &signature = known->second;
      for (OpOperand &use : call->getOpOperands())
        if (isa<TensorType>(signature.type.getInput(use.getOperandNumber())))
          calls.borrowed.insert(&use);
      for (OpResult result : call->getResults())
        if (signature.isNew[result.getResultNumber()])
          calls.owned.insert(result);
      for (unsigned number : signature.allocated)
        allocated.push_back(call.getResult(number));
    }
    signatures[function].allocated =
        adoptOwnBuffers(rewriter, function, allocated, calls);
    return calls;
  }

  SymbolTableCollection symbols;

private:
  struct Signature {
    FunctionType type;
    SmallVector<bool> isNew;
    /// The numbers of a result and of the argument that it is.
    SmallVector<std::pair<unsigned, unsigned>> inPlace;
    /// The results that the program itself allocates anew.
    SmallVector<unsigned> allocated;
  };

  Operation *getCallee(func::CallOp call) {
    return call.resolveCallableInTable(&symbols);
  }

  DenseMap<Operation *, Signature> signatures;
};

struct BufferizePass : linfuse::impl::BufferizePassBase<BufferizePass> {
  BufferizePass() {
    lifting.addPass(createLiftControlFlowToSCFPass());
    deallocLowering.addPass(
        bufferization::createBufferDeallocationSimplificationPass());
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
    Boundaries boundaries(root);
    SmallVector<func::FuncOp> functions = getDefinitions(root);
    if (failed(bufferize(rewriter, functions)))
      return signalPassFailure();

    for (func::FuncOp function : functions) {
      // An argument that is updated in place comes back through no loop or
      // cast.
      if (!function.isPublic() && boundaries.returnsNew(function))
        simplify(function);
      boundaries.copyResults(rewriter, function);
    }
    // A tile that is already in its place is copied between two equal views,
    // and folding sees that only once they are one value.
    DominanceInfo dominance;
    eliminateCommonSubExpressions(rewriter, dominance, root);
    simplify(root);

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
    if ((contains<bufferization::DeallocOp>(root) &&
         failed(runPipeline(deallocLowering, root))) ||
        (contains<bufferization::CloneOp>(root) &&
         failed(runPipeline(cloneLowering, root))))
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
