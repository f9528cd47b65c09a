//===- OneShot.cpp - One-Shot Bufferize, and what it has to be told -------===//

#include "linfuse/Bufferize.h"
#include "linfuse/Match.h"

#include "mlir/Dialect/Bufferization/Transforms/OneShotModuleBufferize.h"
#include "mlir/Dialect/Bufferization/Transforms/Transforms.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::bufferization;
using linfuse::collect;

/// Marks the op that stands for a read of an init during the analysis.
static constexpr StringLiteral kReadsInitAttr = "linfuse.reads_init";

/// The analysis takes time in the square of a value's uses.
static constexpr size_t kMostSharedUses = 32;

static void setOperand(RewriterBase &rewriter, OpOperand &use, Value value) {
  rewriter.modifyOpInPlace(use.getOwner(), [&] { use.set(value); });
}

static void insertBefore(RewriterBase &rewriter, Operation *op) {
  bool isInTerminator = isa<scf::InParallelOp>(op->getParentOp());
  rewriter.setInsertionPoint(isInTerminator ? op->getParentOp() : op);
}

/// Gives `use` a tensor in a buffer of its own. Forwarding removes the copy if
/// the value had one.
static LogicalResult copyOperand(RewriterBase &rewriter, OpOperand &use,
                                 const BufferizationOptions &options) {
  insertBefore(rewriter, use.getOwner());
  FailureOr<Value> copy = allocateTensorForShapedValue(
      rewriter, use.get().getLoc(), use.get(), options, BufferizationState());
  if (succeeded(copy))
    setOperand(rewriter, use, *copy);
  return copy;
}

//===----------------------------------------------------------------------===//
// Ops that upstream refuses
//===----------------------------------------------------------------------===//

/// Lifting branches to loops leaves poison on the paths that define no value.
static void replacePoison(RewriterBase &rewriter, ub::PoisonOp poison) {
  auto type = dyn_cast<RankedTensorType>(poison.getType());
  if (!type)
    return;
  rewriter.setInsertionPoint(poison);
  SmallVector<Value> sizes(
      type.getNumDynamicDims(),
      arith::ConstantIndexOp::create(rewriter, poison.getLoc(), 0));
  rewriter.replaceOpWithNewOp<tensor::EmptyOp>(poison, type, sizes);
}

/// A buffer that others may write gives its contents of this moment.
static void snapshot(RewriterBase &rewriter, ToTensorOp op) {
  auto type = dyn_cast<MemRefType>(op.getBuffer().getType());
  if (op.getRestrict() || !type)
    return;
  rewriter.setInsertionPoint(op);
  rewriter.replaceOpWithNewOp<ToTensorOp>(
      op, op.getType(), linfuse::createCopy(rewriter, op.getBuffer()),
      /*restrict=*/true, /*writable=*/true);
}

/// Whether `tensor` may live in the buffer of a writable `to_tensor`.
static bool mayLiveInBuffer(Value tensor) {
  while (Operation *op = tensor.getDefiningOp()) {
    if (auto view = dyn_cast<ToTensorOp>(op))
      return view.getWritable();
    if (auto update = dyn_cast<DestinationStyleOpInterface>(op))
      tensor = update.getTiedOpOperand(cast<OpResult>(tensor))->get();
    else if (isa<tensor::CastOp, tensor::CollapseShapeOp, tensor::ExpandShapeOp,
                 tensor::ExtractSliceOp>(op))
      tensor = op->getOperand(0);
    else
      return !isa<tensor::EmptyOp, AllocTensorOp>(op) &&
             !op->hasTrait<OpTrait::ConstantLike>();
  }
  auto function =
      dyn_cast<func::FuncOp>(tensor.getParentBlock()->getParentOp());
  return !function || !function.isPublic();
}

/// Upstream fails if the destination has to be kept. But where a tensor lives
/// shows only through a writable `to_tensor`, so without one a copy will do.
static void relaxMaterializations(RewriterBase &rewriter, ModuleOp module) {
  bool canShow = llvm::any_of(collect<ToTensorOp>(module),
                              [](ToTensorOp op) { return op.getWritable(); });
  for (auto op : collect<MaterializeInDestinationOp>(module)) {
    Value dest = op.getDest();
    if (!isa<RankedTensorType>(dest.getType()) ||
        (canShow && mayLiveInBuffer(dest)))
      continue;
    rewriter.setInsertionPoint(op);
    SmallVector<OpFoldResult> sizes =
        tensor::getMixedSizes(rewriter, op.getLoc(), op.getSource());
    SmallVector<OpFoldResult> zeros(sizes.size(), rewriter.getIndexAttr(0));
    SmallVector<OpFoldResult> ones(sizes.size(), rewriter.getIndexAttr(1));
    rewriter.replaceOpWithNewOp<tensor::InsertSliceOp>(op, op.getSource(), dest,
                                                       zeros, sizes, ones);
  }
}

