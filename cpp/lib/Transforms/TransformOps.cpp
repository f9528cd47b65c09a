//===- TransformOps.cpp - The three fusions as Transform ops --------------===//

#include "linfuse/Fusion.h"
#include "linfuse/Registration.h"
#include "linfuse/Schedule.h"
#include "linfuse/Tiling.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Transform/IR/TransformDialect.h"
#include "mlir/Dialect/Transform/Interfaces/TransformInterfaces.h"

#define GET_OP_CLASSES
#include "linfuse/TransformOps.h.inc"
#define GET_OP_CLASSES
#include "linfuse/TransformOps.cpp.inc"

namespace mlir::linfuse {
using linalg::LinalgOp;
using transform::TransformResults;
using transform::TransformRewriter;
using transform::TransformState;

namespace {
/// Has handles follow their ops, and collects the ops for the results.
struct Follower : FusionListener, TransformState::Extension {
  template <typename Op>
  Follower(Op op, TransformState &state)
      : FusionListener(op.getRemarks()), TransformState::Extension(state),
        targets(state.getPayloadOps(op.getTarget())) {}

  void notifySuccessor(Operation *op, Operation *successor) override {
    for (auto *ops : {&targets, &fused})
      llvm::replace(*ops, op, successor);
    // These fail only if there is no handle. One that lost its last value
    // would abort the interpreter when used, so each value gets some heir.
    for (auto [number, result] : llvm::enumerate(op->getResults()))
      (void)replacePayloadValue(result, number < successor->getNumResults()
                                            ? successor->getResult(number)
                                            : op->getOperands().back());
    (void)replacePayloadOp(op, successor);
  }
  void notifyFused(Operation *op) override { fused.push_back(op); }
  void notifyTiled(Operation *loop) override { loops.push_back(loop); }

  SmallVector<Operation *> targets, loops, fused;
};
} // namespace

/// Returns what is wrong with `targets`, of which only anchors are Linalg ops.
static std::optional<std::string> whyNotTargets(ArrayRef<Operation *> targets,
                                                bool takesAnchors) {
  DenseSet<Operation *> all(llvm::from_range, targets);
  if (all.size() != targets.size())
    return "the handle has an op twice";
  for (Operation *target : targets) {
    for (Operation *op = target->getParentOp(); op; op = op->getParentOp())
      if (all.contains(op))
        return "one target is inside another";
    if (takesAnchors && isa<LinalgOp>(target)) {
      if (std::optional<Refusal> refusal = whyNotAnchor(target))
        return "the target cannot be tiled, since " + refusal->reason;
    } else if (target->getNumRegions() == 0 || isa<LinalgOp>(target)) {
      return "the target has to hold the ops to fuse, as a function does";
    }
  }
  return std::nullopt;
}

using Sizes = SmallVector<int64_t>;

/// Sets `sizes` to those of each target, or returns what is wrong with them.
template <typename Op>
static std::optional<std::string> whyNotSizes(Op op, TransformState &state,
                                              ArrayRef<Operation *> targets,
                                              SmallVector<Sizes> &sizes) {
  for (auto [number, target] : llvm::enumerate(targets)) {
    auto parameter = op.getDynamicSizes().begin();
    for (int64_t &size : sizes.emplace_back(op.getTileSizes())) {
      if (ShapedType::isStatic(size))
        continue;
      ArrayRef<Attribute> values = state.getParams(*parameter++);
      if (values.size() != 1 && values.size() != targets.size())
        return "a parameter has to have one size, or one for each target";
      auto integer = dyn_cast<IntegerAttr>(values[number % values.size()]);
      size = integer ? integer.getValue().trySExtValue().value_or(-1) : -1;
    }
    if (!llvm::all_of(sizes.back(), isTileSize))
      return "tile sizes go from 0 to 2^31 - 1";
    auto anchor = dyn_cast<LinalgOp>(target);
    if (anchor && sizes.back().size() > anchor.getNumLoops())
      return "the target has fewer loops than there are tile sizes";
  }
  return std::nullopt;
}

template <typename Op>
static LogicalResult verifySizes(Op op) {
  size_t places = llvm::count_if(op.getTileSizes(), ShapedType::isDynamic);
  if (places != op.getDynamicSizes().size())
    return op.emitOpError("needs a parameter for each dynamic tile size");
  return success();
}

DiagnosedSilenceableFailure
FuseElementwiseOp::apply(TransformRewriter &rewriter, TransformResults &results,
                         TransformState &state) {
  Follower follower(*this, state);
  if (auto error = whyNotTargets(follower.targets, /*takesAnchors=*/false))
    return emitSilenceableError() << *error;
  for (Operation *target : follower.targets)
    fuseElementwise(rewriter, target, {}, follower);
  results.set((*this)->getOpResult(0), follower.targets);
  return DiagnosedSilenceableFailure::success();
}

LogicalResult TileAndFuseOp::verify() {
  if (getNumResults() != 1 && getNumResults() != 3)
    return emitOpError("has one result, or three with the loops and fused ops");
  return verifySizes(*this);
}

DiagnosedSilenceableFailure TileAndFuseOp::apply(TransformRewriter &rewriter,
                                                 TransformResults &results,
                                                 TransformState &state) {
  Follower follower(*this, state);
  SmallVector<Sizes> sizes;
  auto error = whyNotTargets(follower.targets, /*takesAnchors=*/true);
  if (error || (error = whyNotSizes(*this, state, follower.targets, sizes)))
    return emitSilenceableError() << *error;

  // All anchors get their sizes first, so that none takes another as producer.
  for (auto [target, own] : llvm::zip(follower.targets, sizes)) {
    if (failed(verifySchedules(target, {})))
      return DiagnosedSilenceableFailure::definiteFailure();
    auto anchor = dyn_cast<LinalgOp>(target);
    if (!anchor || (own.empty() && anchor->hasAttr(kTileSizesAttr)))
      continue;
    own.resize(anchor.getNumLoops(), 0);
    Attribute schedule = rewriter.getDenseI64ArrayAttr(own);
    rewriter.modifyOpInPlace(
        anchor, [&] { anchor->setAttr(kTileSizesAttr, schedule); });
  }
  for (auto [target, own] : llvm::zip(follower.targets, sizes)) {
    if (!isa<LinalgOp>(target))
      (void)tileAndFuse(rewriter, target, own, follower); // Verified above.
    else if (target->hasAttr(kTileSizesAttr)) // Or it was in another's group.
      tileAndFuseAnchor(rewriter, target, follower);
  }
  for (auto [result, ops] :
       llvm::zip((*this)->getOpResults(),
                 std::array{follower.targets, follower.loops, follower.fused}))
    results.set(result, ops);
  return DiagnosedSilenceableFailure::success();
}

LogicalResult FuseBuffersOp::verify() { return verifySizes(*this); }

DiagnosedSilenceableFailure FuseBuffersOp::apply(TransformRewriter &rewriter,
                                                 TransformResults &results,
                                                 TransformState &state) {
  Follower follower(*this, state);
  SmallVector<Sizes> sizes;
  auto error = whyNotTargets(follower.targets, /*takesAnchors=*/false);
  if (error || (error = whyNotSizes(*this, state, follower.targets, sizes)))
    return emitSilenceableError() << *error;
  for (auto [target, own] : llvm::zip(follower.targets, sizes))
    if (failed(fuseBuffers(rewriter, target, own, follower)))
      return DiagnosedSilenceableFailure::definiteFailure();
  results.set((*this)->getOpResult(0), follower.targets);
  return DiagnosedSilenceableFailure::success();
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
