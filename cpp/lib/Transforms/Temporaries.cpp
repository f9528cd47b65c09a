//===- Temporaries.cpp - Who frees each buffer, and when ------------------===//

#include "linfuse/Bufferize.h"
#include "linfuse/Traits.h"

#include "mlir/Dialect/Bufferization/Transforms/Passes.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace mlir::linfuse;

static constexpr StringLiteral kManualAttr =
    bufferization::BufferizationDialect::kManualDeallocation;

static void markManual(RewriterBase &rewriter, Operation *op) {
  rewriter.modifyOpInPlace(
      op, [&] { op->setAttr(kManualAttr, rewriter.getUnitAttr()); });
}

Value linfuse::createCopy(OpBuilder &builder, Value buffer) {
  Location loc = buffer.getLoc();
  auto type = dyn_cast<MemRefType>(buffer.getType());
  if (!type)
    return bufferization::CloneOp::create(builder, loc, buffer);
  Value copy = memref::AllocOp::create(
      builder, loc, memref::getMixedSizes(builder, loc, buffer),
      type.getElementType(), type.getMemorySpace());
  memref::CopyOp::create(builder, loc, buffer, copy);
  return copy;
}

//===----------------------------------------------------------------------===//
// The program's own buffers
//===----------------------------------------------------------------------===//

void linfuse::markOwnBuffers(RewriterBase &rewriter, Operation *root) {
  root->walk([&](Operation *op) {
    if (isa<bufferization::DeallocTensorOp>(op))
      rewriter.eraseOp(op);
    else if (isa<memref::AllocOp, memref::DeallocOp, memref::ReallocOp,
                 bufferization::CloneOp>(op))
      markManual(rewriter, op);
  });
}

/// Moves `alloca` to a block that ends when its scope does, if there is one. A
/// buffer that is out of sight is freed at the end of its block.
static LogicalResult moveToScope(RewriterBase &rewriter,
                                 memref::AllocaOp alloca) {
  Operation *place = alloca;
  while (alloca->getNumOperands() == 0 &&
         isa<scf::IfOp, scf::IndexSwitchOp, scf::ExecuteRegionOp>(
             place->getParentOp()) &&
         place->getParentRegion()->hasOneBlock())
    place = place->getParentOp();
  if (!hasTrait<OpTrait::AutomaticAllocationScope>(place->getParentOp()) ||
      !place->getParentRegion()->hasOneBlock())
    return failure();
  if (place != alloca)
    rewriter.moveOpBefore(alloca, place);
  return success();
}

static Value skipCasts(Value buffer) {
  while (auto cast = buffer.getDefiningOp<memref::CastOp>())
    buffer = cast.getSource();
  return buffer;
}

SmallVector<unsigned> linfuse::adoptOwnBuffers(RewriterBase &rewriter,
                                               func::FuncOp function,
                                               ArrayRef<Value> allocated,
                                               CallContracts &calls) {
  SmallVector<Value> buffers(allocated);
  bool isStructured = true;
  function.walk([&](Operation *op) {
    isStructured &= op->getNumSuccessors() == 0;
    if (isa<memref::AllocaOp>(op) ||
        (isa<memref::AllocOp>(op) && op->hasAttr(kManualAttr)))
      buffers.push_back(op->getResult(0));
  });
  if (buffers.empty())
    return {};

  BufferUseAnalysis analysis(function, calls);
  SmallVector<unsigned> results;
  SmallVector<memref::AllocaOp> allocas;
  for (Value buffer : buffers) {
    Operation *op = buffer.getDefiningOp();
    BufferUses uses = analysis.getUses(buffer);
    bool isLocal = findLastUser(buffer, uses);
    auto freesIt = [&](Operation *op) { return op->getOperand(0) == buffer; };
    if (auto alloca = dyn_cast<memref::AllocaOp>(op)) {
      // A loop that is no scope would fill the stack with what it lends.
      bool needsScope =
          uses.escapes || (uses.isLent && !op->getParentOfType<scf::WhileOp>());
      if ((isLocal || isStructured) &&
          (!needsScope || succeeded(moveToScope(rewriter, alloca))))
        allocas.push_back(alloca);
    } else if (!uses.isInSight()) {
      continue;
    } else if (uses.numReturns != 0) {
      if (isStructured && uses.numReturns == 1 && uses.deallocs.empty())
        for (OpOperand &result : function.front().back().getOpOperands())
          if (skipCasts(result.get()) == buffer)
            results.push_back(result.getOperandNumber());
    } else if (uses.deallocs.empty() && (isLocal || isStructured) &&
               isa<func::CallOp>(op)) {
      calls.owned.insert(buffer);
    } else if (isa<memref::AllocOp>(op) &&
               (uses.deallocs.empty()
                    ? isLocal || isStructured
                    : isLocal && llvm::all_of(uses.deallocs, freesIt))) {
      for (Operation *dealloc : uses.deallocs)
        rewriter.eraseOp(dealloc);
      rewriter.modifyOpInPlace(op, [&] { op->removeAttr(kManualAttr); });
    }
  }
  for (memref::AllocaOp alloca : allocas) {
    rewriter.setInsertionPoint(alloca);
    auto alloc = memref::AllocOp::create(
        rewriter, alloca.getLoc(), alloca.getType(), alloca.getDynamicSizes(),
        alloca.getSymbolOperands(), alloca.getAlignmentAttr());
    alloc->setDiscardableAttrs(alloca->getDiscardableAttrDictionary());
    rewriter.replaceOp(alloca, alloc);
  }
  return results;
}