//===----------------------------------------------------------------------===//
// Before the analysis
//===----------------------------------------------------------------------===//

/// An init that `op` only overwrites gives just a shape, so unless it names a
/// place to write to, an empty tensor frees the analysis of it. Upstream takes
/// any unread init for such a shape; the others get a read, to keep them.
static void settleUnreadInits(RewriterBase &rewriter, linalg::LinalgOp op) {
  for (OpOperand &init : op.getDpsInitsMutable()) {
    auto type = dyn_cast<RankedTensorType>(init.get().getType());
    if (!type || op.payloadUsesValueFromOperand(&init))
      continue;
    if (!linfuse::coversInit(op, init)) {
      rewriter.setInsertionPointToStart(op.getBlock());
      UnrealizedConversionCastOp::create(rewriter, op.getLoc(), TypeRange(),
                                         op.getMatchingBlockArgument(&init))
          ->setAttr(kReadsInitAttr, rewriter.getUnitAttr());
    } else if (init.get().getDefiningOp<linalg::LinalgOp>() &&
               isa<func::FuncOp>(op->getParentOp())) {
      rewriter.setInsertionPoint(op);
      setOperand(rewriter, init,
                 tensor::EmptyOp::create(
                     rewriter, op.getLoc(),
                     tensor::getMixedSizes(rewriter, op.getLoc(), init.get()),
                     type.getElementType(), type.getEncoding()));
    }
  }
}

/// Upstream also takes a write for complete if the vector has the shape of the
/// tensor, whatever its mask and its map.
static LogicalResult
keepUnwrittenElements(RewriterBase &rewriter, vector::TransferWriteOp op,
                      const BufferizationOptions &options) {
  OpOperand &dest = op.getBaseMutable();
  if (!op.getResult() ||
      (!op.getMask() && op.getPermutationMap().isIdentity()) ||
      AnalysisState(options).bufferizesToMemoryRead(dest))
    return success();
  return copyOperand(rewriter, dest, options);
}

/// Returns a use of `value` that needs more than its shape, if any.
static OpOperand *findNextUse(Value value) {
  auto use = llvm::find_if(value.getUses(), [](OpOperand &use) {
    return !isa<tensor::DimOp>(use.getOwner());
  });
  return use == value.use_end() ? nullptr : &*use;
}

/// Returns the last result of an `scf.if` that the buffer of `use` becomes, by
/// updates, reshapes and yields, without leaving the block of its value.
static Value findBranchResult(OpOperand &use) {
  Block *home = use.get().getParentBlock();
  Value found;
  for (OpOperand *next = &use; next && next->getOwner()->getBlock() != home;) {
    Operation *user = next->getOwner();
    auto update = dyn_cast<DestinationStyleOpInterface>(user);
    Value result;
    if (update && update.isDpsInit(next) && user->getNumResults() != 0)
      result = update.getTiedOpResult(next);
    else if (isa<tensor::CastOp, tensor::CollapseShapeOp,
                 tensor::ExpandShapeOp>(user))
      result = user->getResult(0);
    else if (isa<scf::YieldOp>(user) && isa<scf::IfOp>(user->getParentOp()) &&
             user->getParentOp()->isAncestor(use.getOwner()))
      result = found = user->getParentOp()->getResult(next->getOperandNumber());
    next = result ? findNextUse(result) : nullptr;
  }
  return found;
}

/// Gives each user of an empty tensor its own, right before it. The analysis
/// takes time in the square of a value's uses, and a buffer that two ops share
/// can become the destination of neither. But branches that compute one result
/// keep sharing theirs, so that the result is one buffer.
static void splitEmptyTensor(RewriterBase &rewriter, tensor::EmptyOp empty) {
  DenseMap<Value, Value> ofBranches;
  for (OpOperand &use : llvm::make_early_inc_range(empty->getUses())) {
    Operation *user = use.getOwner();
    Value result = empty->getParentRegion()->hasOneBlock()
                       ? findBranchResult(use)
                       : Value();
    Value &own = ofBranches[result];
    if (!result || !own) {
      insertBefore(rewriter, result ? result.getDefiningOp() : user);
      own = tensor::EmptyOp::create(rewriter, user->getLoc(), empty.getType(),
                                    empty.getDynamicSizes());
    }
    setOperand(rewriter, use, own);
  }
  rewriter.eraseOp(empty);
}

