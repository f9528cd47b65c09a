//===- CategoryOps.cpp - Into linalg.elementwise and linalg.contract ------===//

#include "linfuse/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Linalg/Utils/Utils.h"
#include "mlir/IR/PatternMatch.h"
#include "llvm/ADT/StringSwitch.h"

namespace mlir::linfuse {
#define GEN_PASS_DEF_FOLDBROADCASTSPASS
#define GEN_PASS_DEF_GENERICTOCATEGORYPASS
#include "linfuse/Passes.h.inc"

using linalg::ElementwiseKind;
using linalg::GenericOp;

static bool hasProjectedMaps(linalg::LinalgOp op) {
  return llvm::all_of(op.getIndexingMapsArray(), [](AffineMap map) {
    return map.isProjectedPermutation();
  });
}

/// Reads `input` from the source of the broadcast or transpose that makes it.
static bool foldIntoMap(linalg::ElementwiseOp op, OpOperand &input) {
  auto copy = input.get().getDefiningOp<linalg::LinalgOp>();
  if (!isa_and_present<linalg::BroadcastOp, linalg::TransposeOp>(copy))
    return false;
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  SmallVector<AffineMap> theirs = copy.getIndexingMapsArray();
  AffineMap &map = maps[input.getOperandNumber()];
  map = theirs[0].compose(inversePermutation(theirs[1])).compose(map);
  if (!inversePermutation(concatAffineMaps(maps, op.getContext())))
    return false; // Some loop would be left without a size.
  op.setIndexingMapsAttr(Builder(op).getAffineMapArrayAttr(maps));
  input.set(copy.getDpsInputs().front());
  if (copy->use_empty())
    copy->erase();
  return true;
}

/// Returns the kind whose body is exactly `scalar`.
static std::optional<ElementwiseKind> getKind(Operation *scalar) {
  // On booleans, these kinds stand for logical ops or are not defined.
  if (scalar->getResult(0).getType().isInteger(1))
    return std::nullopt;
  return llvm::StringSwitch<std::optional<ElementwiseKind>>(
             scalar->getName().getStringRef())
      .Case("math.exp", ElementwiseKind::exp)
      .Case("math.log", ElementwiseKind::log)
      .Case("math.absf", ElementwiseKind::abs)
      .Case("math.ceil", ElementwiseKind::ceil)
      .Case("math.floor", ElementwiseKind::floor)
      .Case("arith.negf", ElementwiseKind::negf)
      .Case("math.round", ElementwiseKind::round)
      .Case("math.sqrt", ElementwiseKind::sqrt)
      .Case("math.rsqrt", ElementwiseKind::rsqrt)
      .Case("math.tanh", ElementwiseKind::tanh)
      .Case("math.erf", ElementwiseKind::erf)
      .Case("math.powf", ElementwiseKind::powf)
      .Cases({"arith.addf", "arith.addi", "complex.add"}, ElementwiseKind::add)
      .Cases({"arith.subf", "arith.subi", "complex.sub"}, ElementwiseKind::sub)
      .Cases({"arith.mulf", "arith.muli", "complex.mul"}, ElementwiseKind::mul)
      .Cases({"arith.divf", "arith.divsi", "complex.div"}, ElementwiseKind::div)
      .Case("arith.divui", ElementwiseKind::div_unsigned)
      .Cases({"arith.maximumf", "arith.maxsi"}, ElementwiseKind::max_signed)
      .Cases({"arith.minimumf", "arith.minsi"}, ElementwiseKind::min_signed)
      .Case("arith.maxui", ElementwiseKind::max_unsigned)
      .Case("arith.minui", ElementwiseKind::min_unsigned)
      .Case("arith.select", ElementwiseKind::select)
      .Default(std::nullopt);
}

static bool isPlainScalar(Type type) {
  return type.isSignlessInteger() || isa<FloatType, ComplexType>(type);
}

static void toElementwise(RewriterBase &rewriter, GenericOp op,
                          Operation *scalar) {
  std::optional<ElementwiseKind> kind = getKind(scalar);
  if (!kind || op.getBlock()->getOperations().size() != 2)
    return;
  SmallVector<Value> inputs;
  SmallVector<AffineMap> maps;
  for (Value value : scalar->getOperands()) {
    auto *argument = llvm::find(op.getRegionInputArgs(), value);
    if (argument == op.getRegionInputArgs().end())
      return;
    OpOperand *input = op.getMatchingOpOperand(*argument);
    inputs.push_back(input->get());
    maps.push_back(op.getMatchingIndexingMap(input));
  }
  if (*kind == ElementwiseKind::mul && inputs[0] == inputs[1] &&
      maps[0] == maps[1] && isa<arith::MulFOp>(scalar)) {
    kind = ElementwiseKind::square;
    inputs.pop_back();
    maps.pop_back();
  }
  maps.push_back(op.getIndexingMapsArray().back());
  if (maps.back().isPermutation())
    rewriter.replaceOpWithNewOp<linalg::ElementwiseOp>(
        op, inputs, op.getOutputs(),
        rewriter.getAttr<linalg::ElementwiseKindAttr>(*kind),
        rewriter.getAffineMapArrayAttr(maps));
}

/// Returns the input of which `factor` is the element, or that converted.
/// Notes whether the conversion is signed or unsigned.
static Value lookThroughCast(Value factor, bool &isSigned, bool &isUnsigned) {
  Operation *cast = factor.getDefiningOp();
  isSigned |= isa_and_present<arith::ExtSIOp, arith::SIToFPOp>(cast);
  isUnsigned |= isa_and_present<arith::ExtUIOp, arith::UIToFPOp>(cast);
  return isa_and_present<arith::ExtSIOp, arith::SIToFPOp, arith::ExtUIOp,
                         arith::UIToFPOp, arith::ExtFOp>(cast)
             ? cast->getOperand(0)
             : factor;
}

static void toContract(RewriterBase &rewriter, GenericOp op, Operation *sum) {
  Value total = op.getRegionOutputArgs().front();
  if (op.getNumDpsInputs() != 2 || getKind(sum) != ElementwiseKind::add ||
      !llvm::is_contained(sum->getOperands(), total) ||
      !linalg::isaContractionOpInterface(op))
    return;
  Operation *product =
      sum->getOperand(sum->getOperand(0) == total).getDefiningOp();
  if (!product || getKind(product) != ElementwiseKind::mul)
    return;
  bool isSigned = false, isUnsigned = false;
  SmallVector<Value> factors;
  size_t used = 3;
  for (Value factor : product->getOperands()) {
    factors.push_back(lookThroughCast(factor, isSigned, isUnsigned));
    used += factors.back() != factor;
  }
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  // In a contract, the maps alone say which loops reduce, and each is shared.
  for (auto [loop, kind] : llvm::enumerate(op.getIteratorTypesArray())) {
    auto uses = [loop = loop](AffineMap map) {
      return map.isFunctionOfDim(loop);
    };
    if (llvm::count_if(maps, uses) < 2 ||
        uses(maps.back()) != linalg::isParallelIterator(kind))
      return;
  }
  if ((isSigned && isUnsigned) ||
      op.getBlock()->getOperations().size() != used ||
      !std::is_permutation(factors.begin(), factors.end(),
                           op.getRegionInputArgs().begin()))
    return;
  SmallVector<NamedAttribute> cast;
  if (isUnsigned)
    cast.emplace_back("cast", rewriter.getAttr<linalg::TypeFnAttr>(
                                  linalg::TypeFn::cast_unsigned));
  rewriter.replaceOpWithNewOp<linalg::ContractOp>(
      op, op.getResultTypes(), op.getInputs(), op.getOutputs(),
      op.getIndexingMaps(), cast);
}

namespace {
struct FoldBroadcastsPass : impl::FoldBroadcastsPassBase<FoldBroadcastsPass> {
  void runOnOperation() override {
    getOperation()->walk([](linalg::ElementwiseOp op) {
      for (OpOperand *input : op.getDpsInputOperands())
        while (foldIntoMap(op, *input))
          ;
    });
  }
};

struct GenericToCategoryPass
    : impl::GenericToCategoryPassBase<GenericToCategoryPass> {
  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    getOperation()->walk([&](GenericOp op) {
      if (op.getNumDpsInits() != 1 || !hasProjectedMaps(op) ||
          !llvm::all_of(op.getBlock()->getArgumentTypes(), isPlainScalar))
        return;
      Operation *last =
          op.getBlock()->getTerminator()->getOperand(0).getDefiningOp();
      if (!last || last->getBlock() != op.getBlock())
        return;
      rewriter.setInsertionPoint(op);
      if (op.getNumReductionLoops() == 0)
        toElementwise(rewriter, op, last);
      else
        toContract(rewriter, op, last);
    });
  }
};
} // namespace
} // namespace mlir::linfuse
