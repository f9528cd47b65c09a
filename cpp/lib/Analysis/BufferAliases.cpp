//===- BufferAliases.cpp - What memory an op touches ----------------------===//

#include "linfuse/BufferAliases.h"

#include "linfuse/Traits.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

#include <numeric>

namespace mlir::linfuse {

/// How many reshapes back two views are compared. Further ones may overlap.
constexpr unsigned kMaxReshapes = 4;

static bool isMemRef(Value value) {
  return isa<BaseMemRefType>(value.getType());
}

//===----------------------------------------------------------------------===//
// Views
//===----------------------------------------------------------------------===//

bool isTracedView(Operation *op) {
  return isa_and_present<
      memref::SubViewOp, memref::CastOp, memref::AssumeAlignmentOp,
      memref::ExpandShapeOp, memref::CollapseShapeOp, memref::TransposeOp,
      memref::ReshapeOp, memref::ViewOp, memref::ReinterpretCastOp>(op);
}

/// Returns the function of which `value` is an argument, if any.
static FunctionOpInterface getFunctionOf(Value value) {
  auto argument = dyn_cast_if_present<BlockArgument>(value);
  if (!argument || !argument.getOwner()->isEntryBlock())
    return nullptr;
  return dyn_cast<FunctionOpInterface>(argument.getOwner()->getParentOp());
}

static bool isNoAliasArgument(Value value) {
  FunctionOpInterface function = getFunctionOf(value);
  return function &&
         function.getArgAttr(cast<BlockArgument>(value).getArgNumber(),
                             "llvm.noalias");
}

std::string blameArguments(std::string reason, const View &a, const View &b) {
  auto isPlainArgument = [](const View &view) {
    return !view.storage && getFunctionOf(view.root);
  };
  if (a.root != b.root && isPlainArgument(a) && isPlainArgument(b))
    reason += ", as arguments without llvm.noalias may alias";
  return reason;
}

/// Whether the layout of `memref` gives each index an element of its own, if
/// its type tells.
static std::optional<bool> hasInjectiveLayout(Value memref) {
  auto type = dyn_cast<MemRefType>(memref.getType());
  if (!type)
    return std::nullopt;
  if (type.getLayout().isIdentity())
    return true;
  SmallVector<int64_t> strides;
  int64_t offset = 0;
  if (failed(type.getStridesAndOffset(strides, offset)))
    return false;
  if (!type.hasStaticShape() || llvm::any_of(strides, ShapedType::isDynamic))
    return std::nullopt;

  SmallVector<std::pair<int64_t, int64_t>> dims;
  for (auto [stride, size] : llvm::zip(strides, type.getShape()))
    if (size > 1)
      dims.emplace_back(std::abs(stride), size);
  llvm::sort(dims);
  int64_t reach = 0;
  for (auto [stride, size] : dims) {
    if (stride <= reach)
      return false;
    reach += stride * (size - 1);
  }
  return true;
}

View BufferAliases::getWhole(Value memref) {
  View view;
  view.base = memref;
  if (auto type = dyn_cast<MemRefType>(memref.getType()))
    for (unsigned dim : llvm::seq<unsigned>(type.getRank())) {
      view.box.push_back({0, bounds.getSize(memref, dim)});
      view.dims.push_back(dim);
    }
  return view;
}

View BufferAliases::getRootView(Value root) {
  View view = getWhole(root);
  view.root = root;
  view.isInjective = hasInjectiveLayout(root).value_or(isNoAliasArgument(root));
  Operation *op = root.getDefiningOp();
  if (auto global = dyn_cast_if_present<memref::GetGlobalOp>(op))
    view.storage = global.getNameAttr().getAsOpaquePointer();
  else if (isa_and_present<memref::AllocOp, memref::AllocaOp>(op) ||
           isNoAliasArgument(root))
    view.storage = root.getAsOpaquePointer();
  return view;
}

/// Whether all strides of `subview` are constants that a `Span` can hold.
static bool hasSimpleStrides(memref::SubViewOp subview, const View &source) {
  return llvm::all_of(
      llvm::zip(subview.getMixedStrides(), source.dims), [&](auto pair) {
        int64_t stride = getConstantIntValue(std::get<0>(pair)).value_or(0);
        return stride > 0 && llvm::isInt<11>(stride) &&
               llvm::isInt<11>(source.box[std::get<1>(pair)].stride);
      });
}

View BufferAliases::getDerivedView(Operation *op, const View &source) {
  Value result = op->getResult(0);
  if (isa<memref::CastOp, memref::AssumeAlignmentOp>(op) &&
      isa<MemRefType>(op->getOperand(0).getType()))
    return source;

  auto subview = dyn_cast<memref::SubViewOp>(op);
  if (subview && hasSimpleStrides(subview, source)) {
    View view = source;
    view.dims.clear();
    // `getDroppedDims` may abort on strides other than 1, and it does not
    // matter here which of two unit dimensions goes.
    llvm::SmallDenseSet<unsigned> dropped = *computeRankReductionMask(
        subview.getStaticSizes(), subview.getType().getShape());
    for (auto [i, range] : llvm::enumerate(
             llvm::zip(subview.getMixedOffsets(), subview.getMixedSizes(),
                       subview.getMixedStrides()))) {
      auto [offset, size, stride] = range;
      Span &span = view.box[source.dims[i]];
      span.offset = span.offset + bounds.get(offset) * span.stride;
      span.size = bounds.get(size);
      span.stride *= *getConstantIntValue(stride);
      if (!dropped.contains(i))
        view.dims.push_back(source.dims[i]);
    }
    return view;
  }

  View view = getWhole(result);
  view.storage = source.storage;
  view.root = source.root;
  // A reinterpret_cast starts again from the allocation's base address.
  bool reinterprets = isa<memref::ReinterpretCastOp>(op);
  view.outer = reinterprets ? nullptr : &source;
  view.isInjective = hasInjectiveLayout(result).value_or(
      source.isInjective && !reinterprets && !subview);
  return view;
}

const View &BufferAliases::getView(Value memref) {
  // Iterative, since nothing limits how long a chain of views is.
  SmallVector<Value> chain = {memref};
  while (!views.contains(chain.back()) &&
         isTracedView(chain.back().getDefiningOp()))
    chain.push_back(chain.back().getDefiningOp()->getOperand(0));

  const View *view = views.lookup(chain.back());
  if (view)
    chain.pop_back();
  for (Value value : llvm::reverse(chain))
    views[value] = view = &allViews.emplace_back(
        view ? getDerivedView(value.getDefiningOp(), *view)
             : getRootView(value));
  return *view;
}

void BufferAliases::forget(Operation *op) {
  auto forgetAll = [&](ValueRange values) {
    for (Value value : values) {
      views.erase(value);
      exposedRoots.erase(value);
      bounds.forget(value);
    }
  };
  op->walk([&](Operation *nested) { forgetAll(nested->getResults()); });
  op->walk([&](Block *block) { forgetAll(block->getArguments()); });
}

//===----------------------------------------------------------------------===//
// Accesses
//===----------------------------------------------------------------------===//

/// Calls `found` for each effect of `op` itself, with the operand that it is
/// on, or with null if it is on unknown memory.
static void forEachEffect(Operation *op,
                          function_ref<void(Access::Kind, OpOperand *)> found) {
  if (auto linalgOp = dyn_cast<linalg::LinalgOp>(op)) {
    for (OpOperand &operand : op->getOpOperands()) {
      if (!isMemRef(operand.get()))
        continue;
      bool isInit = linalgOp.isDpsInit(&operand);
      if (!isInit || linalgOp.payloadUsesValueFromOperand(&operand))
        found(Access::Read, &operand);
      if (isInit)
        found(Access::Write, &operand);
    }
    return;
  }
  // An assertion declares a write only so that it is not removed.
  if (isa<cf::AssertOp>(op))
    return;

  auto interface = dyn_cast<MemoryEffectOpInterface>(op);
  if (!interface) {
    if (!hasTrait<OpTrait::HasRecursiveMemoryEffects>(op)) {
      found(Access::Read, nullptr);
      found(Access::Write, nullptr);
    }
    return;
  }
  SmallVector<MemoryEffects::EffectInstance> effects;
  interface.getEffects(effects);
  for (const MemoryEffects::EffectInstance &effect : effects) {
    if (isa<MemoryEffects::Allocate>(effect.getEffect()))
      continue;
    auto *operand = effect.getEffectValue<OpOperand *>();
    found(isa<MemoryEffects::Read>(effect.getEffect())   ? Access::Read
          : isa<MemoryEffects::Free>(effect.getEffect()) ? Access::Free
                                                         : Access::Write,
          operand && isMemRef(operand->get()) ? operand : nullptr);
  }
}

SmallVector<Access> BufferAliases::getAccesses(Operation *op) {
  SmallVector<Access> accesses;
  op->walk<WalkOrder::PreOrder>([&](Operation *nested) {
    forEachEffect(nested, [&](Access::Kind kind, OpOperand *operand) {
      const View &view = operand ? getView(operand->get()) : anywhere;
      accesses.push_back({kind, &view, nested, operand});
    });
  });
  return accesses;
}

/// Whether `use` may let its memref be reached under another name.
static bool exposes(OpOperand &use) {
  Operation *user = use.getOwner();
  if (isa<memref::DimOp, memref::RankOp>(user))
    return false;
  if (llvm::any_of(user->getResultTypes(),
                   llvm::IsaPred<BaseMemRefType, TensorType>))
    return true;
  bool isDeclared = false;
  forEachEffect(user, [&](Access::Kind, OpOperand *operand) {
    isDeclared |= operand == &use;
  });
  return !isDeclared;
}

bool BufferAliases::isExposed(const View &view) {
  if (!view.storage || view.root.getDefiningOp<memref::GetGlobalOp>())
    return true;
  auto [exposed, isNew] = exposedRoots.try_emplace(view.root, false);
  SmallVector<Value> worklist(isNew, view.root);
  while (!worklist.empty())
    for (OpOperand &use : worklist.pop_back_val().getUses()) {
      if (isTracedView(use.getOwner()) && use.getOperandNumber() == 0)
        worklist.push_back(use.getOwner()->getResult(0));
      else if (exposes(use))
        return exposed->second = true;
    }
  return exposed->second;
}

//===----------------------------------------------------------------------===//
// Overlap
//===----------------------------------------------------------------------===//

bool BufferAliases::areDisjoint(const Span &a, const Span &b) const {
  Linear distance = b.offset - a.offset;
  bool interleave = distance.isConstant() &&
                    distance.constant % std::gcd(a.stride, b.stride) != 0;
  return interleave || bounds.isAtMost(a.getEnd(), b.offset) ||
         bounds.isAtMost(b.getEnd(), a.offset);
}

static SmallVector<const View *> getEnclosingViews(const View &view) {
  SmallVector<const View *> enclosing = {&view};
  while (enclosing.back()->outer && enclosing.size() <= kMaxReshapes)
    enclosing.push_back(enclosing.back()->outer);
  return enclosing;
}

/// Whether `view` is of storage that no argument but its own can name: an
/// allocation, which is younger than they are, or a marked argument.
static bool isApartFromArguments(const View &view) {
  return view.storage && !view.root.getDefiningOp<memref::GetGlobalOp>();
}

bool BufferAliases::mayOverlap(const View &a, const View &b) {
  if (a.root != b.root && ((getFunctionOf(a.root) && isApartFromArguments(b)) ||
                           (getFunctionOf(b.root) && isApartFromArguments(a))))
    return false;
  if (a.storage != b.storage)
    return !(a.storage && b.storage) && isExposed(a) && isExposed(b);
  for (const View *x : getEnclosingViews(a))
    for (const View *y : getEnclosingViews(b))
      if (x->base == y->base && x->isInjective)
        for (auto [first, second] : llvm::zip(x->box, y->box))
          if (areDisjoint(first, second))
            return false;
  return true;
}

/// Whether each iteration of `op` reads through `input` just the element that
/// it, and no other iteration, writes through `init`.
static bool isSameElement(linalg::LinalgOp op, const Access &input,
                          const Access &init) {
  if (input.op != op || input.modifies() || !input.view->isSameAs(*init.view))
    return false;
  AffineMap map = op.getMatchingIndexingMap(init.operand);
  return map == op.getMatchingIndexingMap(input.operand) &&
         map.isProjectedPermutation(/*allowZeroInResults=*/true) &&
         getUnusedDimsBitVector(map).none();
}

std::optional<Refusal> BufferAliases::whyNotReorder(linalg::LinalgOp op) {
  SmallVector<Access> accesses = getAccesses(op);
  for (const Access &write : accesses) {
    if (!write.modifies())
      continue;
    if (write.op != op)
      return Refusal{"its body may write to memory", write.op};
    if (!write.view->isInjective)
      return Refusal{"its output's layout may repeat an element"};
    for (const Access &other : accesses)
      if (other.operand != write.operand &&
          mayOverlap(*write.view, *other.view) &&
          !isSameElement(op, other, write))
        return Refusal{
            blameArguments("its output may overlap another buffer that it uses",
                           *write.view, *other.view)};
  }
  return std::nullopt;
}

} // namespace mlir::linfuse