//===----------------------------------------------------------------------===//
// Freeing
//===----------------------------------------------------------------------===//

/// Returns the reduction that `op` initialises, if it comes next, or else `op`.
/// Code generation makes one loop nest of such a pair.
static Operation *skipToReduction(Operation *op) {
  Operation *next = op->getNextNode();
  while (next && isPure(next))
    next = next->getNextNode();
  auto init = dyn_cast<linalg::LinalgOp>(op);
  auto reduction = dyn_cast_or_null<linalg::LinalgOp>(next);
  bool isPair =
      init && reduction && init.getNumDpsInits() == 1 &&
      reduction.getNumReductionLoops() != 0 &&
      llvm::is_contained(reduction.getDpsInits(), init.getDpsInits()[0]);
  return isPair ? next : op;
}

/// An external function may hand back a buffer that it was given, or one buffer
/// twice. Has the users of `result` take a copy in that case.
static void copyIfNotNew(RewriterBase &rewriter, OpResult result) {
  Operation *call = result.getOwner();
  SmallVector<Value> others(call->getOperands());
  llvm::append_range(others,
                     call->getResults().take_front(result.getResultNumber()));
  llvm::erase_if(
      others, [](Value each) { return !isa<BaseMemRefType>(each.getType()); });
  if (others.empty())
    return;
  auto uses = llvm::to_vector(llvm::make_pointer_range(result.getUses()));
  ImplicitLocOpBuilder b(call->getLoc(), rewriter);
  b.setInsertionPointAfter(call);
  Value address = memref::ExtractAlignedPointerAsIndexOp::create(b, result);
  Value isOld = arith::ConstantIntOp::create(b, 0, /*width=*/1);
  for (Value other : others)
    isOld = arith::OrIOp::create(
        b, isOld,
        arith::CmpIOp::create(
            b, arith::CmpIPredicate::eq, address,
            memref::ExtractAlignedPointerAsIndexOp::create(b, other)));
  auto choice =
      scf::IfOp::create(b, result.getType(), isOld, /*withElseRegion=*/true);
  b.setInsertionPointToStart(choice.thenBlock());
  Value copy = createCopy(b, result);
  markManual(rewriter, copy.getDefiningOp());
  scf::YieldOp::create(b, copy);
  b.setInsertionPointToStart(choice.elseBlock());
  scf::YieldOp::create(b, result);
  for (OpOperand *use : uses)
    rewriter.modifyOpInPlace(use->getOwner(),
                             [&] { use->set(choice.getResult(0)); });
}