/// Gives each user of a much used view of `tensor` a view of its own.
static void splitViews(RewriterBase &rewriter, Value tensor) {
  for (Operation *view : llvm::to_vector(tensor.getUsers())) {
    if (!isa<tensor::CastOp, tensor::CollapseShapeOp, tensor::ExpandShapeOp,
             tensor::ExtractSliceOp>(view))
      continue;
    splitViews(rewriter, view->getResult(0));
    auto uses = llvm::to_vector(llvm::make_pointer_range(view->getUses()));
    if (uses.size() <= kMostSharedUses)
      continue;
    OpBuilder::InsertionGuard guard(rewriter);
    rewriter.setInsertionPointAfter(view);
    for (OpOperand *use : llvm::drop_begin(uses))
      setOperand(rewriter, *use, rewriter.clone(*view)->getResult(0));
  }
}

/// Reads each use of a borrowed tensor through its own read-only view, which
/// keeps the argument from being written and the analysis linear.
static void protectArguments(RewriterBase &rewriter, func::FuncOp function) {
  rewriter.setInsertionPointToStart(&function.front());
  for (BlockArgument argument : function.getArguments()) {
    auto type = dyn_cast<TensorType>(argument.getType());
    if (!type ||
        function.getArgAttr(argument.getArgNumber(), linfuse::kDonatedAttr))
      continue;
    splitViews(rewriter, argument);
    auto uses = llvm::to_vector(llvm::make_pointer_range(argument.getUses()));
    Value buffer = ToBufferOp::create(
        rewriter, argument.getLoc(),
        getMemRefTypeWithStaticIdentityLayout(type), argument,
        /*read_only=*/true);
    for (OpOperand *use : uses) {
      // Upstream cannot copy an unranked tensor for an op that may write it.
      bool isCopied =
          !type.hasRank() &&
          isa<CallOpInterface, LoopLikeOpInterface>(use->getOwner());
      OpBuilder::InsertionGuard guard(rewriter);
      if (isCopied)
        rewriter.setInsertionPoint(use->getOwner());
      Value contents =
          isCopied ? linfuse::createCopy(rewriter, buffer) : buffer;
      setOperand(rewriter, *use,
                 ToTensorOp::create(rewriter, argument.getLoc(), type, contents,
                                    /*restrict=*/true, /*writable=*/isCopied));
    }
  }
}

/// The analysis of a call aborts if a result is one argument and may share a
/// buffer with another. So a function that may mix its arguments returns
/// copies.
static LogicalResult detachResults(RewriterBase &rewriter,
                                   func::FuncOp function,
                                   const BufferizationOptions &options) {
  auto mayMix = [](Operation *op) {
    return isa<arith::SelectOp, func::CallOp, scf::IfOp>(op) &&
           llvm::any_of(op->getResultTypes(), llvm::IsaPred<TensorType>);
  };
  if (llvm::count_if(function.getArgumentTypes(), llvm::IsaPred<TensorType>) <
          2 ||
      llvm::none_of(collect<Operation *>(function), mayMix))
    return success();
  for (auto terminator : function.getOps<func::ReturnOp>())
    for (OpOperand &result : terminator->getOpOperands())
      if (isa<RankedTensorType>(result.get().getType()) &&
          failed(copyOperand(rewriter, result, options)))
        return failure();
  return success();
}

//===----------------------------------------------------------------------===//
// After the analysis
//===----------------------------------------------------------------------===//

/// Returns the yielded tensors that share a buffer which the analysis took for
/// theirs alone. It does not follow a value through the yield of an
/// `scf.index_switch` or an `scf.while`, and of an `scf.for` it takes two
/// results for two buffers.
static SmallVector<OpOperand *>
findSharedYields(ModuleOp module, const OneShotAnalysisState &state) {
  SmallVector<OpOperand *> shared;
  module.walk([&](scf::YieldOp yield) {
    Operation *parent = yield->getParentOp();
    if (!isa<scf::ForOp, scf::IndexSwitchOp, scf::WhileOp>(parent))
      return;
    auto loop = dyn_cast<scf::ForOp>(parent);
    auto carried = yield->getBlock()->getArguments().drop_front(loop ? 1 : 0);
    for (OpOperand &use : yield->getOpOperands()) {
      unsigned number = use.getOperandNumber();
      auto isTensor = [](Value v) { return isa<TensorType>(v.getType()); };
      auto sharesBuffer = [&](OpOperand &other) {
        return &other != &use && isTensor(other.get()) &&
               state.areAliasingBufferizedValues(use.get(), other.get());
      };
      if (!isTensor(use.get()) ||
          (number < carried.size() && isTensor(carried[number]) &&
           state.areEquivalentBufferizedValues(use.get(), carried[number])))
        continue;
      if (!loop || llvm::any_of(yield->getOpOperands(), sharesBuffer))
        shared.push_back(&use);
    }
  });
  // The parts that an `scf.forall` yields are copied one after the other.
  module.walk([&](tensor::ParallelInsertSliceOp insert) {
    for (auto earlier :
         insert->getBlock()->getOps<tensor::ParallelInsertSliceOp>()) {
      if (earlier == insert)
        return;
      if (state.areAliasingBufferizedValues(insert.getSource(),
                                            earlier.getDest()))
        return shared.push_back(&insert.getSourceMutable());
    }
  });
  return shared;
}

