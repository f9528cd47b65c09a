//===- ForwardDestinations.cpp - Views in the place of temporaries --------===//

#include "linfuse/Bufferize.h"
#include "linfuse/Passes.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Interfaces/ValueBoundsOpInterface.h"

namespace mlir::linfuse {
#define GEN_PASS_DEF_FORWARDDESTINATIONSPASS
#include "linfuse/Passes.h.inc"
} // namespace mlir::linfuse

using namespace mlir;
using namespace mlir::linfuse;

/// A bound above this many elements is no tile's, and may be far too generous.
static constexpr int64_t kLargestTileElements = 1 << 20;

//===----------------------------------------------------------------------===//
// Changing a buffer's layout
//===----------------------------------------------------------------------===//

static MemRefType withShape(MemRefType type, ArrayRef<int64_t> shape) {
  return MemRefType::Builder(type).setShape(shape);
}

/// Returns the type of `view` if its source had the type `source`, or null.
static MemRefType inferViewType(Operation *view, MemRefType source) {
  auto result = dyn_cast<MemRefType>(view->getResult(0).getType());
  if (auto slice = dyn_cast<memref::SubViewOp>(view))
    return memref::SubViewOp::inferRankReducedResultType(
        result.getShape(), source, slice.getStaticOffsets(),
        slice.getStaticSizes(), slice.getStaticStrides());
  if (auto expand = dyn_cast<memref::ExpandShapeOp>(view))
    return memref::ExpandShapeOp::computeExpandedType(
               source, result.getShape(), expand.getReassociationIndices())
        .value_or(MemRefType());
  if (auto collapse = dyn_cast<memref::CollapseShapeOp>(view)) {
    auto groups = collapse.getReassociationIndices();
    if (memref::CollapseShapeOp::isGuaranteedCollapsible(source, groups))
      return memref::CollapseShapeOp::computeCollapsedType(source, groups);
  }
  if (isa<memref::CastOp>(view) && result)
    return withShape(source, result.getShape());
  return nullptr;
}

/// Finds the types that the views of `buffer` take if it gets `type`. Fails if
/// one of its users depends on the layout.
static LogicalResult
inferViewTypes(Value buffer, MemRefType type,
               SmallVectorImpl<std::pair<Value, Type>> &inferred) {
  if (buffer.getType() == type)
    return success();
  inferred.emplace_back(buffer, type);
  for (Operation *user : buffer.getUsers()) {
    auto store = dyn_cast<memref::StoreOp>(user);
    if ((store && store.getValue() != buffer) ||
        isa<linalg::LinalgOp, memref::CopyOp, memref::DimOp, memref::LoadOp>(
            user))
      continue;
    MemRefType view =
        user->getNumResults() == 1 ? inferViewType(user, type) : nullptr;
    if (!view || failed(inferViewTypes(user->getResult(0), view, inferred)))
      return failure();
  }
  return success();
}

/// Has the users of `alloc` use `view`, if they all can take its layout.
static LogicalResult replaceByView(RewriterBase &rewriter,
                                   memref::AllocOp alloc, Value view) {
  SmallVector<std::pair<Value, Type>> inferred;
  if (failed(inferViewTypes(alloc, cast<MemRefType>(view.getType()), inferred)))
    return failure();
  for (std::pair<Value, Type> &each : inferred)
    rewriter.modifyOpInPlace(each.first.getDefiningOp(),
                             [&] { each.first.setType(each.second); });
  rewriter.replaceAllOpUsesWith(alloc, view);
  return success();
}

//===----------------------------------------------------------------------===//
// Computing in the destination
//===----------------------------------------------------------------------===//

/// Returns the buffer that `view` is a view of, and the first slice of it on
/// the way to `view`, if that is taken from the whole buffer.
static std::pair<Value, memref::SubViewOp> findViewed(Value view) {
  Operation *first = nullptr;
  while (auto op = view.getDefiningOp<ViewLikeOpInterface>()) {
    first = op;
    view = op.getViewSource();
  }
  return {view, dyn_cast_or_null<memref::SubViewOp>(first)};
}

