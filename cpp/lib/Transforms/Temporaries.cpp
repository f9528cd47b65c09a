//===- Temporaries.cpp - Where temporaries live, and how long -------------===//

#include "linfuse/Temporaries.h"

#include "linfuse/Traits.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Interfaces/ValueBoundsOpInterface.h"

using namespace mlir;

static constexpr StringLiteral kManualAttr =
    bufferization::BufferizationDialect::kManualDeallocation;

/// A bound above this many elements is no tile's, and may be far too generous.
static constexpr int64_t kLargestTileElements = 1 << 20;

static memref::AllocOp asTemporary(Value buffer) {
  auto alloc = buffer.getDefiningOp<memref::AllocOp>();
  return alloc && !alloc->hasAttr(kManualAttr) ? alloc : nullptr;
}

/// Returns the uses of every value that may point into `alloc`.
static SmallVector<OpOperand *> collectUses(memref::AllocOp alloc) {
  SmallVector<OpOperand *> uses;
  SetVector<Value> aliases;
  auto addBuffers = [&](ValueRange values) {
    for (Value value : values)
      if (isa<BaseMemRefType>(value.getType()))
        aliases.insert(value);
  };
  aliases.insert(alloc);
  for (size_t i = 0; i < aliases.size(); ++i) {
    for (OpOperand &use : aliases[i].getUses()) {
      uses.push_back(&use);
      Operation *user = use.getOwner();
      if (linfuse::hasTrait<OpTrait::IsTerminator>(user)) {
        if (user->getBlock() == alloc->getBlock())
          continue;
        user = user->getParentOp();
      }
      addBuffers(user->getResults());
      for (Region &region : user->getRegions())
        for (Block &block : region)
          addBuffers(block.getArguments());
    }
  }
  return uses;
}

/// Returns the last op in the block of `alloc` that needs it: the terminator,
/// if it is needed beyond the block.
static Operation *findLastUser(memref::AllocOp alloc) {
  Block *block = alloc->getBlock();
  Operation *last = alloc;
  for (OpOperand *use : collectUses(alloc)) {
    Operation *user = block->findAncestorOpInBlock(*use->getOwner());
    if (!user)
      return block->getTerminator();
    if (last->isBeforeInBlock(user))
      last = user;
  }
  return last;
}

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
    if (isa<linalg::LinalgOp, memref::CopyOp, memref::DimOp, memref::LoadOp,
            memref::StoreOp>(user))
      continue;
    MemRefType view =
        user->getNumResults() == 1 ? inferViewType(user, type) : nullptr;
    if (!view || failed(inferViewTypes(user->getResult(0), view, inferred)))
      return failure();
  }
  return success();
}

