//===- CategoryOps.cpp - Into linalg.elementwise and linalg.contract ------===//

#include "linfuse/Patterns.h"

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

/// Reads an input from the source of the broadcast or transpose that makes it.
static LogicalResult foldIntoMap(linalg::ElementwiseOp op,
                                 PatternRewriter &rewriter) {
  for (OpOperand *input : op.getDpsInputOperands()) {
    auto copy = input->get().getDefiningOp<linalg::LinalgOp>();
    if (!isa_and_present<linalg::BroadcastOp, linalg::TransposeOp>(copy))
      continue;
    SmallVector<AffineMap> maps = op.getIndexingMapsArray();
    SmallVector<AffineMap> theirs = copy.getIndexingMapsArray();
    AffineMap &map = maps[input->getOperandNumber()];
    map = theirs[0].compose(inversePermutation(theirs[1])).compose(map);
    if (!inversePermutation(concatAffineMaps(maps, op.getContext()))) {
      (void)rewriter.notifyMatchFailure(copy, "only it gives a loop its size");
      continue;
    }
    rewriter.modifyOpInPlace(op, [&] {
      op.setIndexingMapsAttr(rewriter.getAffineMapArrayAttr(maps));
      input->set(copy.getDpsInputs().front());
    });
    if (copy->use_empty())
      rewriter.eraseOp(copy);
    return success();
  }
  return failure();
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

/// This and `toContract` return null, and build nothing, if no op is the same.
static Operation *toElementwise(OpBuilder &builder, GenericOp op,
                                Operation *scalar) {
  std::optional<ElementwiseKind> kind = getKind(scalar);
  if (!kind || op.getBlock()->getOperations().size() != 2)
    return nullptr;
  SmallVector<Value> inputs;
  SmallVector<AffineMap> maps;
  for (Value value : scalar->getOperands()) {
    auto *argument = llvm::find(op.getRegionInputArgs(), value);
    if (argument == op.getRegionInputArgs().end())
      return nullptr;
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
  if (!maps.back().isPermutation())
    return nullptr;
  return linalg::ElementwiseOp::create(
      builder, op.getLoc(), inputs, op.getOutputs(),
      builder.getAttr<linalg::ElementwiseKindAttr>(*kind),
      builder.getAffineMapArrayAttr(maps));
}

/// Returns the input of which `operand` is the element, or that converted.
/// Notes whether the conversion is signed or unsigned.
static Value lookThroughCast(Value operand, bool &isSigned, bool &isUnsigned) {
  Operation *cast = operand.getDefiningOp();
  isSigned |= isa_and_present<arith::ExtSIOp, arith::SIToFPOp>(cast);
  isUnsigned |= isa_and_present<arith::ExtUIOp, arith::UIToFPOp>(cast);
  return isa_and_present<arith::ExtSIOp, arith::SIToFPOp, arith::ExtUIOp,
                         arith::UIToFPOp, arith::ExtFOp>(cast)
             ? cast->getOperand(0)
             : operand;
}

static Operation *toContract(OpBuilder &builder, GenericOp op, Operation *sum) {
  Value total = op.getRegionOutputArgs().front();
  if (op.getNumDpsInputs() != 2 || getKind(sum) != ElementwiseKind::add ||
      !llvm::is_contained(sum->getOperands(), total) ||
      !linalg::isaContractionOpInterface(op))
    return nullptr;
  Operation *product =
      sum->getOperand(sum->getOperand(0) == total).getDefiningOp();
  if (!product || getKind(product) != ElementwiseKind::mul)
    return nullptr;
  bool isSigned = false, isUnsigned = false;
  SmallVector<Value> operands;
  size_t used = 3;
  for (Value operand : product->getOperands()) {
    operands.push_back(lookThroughCast(operand, isSigned, isUnsigned));
    used += operands.back() != operand;
  }
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  // In a contract, the maps alone say which loops reduce, and each is shared.
  for (auto [loop, kind] : llvm::enumerate(op.getIteratorTypesArray())) {
    auto uses = [loop = loop](AffineMap map) {
      return map.isFunctionOfDim(loop);
    };
    if (llvm::count_if(maps, uses) < 2 ||
        uses(maps.back()) != linalg::isParallelIterator(kind))
      return nullptr;
  }
  if ((isSigned && isUnsigned) ||
      op.getBlock()->getOperations().size() != used ||
      !std::is_permutation(operands.begin(), operands.end(),
                           op.getRegionInputArgs().begin()))
    return nullptr;
  SmallVector<NamedAttribute> cast;
  if (isUnsigned)
    cast.emplace_back("cast", builder.getAttr<linalg::TypeFnAttr>(
                                  linalg::TypeFn::cast_unsigned));
  return linalg::ContractOp::create(builder, op.getLoc(), op.getResultTypes(),
                                    op.getInputs(), op.getOutputs(),
                                    op.getIndexingMaps(), cast);
}

static LogicalResult toCategory(GenericOp op, PatternRewriter &rewriter) {
  auto refuse = [&](const char *reason) {
    return rewriter.notifyMatchFailure(op, reason);
  };
  if (op.getLibraryCall())
    return refuse("it stands for a library call");
  if (op.getNumDpsInits() != 1)
    return refuse("it does not have exactly one init");
  if (!linalg::LinalgOp(op).hasOnlyProjectedPermutations())
    return refuse("its maps are not projected permutations");
  if (!llvm::all_of(op.getBlock()->getArgumentTypes(), isPlainScalar))
    return refuse("an element is no signless integer, float or complex number");
  Operation *last =
      op.getBlock()->getTerminator()->getOperand(0).getDefiningOp();
  if (!last || last->getBlock() != op.getBlock())
    return refuse("its body computes nothing");
  bool reduces = op.getNumReductionLoops() != 0;
  Operation *category = reduces ? toContract(rewriter, op, last)
                                : toElementwise(rewriter, op, last);
  if (!category)
    return refuse(reduces ? "no linalg.contract has its body and maps"
                          : "no linalg.elementwise has its body and maps");
  rewriter.modifyOpInPlace(category, [&] {
    for (NamedAttribute attribute : op->getDiscardableAttrs())
      category->setDiscardableAttr(attribute.getName(), attribute.getValue());
  });
  rewriter.replaceOp(op, category);
  return success();
}

void populateFoldBroadcastsPatterns(RewritePatternSet &patterns) {
  patterns.add(foldIntoMap);
}

void populateGenericToCategoryPatterns(RewritePatternSet &patterns) {
  patterns.add(toCategory);
}

namespace {
/// Makes a remark of each reason that a pattern gives. The passes apply their
/// patterns themselves, since a driver would also fold and erase other ops.
struct Remarks : RewriterBase::Listener {
  explicit Remarks(StringRef prefix) : prefix(prefix) {}
  void notifyMatchFailure(Location loc,
                          function_ref<void(Diagnostic &)> explain) override {
    InFlightDiagnostic remark = emitRemark(loc) << prefix;
    explain(*remark.getUnderlyingDiagnostic());
  }
  StringRef prefix;
};

struct FoldBroadcastsPass : impl::FoldBroadcastsPassBase<FoldBroadcastsPass> {
  using Base::Base;
  void runOnOperation() override {
    Remarks listener("not folded: ");
    PatternRewriter rewriter(&getContext());
    rewriter.setListener(remarks ? &listener : nullptr);
    SmallVector<linalg::ElementwiseOp> ops;
    getOperation()->walk([&](linalg::ElementwiseOp op) { ops.push_back(op); });
    for (linalg::ElementwiseOp op : ops)
      while (succeeded(foldIntoMap(op, rewriter)))
        ++numFolded;
  }
};

struct GenericToCategoryPass
    : impl::GenericToCategoryPassBase<GenericToCategoryPass> {
  using Base::Base;
  void runOnOperation() override {
    Remarks listener("not converted: ");
    PatternRewriter rewriter(&getContext());
    rewriter.setListener(remarks ? &listener : nullptr);
    getOperation()->walk([&](GenericOp op) {
      rewriter.setInsertionPoint(op);
      if (succeeded(toCategory(op, rewriter)))
        ++numConverted;
    });
  }
};
} // namespace
} // namespace mlir::linfuse
