//===- Match.cpp - Predicates on structured ops ---------------------------===//

#include "linfuse/Match.h"

#include "linfuse/Traits.h"

#include "mlir/Analysis/SliceAnalysis.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/Utils/Utils.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/AffineExprVisitor.h"
#include "mlir/IR/TensorEncoding.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::linfuse {
using linalg::LinalgOp;

Mismatch whyNotIterator(LinalgOp op, unsigned loop, utils::IteratorType kind) {
  utils::IteratorType found = op.getIteratorTypesArray()[loop];
  if (found == kind)
    return std::nullopt;
  return llvm::formatv("its loop {0} is {1}, not {2}", loop,
                       stringifyEnum(found), stringifyEnum(kind));
}

Mismatch whyNotPermutation(LinalgOp op, OpOperand &operand, bool projected) {
  AffineMap map = op.getMatchingIndexingMap(&operand);
  if (projected ? map.isProjectedPermutation() : map.isPermutation())
    return std::nullopt;
  return llvm::formatv("its map {0} is not a {1}permutation", map,
                       projected ? "projected " : "");
}

Mismatch whyNotReduction(LinalgOp op, unsigned init) {
  if (init >= op.getNumDpsInits())
    return llvm::formatv("it has no init {0}", init);
  SmallVector<Operation *> combiners;
  if (!matchReduction(op.getRegionOutputArgs(), init, combiners))
    return llvm::formatv("its body does not reduce into init {0}", init);
  if (combiners.size() != 1)
    return llvm::formatv("its body updates init {0} with several ops", init);
  return std::nullopt;
}

Mismatch whyNotPassthrough(LinalgOp op) {
  if (llvm::equal(op.getBlock()->getTerminator()->getOperands(),
                  op.getRegionInputArgs()))
    return std::nullopt;
  return "its body does not yield just its inputs, in order";
}

Mismatch whyNotElementwise(LinalgOp op) {
  if (linalg::isElementwise(op))
    return std::nullopt;
  if (op.getNumReductionLoops() != 0)
    return "it is a reduction";
  return "its maps are not projected permutations, or its body is not made of "
         "scalar elementwise ops";
}

static bool
hasContractionBody(LinalgOp op,
                   function_ref<bool(Operation *, Operation *)> arePair) {
  if (op.getNumDpsInputs() != 2 || op.getNumDpsInits() != 1)
    return false;
  // Upstream looks through unary ops to the last one, and expects to find one.
  Value last = op.getBlock()->getTerminator()->getOperand(0);
  while (last.getDefiningOp() && last.getDefiningOp()->getNumOperands() == 1)
    last = last.getDefiningOp()->getOperand(0);
  return last.getDefiningOp() &&
         linalg::detail::isContractionBody(*op.getBlock(), arePair);
}

Mismatch whyNotContraction(LinalgOp op, StringRef elementwise,
                           StringRef reduction) {
  if (hasContractionBody(op, [&](Operation *first, Operation *second) {
        return first->getName().getStringRef() == elementwise &&
               second->getName().getStringRef() == reduction;
      }))
    return std::nullopt;
  return llvm::formatv("its body is not {0}(init, {1}(a, b))", reduction,
                       elementwise);
}

bool isContraction(LinalgOp op) {
  return op.getNumReductionLoops() != 0 && op.hasOnlyProjectedPermutations() &&
         hasContractionBody(op, [](Operation *, Operation *) { return true; });
}

Mismatch whyNotPure(LinalgOp op) {
  WalkResult walk = op.getBlock()->walk([](Operation *nested) {
    bool isHarmless = isa<cf::AssertOp>(nested) ||
                      hasTrait<OpTrait::HasRecursiveMemoryEffects>(nested) ||
                      isMemoryEffectFree(nested);
    return isHarmless ? WalkResult::advance() : WalkResult::interrupt();
  });
  return walk.wasInterrupted() ? Mismatch("its body accesses memory")
                               : std::nullopt;
}

/// Whether folding a `memref.dim` of `value` may abort, as it does in MLIR 22
/// if it has to tell two unit dimensions of a subview apart by their strides.
static bool hasUnsafeSizes(Value value) {
  auto subview = value.getDefiningOp<memref::SubViewOp>();
  return subview && !subview.hasUnitStride() &&
         !subview.getType().hasStaticShape() &&
         llvm::is_contained(subview.getType().getShape(), 1) &&
         subview.getType().getRank() != subview.getSourceType().getRank();
}

Mismatch whyNotSliceable(LinalgOp op) {
  if (llvm::any_of(op->getOperands(), hasUnsafeSizes))
    return "an operand is a strided subview that drops one of its unit sizes";
  for (Type type : op->getOperandTypes()) {
    auto shaped = dyn_cast<ShapedType>(type);
    // The verifier takes even an offset of 0 to be out of bounds there.
    if (shaped && llvm::is_contained(shaped.getShape(), 0))
      return "an operand has a size of 0";
    if (auto memref = dyn_cast<MemRefType>(type); memref && !memref.isStrided())
      return "an operand's layout is not strided";
    // Such as a sparse one. Any other encoding is a label, which slices keep.
    if (auto tensor = dyn_cast<RankedTensorType>(type);
        tensor &&
        isa_and_present<VerifiableTensorEncoding>(tensor.getEncoding()))
      return "an operand's encoding has rules of its own";
  }
  return std::nullopt;
}

std::optional<SmallVector<int64_t>> getIncreasingTerms(AffineExpr subscript,
                                                       unsigned numLoops) {
  SimpleAffineExprFlattener flattener(numLoops, /*numSymbols=*/0);
  if (failed(flattener.walkPostOrder(subscript)) || flattener.numLocals != 0 ||
      *llvm::min_element(flattener.operandExprStack.back()) < 0)
    return std::nullopt;
  return llvm::to_vector(flattener.operandExprStack.back());
}

bool coversInit(LinalgOp op, OpOperand &init) {
  AffineMap map = op.getMatchingIndexingMap(&init);
  if (!map.isProjectedPermutation(/*allowZeroInResults=*/true))
    return false;
  for (auto [expr, size] : llvm::zip(map.getResults(), op.getShape(&init)))
    if (isa<AffineConstantExpr>(expr) && size != 1)
      return false;
  for (auto [loop, trips] : llvm::enumerate(op.getStaticLoopRanges()))
    if (!map.isFunctionOfDim(loop) && trips <= 0)
      return false;
  return true;
}

} // namespace mlir::linfuse