static bool areDisjoint(memref::SubViewOp a, memref::SubViewOp b) {
  if (!a || !b || a.getSource() != b.getSource() || !a.hasUnitStride() ||
      !b.hasUnitStride())
    return false;
  auto endsBefore = [](memref::SubViewOp x, memref::SubViewOp y, int64_t dim) {
    if (x.isDynamicOffset(dim) || x.isDynamicSize(dim) ||
        y.isDynamicOffset(dim))
      return false;
    return x.getStaticOffset(dim) + x.getStaticSize(dim) <=
           y.getStaticOffset(dim);
  };
  return llvm::any_of(llvm::seq(a.getSourceType().getRank()), [&](int64_t dim) {
    return endsBefore(a, b, dim) || endsBefore(b, a, dim);
  });
}

/// Whether two indices of `view` may name one element.
static bool mayRepeatElements(Value view) {
  while (auto op = view.getDefiningOp<ViewLikeOpInterface>()) {
    if (isa<memref::ReinterpretCastOp>(op) &&
        !cast<MemRefType>(view.getType()).getLayout().isIdentity())
      return true;
    view = op.getViewSource();
  }
  auto type = dyn_cast<MemRefType>(view.getType());
  return !type || !type.getLayout().isIdentity();
}

/// Whether no value of its function but its own views can reach `buffer`.
static bool isExclusive(Value buffer) {
  auto argument = dyn_cast<BlockArgument>(buffer);
  if (!argument)
    return asTemporary(buffer);
  auto function = dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp());
  unsigned number = argument.getArgNumber();
  return function && argument.getOwner()->isEntryBlock() &&
         isa<MemRefType>(buffer.getType()) &&
         (function.getArgAttr(number, kDonatedAttr) ||
          function.getArgAttr(number, "llvm.noalias"));
}

/// Whether an assert in `window` may be what keeps a write to `view` in bounds.
static bool mayGuard(const SetVector<Operation *> &window, Value view) {
  auto isStatic = [](Value buffer) {
    return cast<ShapedType>(buffer.getType()).hasStaticShape();
  };
  bool isFixed = true;
  while (auto op = view.getDefiningOp<ViewLikeOpInterface>()) {
    view = op.getViewSource();
    isFixed &= op->getNumOperands() == 1 && isStatic(view);
  }
  isFixed &= asTemporary(view) || isStatic(view);
  return !isFixed && llvm::any_of(window, llvm::IsaPred<cf::AssertOp>);
}

/// Collects, operands first, the ops that have to move for `value` to be
/// defined before all of `window`. Fails if one of them cannot.
static LogicalResult collectLateOps(Value value,
                                    const SetVector<Operation *> &window,
                                    SetVector<Operation *> &late) {
  Operation *op = value.getDefiningOp();
  if (!op || !window.contains(op) || late.contains(op))
    return success();
  if (op == window.front() || op->getNumRegions() != 0 ||
      !(isPure(op) || asTemporary(value)))
    return failure();
  for (Value operand : op->getOperands())
    if (failed(collectLateOps(operand, window, late)))
      return failure();
  late.insert(op);
  return success();
}

/// Views the contiguous `buffer` with the type and sizes of `alloc`.
static Value reshapeContiguous(OpBuilder &builder, Value buffer,
                               memref::AllocOp alloc) {
  SmallVector<OpFoldResult> sizes = alloc.getMixedSizes();
  SmallVector<OpFoldResult> strides(sizes.size(), builder.getIndexAttr(1));
  AffineExpr product =
      builder.getAffineSymbolExpr(0) * builder.getAffineSymbolExpr(1);
  for (size_t dim = sizes.size(); dim > 1; --dim)
    strides[dim - 2] = affine::makeComposedFoldedAffineApply(
        builder, alloc.getLoc(), product, {strides[dim - 1], sizes[dim - 1]});
  return memref::ReinterpretCastOp::create(
      builder, alloc.getLoc(), alloc.getType(), buffer, builder.getIndexAttr(0),
      sizes, strides);
}