/// Upstream casts a view to the identity layout if the same strides are dynamic
/// in both, though its rows may lie apart. This copies it instead.
static void makeContiguous(RewriterBase &rewriter, memref::CastOp cast) {
  auto from = dyn_cast<MemRefType>(cast.getSource().getType());
  auto to = dyn_cast<MemRefType>(cast.getType());
  if (!from || !to || from.getLayout().isIdentity() ||
      !to.getLayout().isIdentity() ||
      !ShapedType::isDynamicShape(to.getStridesAndOffset().first))
    return;
  rewriter.setInsertionPoint(cast);
  setOperand(rewriter, cast.getSourceMutable(),
             linfuse::createCopy(rewriter, cast.getSource()));
}

LogicalResult linfuse::runOneShot(RewriterBase &rewriter, ModuleOp module,
                                  BufferizationStatistics &statistics) {
  OneShotBufferizationOptions options;
  options.allowReturnAllocsFromLoops = true;
  options.bufferizeFunctionBoundaries = true;
  options.setFunctionBoundaryTypeConversion(LayoutMapOption::IdentityLayoutMap);

  for (auto constant : collect<func::ConstantOp>(module)) {
    auto type = cast<FunctionType>(constant.getType());
    if (llvm::any_of(type.getInputs(), llvm::IsaPred<TensorType>) ||
        llvm::any_of(type.getResults(), llvm::IsaPred<TensorType>))
      return constant.emitError("a function on tensors can be bufferized only "
                                "if it is called by name");
  }
  relaxMaterializations(rewriter, module);
  for (auto function : module.getOps<func::FuncOp>()) {
    if (function.isExternal())
      continue;
    for (Operation *op : collect<Operation *>(function)) {
      if (auto poison = dyn_cast<ub::PoisonOp>(op))
        replacePoison(rewriter, poison);
      else if (auto read = dyn_cast<ToTensorOp>(op))
        snapshot(rewriter, read);
      else if (auto structured = dyn_cast<linalg::LinalgOp>(op))
        settleUnreadInits(rewriter, structured);
      else if (auto write = dyn_cast<vector::TransferWriteOp>(op);
               write && failed(keepUnwrittenElements(rewriter, write, options)))
        return failure();
    }
    for (auto empty : collect<tensor::EmptyOp>(function))
      splitEmptyTensor(rewriter, empty);
    if (function.isPublic())
      protectArguments(rewriter, function);
    else if (failed(detachResults(rewriter, function, options)))
      return failure();
    cutUpdateChains(rewriter, function, options);
  }

  BufferizationState state;
  OneShotAnalysisState analysis(module, options);
  if (failed(analyzeModuleOp(module, analysis, &statistics)))
    return failure();
  // Upstream sets all the operands of a yield anew, in the same places.
  SmallVector<std::tuple<Operation *, unsigned, Value>> shared;
  for (OpOperand *use : findSharedYields(module, analysis))
    shared.emplace_back(use->getOwner(), use->getOperandNumber(), use->get());
  if (failed(insertTensorCopies(module, analysis, state)))
    return failure();
  for (auto [yield, number, value] : shared)
    if (yield->getOperand(number) == value &&
        failed(copyOperand(rewriter, yield->getOpOperand(number), options)))
      return failure();
  DenseSet<memref::CastOp> ownCasts(llvm::from_range,
                                    collect<memref::CastOp>(module));
  if (failed(bufferizeModuleOp(module, options, state)))
    return failure();

  for (auto cast : collect<memref::CastOp>(module))
    if (!ownCasts.contains(cast))
      makeContiguous(rewriter, cast);
  for (auto read : collect<UnrealizedConversionCastOp>(module))
    if (read->hasAttr(kReadsInitAttr))
      rewriter.eraseOp(read);
  return success();
}