/// Runs upstream's deallocation, which passes a flag along with each temporary.
/// It would also free each buffer that a call returns, copy each that the
/// function returns, and refuse an atomic update. So meanwhile those have a
/// type that it does not know.
static LogicalResult trackOwnership(RewriterBase &rewriter,
                                    func::FuncOp function,
                                    SymbolTableCollection &symbols) {
  SmallVector<UnrealizedConversionCastOp> ofCalls, ofUses;
  Type opaque = rewriter.getNoneType();
  for (auto call : collect<CallOpInterface>(function)) {
    rewriter.setInsertionPointAfter(call);
    for (Value result : call->getResults()) {
      if (!isa<BaseMemRefType>(result.getType()))
        continue;
      auto cast = ofCalls.emplace_back(UnrealizedConversionCastOp::create(
          rewriter, call.getLoc(), result.getType(), result));
      rewriter.replaceAllUsesExcept(result, cast.getResult(0), cast);
      result.setType(opaque);
    }
  }
  for (Operation *op : collect<Operation *>(function)) {
    if (!isa<func::ReturnOp, memref::GenericAtomicRMWOp>(op))
      continue;
    rewriter.setInsertionPoint(op);
    for (OpOperand &use : op->getOpOperands()) {
      if (!isa<BaseMemRefType>(use.get().getType()))
        continue;
      ofUses.push_back(UnrealizedConversionCastOp::create(
          rewriter, op->getLoc(), opaque, use.get()));
      use.set(ofUses.back().getResult(0));
    }
  }

  FunctionType type = function.getFunctionType();
  LogicalResult status =
      bufferization::deallocateBuffersOwnershipBased(function, {}, symbols);
  function.setType(type);
  for (UnrealizedConversionCastOp cast : ofCalls)
    cast.getOperand(0).setType(cast.getType(0));
  for (auto cast : llvm::concat<UnrealizedConversionCastOp>(ofCalls, ofUses))
    rewriter.replaceOp(cast, cast.getOperand(0));
  return status;
}

namespace {
struct Lifetime {
  Value buffer;
  /// Null if the buffer outlives its block.
  Operation *lastUser;
  bool merges;
};
} // namespace

FailureOr<unsigned> linfuse::freeTemporaries(RewriterBase &rewriter,
                                             func::FuncOp function,
                                             const CallContracts &calls,
                                             SymbolTableCollection &symbols) {
  auto getEndOfBlock = [](Value buffer) {
    return buffer.getParentBlock()->back().getPrevNode();
  };

  // All the places first: an insertion invalidates the order of a block's ops.
  BufferUseAnalysis analysis(function, calls);
  SmallVector<Lifetime> lifetimes;
  SmallVector<OpResult> external;
  SmallVector<Operation *> handedOver;
  function.walk([&](Operation *op) {
    for (OpResult buffer : op->getResults()) {
      if (!asTemporary(buffer) && !calls.owned.contains(buffer) &&
          (!isa<bufferization::CloneOp>(op) || op->hasAttr(kManualAttr)))
        continue;
      if (auto call = dyn_cast<func::CallOp>(op))
        if (cast<func::FuncOp>(call.resolveCallableInTable(&symbols))
                .isExternal())
          external.push_back(buffer);
      BufferUses uses = analysis.getUses(buffer);
      Operation *last = findLastUser(buffer, uses);
      if (uses.numReturns == 0 && uses.deallocs.empty())
        lifetimes.push_back(
            {buffer, last && !uses.isInSight() ? getEndOfBlock(buffer) : last,
             uses.merges});
      else if (!isa<func::CallOp>(op))
        handedOver.push_back(op);
    }
  });

  bool needsTracking = llvm::any_of(
      lifetimes, [](const Lifetime &each) { return !each.lastUser; });
  for (auto [buffer, last, merges] : lifetimes) {
    Operation *op = buffer.getDefiningOp();
    if (!last && !isa<func::CallOp>(op))
      continue;
    if (!last) {
      // Only allocations are tracked.
      auto uses = llvm::to_vector(llvm::make_pointer_range(buffer.getUses()));
      rewriter.setInsertionPointAfter(op);
      Value copy = createCopy(rewriter, buffer);
      copy = copy.getType() == buffer.getType()
                 ? copy
                 : memref::CastOp::create(rewriter, op->getLoc(),
                                          buffer.getType(), copy);
      for (OpOperand *use : uses)
        rewriter.modifyOpInPlace(use->getOwner(), [&] { use->set(copy); });
    } else {
      // Tracking compares addresses, so one that it sees must not be reused.
      rewriter.setInsertionPointAfter(needsTracking && merges
                                          ? getEndOfBlock(buffer)
                                          : skipToReduction(last));
    }
    markManual(rewriter,
               memref::DeallocOp::create(rewriter, op->getLoc(), buffer));
    if (!isa<func::CallOp>(op))
      markManual(rewriter, op);
  }
  for (OpResult result : external)
    copyIfNotNew(rewriter, result);
  if (needsTracking) {
    for (Operation *op : handedOver)
      markManual(rewriter, op);
    if (failed(trackOwnership(rewriter, function, symbols)))
      return failure();
  }
  return lifetimes.size();
}