/// Views `buffer` as the operand of `reshape`, given that it has the shape of
/// the result. Returns null if the strides may not allow it.
static Value undoReshape(OpBuilder &builder, Value buffer, Operation *reshape) {
  Location loc = reshape->getLoc();
  auto type = cast<MemRefType>(buffer.getType());
  auto wanted = cast<MemRefType>(reshape->getOperand(0).getType());
  if (auto expand = dyn_cast<memref::ExpandShapeOp>(reshape)) {
    auto groups = expand.getReassociationIndices();
    if (!memref::CollapseShapeOp::isGuaranteedCollapsible(type, groups))
      return nullptr;
    return memref::CollapseShapeOp::create(builder, loc, buffer, groups);
  }
  auto collapse = dyn_cast<memref::CollapseShapeOp>(reshape);
  if (!collapse || type.getShape() != collapse.getResultType().getShape())
    return nullptr;
  auto groups = collapse.getReassociationIndices();
  FailureOr<MemRefType> expanded = memref::ExpandShapeOp::computeExpandedType(
      type, wanted.getShape(), groups);
  memref::AllocOp alloc = asTemporary(collapse.getSrc());
  if (failed(expanded) || !(alloc || wanted.hasStaticShape()))
    return nullptr;
  return memref::ExpandShapeOp::create(
      builder, loc, *expanded, buffer, groups,
      alloc ? alloc.getMixedSizes()
            : getAsIndexOpFoldResult(builder.getContext(), wanted.getShape()));
}

/// Views `target` with the shape of `alloc`, of which `reshapes`, last first,
/// make the source of the copy. Returns null if no view has that shape.
static Value viewAs(OpBuilder &builder, memref::AllocOp alloc, Value target,
                    ArrayRef<Operation *> reshapes) {
  if (!reshapes.empty() &&
      cast<MemRefType>(target.getType()).getLayout().isIdentity())
    return reshapeContiguous(builder, target, alloc);
  for (Operation *reshape : reshapes)
    if (!(target = undoReshape(builder, target, reshape)))
      return nullptr;
  MemRefType type = cast<MemRefType>(target.getType());
  if (failed(verifyCompatibleShape(type, alloc.getType())))
    return nullptr;
  return builder.createOrFold<memref::CastOp>(
      alloc.getLoc(), withShape(type, alloc.getType().getShape()), target);
}

namespace {
class Forwarder {
public:
  Forwarder(RewriterBase &rewriter, Operation *root, const CallContracts &calls)
      : rewriter(rewriter), analysis(root, calls) {}

  /// Returns the allocation that is no longer used, if the copy has gone.
  memref::AllocOp forward(memref::CopyOp copy) {
    SmallVector<Operation *> reshapes;
    Value source = copy.getSource();
    while (isa_and_present<memref::CastOp, memref::CollapseShapeOp,
                           memref::ExpandShapeOp, memref::ReshapeOp>(
        source.getDefiningOp())) {
      if (!isa<memref::CastOp>(source.getDefiningOp()))
        reshapes.push_back(source.getDefiningOp());
      source = source.getDefiningOp()->getOperand(0);
    }
    memref::AllocOp alloc = asTemporary(source);
    Value target = findViewed(copy.getTarget()).first;
    auto type = dyn_cast<MemRefType>(copy.getTarget().getType());
    if (!alloc || !isExclusive(target) || target == source || !type ||
        alloc->getBlock() != copy->getBlock() ||
        !alloc.getType().getLayout().isIdentity() ||
        alloc.getType().getMemorySpace() != type.getMemorySpace() ||
        mayRepeatElements(copy.getTarget()) || !isInSight(target))
      return nullptr;

    SetVector<Operation *> window, late;
    for (Operation *op = alloc; op != copy; op = op->getNextNode())
      window.insert(op);
    if (!diesAt(alloc, copy, window) || touchesTarget(window, copy) ||
        mayGuard(window, copy.getTarget()) ||
        failed(collectLateOps(copy.getTarget(), window, late)))
      return nullptr;
    for (Operation *op : late)
      rewriter.moveOpBefore(op, alloc);
    rewriter.setInsertionPoint(alloc);
    Value view = viewAs(rewriter, alloc, copy.getTarget(), reshapes);
    if (!view || failed(replaceByView(rewriter, alloc, view)))
      return nullptr;
    analysis.merge(alloc, view, target);
    rewriter.eraseOp(copy);
    return alloc;
  }

private:
  /// Whether nothing needs `alloc` after `copy`, nor depends on its address.
  bool diesAt(memref::AllocOp alloc, memref::CopyOp copy,
              const SetVector<Operation *> &window) {
    BufferUses uses = analysis.getUses(alloc);
    return uses.isInSight() && uses.deallocs.empty() &&
           llvm::all_of(uses.all, [&](OpOperand *use) {
             Operation *user =
                 copy->getBlock()->findAncestorOpInBlock(*use->getOwner());
             return (user == copy || window.contains(user)) &&
                    !isa<memref::AssumeAlignmentOp>(use->getOwner());
           });
  }