/// Puts `view` in the place of `alloc`, if all its users can take its layout.
static LogicalResult replaceByView(memref::AllocOp alloc, Value view) {
  SmallVector<std::pair<Value, Type>> inferred;
  if (failed(inferViewTypes(alloc, cast<MemRefType>(view.getType()), inferred)))
    return failure();
  for (auto [buffer, type] : inferred)
    buffer.setType(type);
  alloc->replaceAllUsesWith(ValueRange(view));
  alloc->erase();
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

/// Returns whether nothing touches the target of `copy` from `start` up to it.
static bool isTargetIdle(memref::CopyOp copy, Operation *start) {
  auto [buffer, slice] = findViewed(copy.getTarget());
  memref::AllocOp alloc = asTemporary(buffer);
  if (!alloc || alloc == start)
    return false;
  return llvm::all_of(collectUses(alloc), [&, slice = slice](OpOperand *use) {
    Operation *user =
        start->getBlock()->findAncestorOpInBlock(*use->getOwner());
    if (!user || user->isBeforeInBlock(start) || !user->isBeforeInBlock(copy))
      return true;
    return isa<ViewLikeOpInterface, memref::DimOp>(use->getOwner()) ||
           areDisjoint(slice, findViewed(use->get()).second);
  });
}

/// Collects, operands first, the ops that have to move for `value` to be
/// defined before `point`. Fails if one of them cannot.
static LogicalResult collectLateOps(Value value, Operation *point,
                                    SetVector<Operation *> &late) {
  Operation *op = value.getDefiningOp();
  if (!op || op->getBlock() != point->getBlock() || late.contains(op) ||
      op->isBeforeInBlock(point))
    return success();
  if (op == point || op->getNumRegions() != 0 ||
      !(isPure(op) || asTemporary(value)))
    return failure();
  for (Value operand : op->getOperands())
    if (failed(collectLateOps(operand, point, late)))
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
static Value viewAs(memref::AllocOp alloc, Value target,
                    ArrayRef<Operation *> reshapes) {
  OpBuilder builder(alloc);
  if (!reshapes.empty() &&
      cast<MemRefType>(target.getType()).getLayout().isIdentity())
    return reshapeContiguous(builder, target, alloc);
  for (Operation *reshape : reshapes)
    if (!(target = undoReshape(builder, target, reshape)))
      return nullptr;
  auto type = cast<MemRefType>(target.getType());
  return builder.createOrFold<memref::CastOp>(
      alloc.getLoc(), withShape(type, alloc.getType().getShape()), target);
}

static void forwardDestination(memref::CopyOp copy) {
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
  if (!alloc || alloc->getBlock() != copy->getBlock() ||
      !alloc.getType().getLayout().isIdentity() ||
      !isa<MemRefType>(copy.getTarget().getType()) ||
      findLastUser(alloc) != copy || !isTargetIdle(copy, alloc))
    return;
  SetVector<Operation *> late;
  if (failed(collectLateOps(copy.getTarget(), alloc, late)))
    return;
  for (Operation *op : late)
    op->moveBefore(alloc);
  Value view = viewAs(alloc, copy.getTarget(), reshapes);
  if (view && succeeded(replaceByView(alloc, view)))
    copy->erase();
}

void linfuse::forwardDestinations(Operation *root) {
  // In program order, so that the copies of a concatenation's earlier parts
  // are no longer in the way of its later ones.
  SmallVector<memref::CopyOp> copies;
  root->walk([&](memref::CopyOp copy) { copies.push_back(copy); });
  llvm::for_each(copies, forwardDestination);
}

//===----------------------------------------------------------------------===//
// Allocating and freeing
//===----------------------------------------------------------------------===//

static void allocateLargestTile(memref::AllocOp alloc) {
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
  OpBuilder builder(alloc);
  auto largest = memref::AllocOp::create(builder, alloc.getLoc(),
                                         withShape(alloc.getType(), bounds));
  SmallVector<OpFoldResult> zeros(sizes.size(), builder.getIndexAttr(0));
  SmallVector<OpFoldResult> ones(sizes.size(), builder.getIndexAttr(1));
  auto tile = memref::SubViewOp::create(builder, alloc.getLoc(), largest, zeros,
                                        sizes, ones);
  if (failed(replaceByView(alloc, tile))) {
    tile->erase();
    largest->erase();
  }
}

void linfuse::allocateLargestTiles(Operation *root) {
  root->walk([](memref::AllocOp alloc) {
    MemRefType type = alloc.getType();
    if (asTemporary(alloc) && alloc->getParentOfType<scf::ForallOp>() &&
        !type.hasStaticShape() && type.getLayout().isIdentity())
      allocateLargestTile(alloc);
  });
}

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

bool linfuse::freeTemporaries(Operation *root) {
  // All the places first: an insertion invalidates the order of a block's ops.
  SmallVector<std::pair<memref::AllocOp, Operation *>> lastUsers;
  root->walk([&](memref::AllocOp alloc) {
    if (asTemporary(alloc))
      lastUsers.emplace_back(alloc, findLastUser(alloc));
  });
  bool allFreed = true;
  for (auto [alloc, last] : lastUsers) {
    if (linfuse::hasTrait<OpTrait::IsTerminator>(last)) {
      auto function = dyn_cast<func::FuncOp>(last->getParentOp());
      allFreed &= function && function.isPublic() && isa<func::ReturnOp>(last);
      continue;
    }
    OpBuilder builder(root->getContext());
    builder.setInsertionPointAfter(skipToReduction(last));
    memref::DeallocOp::create(builder, alloc.getLoc(), alloc)
        ->setAttr(kManualAttr, builder.getUnitAttr());
    alloc->setAttr(kManualAttr, builder.getUnitAttr());
  }
  return allFreed;
}