  /// The answer is kept: a concatenation asks once for each of its parts.
  bool isInSight(Value target) {
    auto [known, isNew] = inSight.try_emplace(target);
    if (isNew)
      known->second = analysis.getUses(target).isInSight();
    return known->second;
  }

  bool touchesTarget(const SetVector<Operation *> &window,
                     memref::CopyOp copy) {
    std::pair<Value, memref::SubViewOp> target = findViewed(copy.getTarget());
    const SetVector<Value> &aliases = analysis.getAliases(target.first);
    auto touches = [&](Value operand) {
      return aliases.contains(operand) &&
             !areDisjoint(target.second, findViewed(operand).second);
    };
    auto check = [&](Operation *op) {
      return !isa<ViewLikeOpInterface, memref::DimOp>(op) &&
                     llvm::any_of(op->getOperands(), touches)
                 ? WalkResult::interrupt()
                 : WalkResult::advance();
    };
    return llvm::any_of(window, [&](Operation *op) {
      return op->walk(check).wasInterrupted();
    });
  }

  RewriterBase &rewriter;
  BufferUseAnalysis analysis;
  DenseMap<Value, bool> inSight;
};

struct ForwardDestinationsPass
    : linfuse::impl::ForwardDestinationsPassBase<ForwardDestinationsPass> {
  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    getOperation()->walk([&](FunctionOpInterface function) {
      numForwarded += forwardDestinations(rewriter, function, CallContracts());
    });
  }
};
} // namespace

unsigned linfuse::forwardDestinations(RewriterBase &rewriter, Operation *root,
                                      const CallContracts &calls) {
  // In program order, so that the copies of a concatenation's earlier parts
  // are no longer in the way of its later ones.
  SmallVector<memref::CopyOp> copies = collect<memref::CopyOp>(root);
  if (copies.empty())
    return 0;
  Forwarder forwarder(rewriter, root, calls);
  SmallVector<memref::AllocOp> unused;
  for (memref::CopyOp copy : copies)
    if (memref::AllocOp alloc = forwarder.forward(copy))
      unused.push_back(alloc);
  // Only now, since the analysis knows them by their addresses.
  for (memref::AllocOp alloc : unused)
    rewriter.eraseOp(alloc);
  return unused.size();
}

//===----------------------------------------------------------------------===//
// Tiles of varying size
//===----------------------------------------------------------------------===//

static void allocateLargestTile(RewriterBase &rewriter, memref::AllocOp alloc) {
  SmallVector<OpFoldResult> sizes = alloc.getMixedSizes();
  SmallVector<int64_t> bounds;
  int64_t elements = 1;
  for (OpFoldResult size : sizes) {
    FailureOr<int64_t> bound = ValueBoundsConstraintSet::computeConstantBound(
        presburger::BoundType::UB, size, /*stopCondition=*/nullptr,
        /*closedUB=*/true);
    if (failed(bound) || *bound <= 0 ||
        *bound > kLargestTileElements / elements)
      return;
    bounds.push_back(*bound);
    elements *= *bound;
  }
  rewriter.setInsertionPoint(alloc);
  auto largest = memref::AllocOp::create(rewriter, alloc.getLoc(),
                                         withShape(alloc.getType(), bounds));
  SmallVector<OpFoldResult> zeros(sizes.size(), rewriter.getIndexAttr(0));
  SmallVector<OpFoldResult> ones(sizes.size(), rewriter.getIndexAttr(1));
  auto tile = memref::SubViewOp::create(rewriter, alloc.getLoc(), largest,
                                        zeros, sizes, ones);
  if (succeeded(replaceByView(rewriter, alloc, tile)))
    return rewriter.eraseOp(alloc);
  rewriter.eraseOp(tile);
  rewriter.eraseOp(largest);
}

void linfuse::allocateLargestTiles(RewriterBase &rewriter, Operation *root) {
  root->walk([&](memref::AllocOp alloc) {
    MemRefType type = alloc.getType();
    if (asTemporary(alloc) && alloc->getParentOfType<scf::ForallOp>() &&
        !type.hasStaticShape() && type.getLayout().isIdentity())
      allocateLargestTile(rewriter, alloc);
  });
}
