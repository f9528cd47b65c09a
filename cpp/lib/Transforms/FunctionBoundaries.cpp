//===- FunctionBoundaries.cpp - The buffers that cross calls --------------===//

#include "linfuse/Bufferize.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::linfuse;

/// On a module: the function that is called from outside MLIR, where a memref
/// is a value like a tensor.
static constexpr StringLiteral kEntryAttr = "linfuse.entry";

/// Returns the result that `attribute` names, if `argument` can hold it.
static std::optional<unsigned> findDonee(func::FuncOp function, Type argument,
                                         Attribute attribute) {
  auto number = dyn_cast<IntegerAttr>(attribute);
  if (!number || number.getValue().uge(function.getNumResults()))
    return std::nullopt;
  unsigned result = number.getValue().getZExtValue();
  auto from = dyn_cast<RankedTensorType>(argument);
  auto to = dyn_cast<ShapedType>(function.getResultTypes()[result]);
  if (!from || !isa_and_present<RankedTensorType, MemRefType>(to) ||
      from.getElementType() != to.getElementType() ||
      failed(verifyCompatibleShape(from, to)))
    return std::nullopt;
  return result;
}

LogicalResult FunctionBoundaries::initialize(ModuleOp root) {
  for (func::FuncOp function : collect<func::FuncOp>(root)) {
    if (!isa<ModuleOp>(function->getParentOp()))
      continue;
    Signature &signature = signatures[function];
    signature.type = function.getFunctionType();
    bool isEntry = function->getParentOp()->getAttr(kEntryAttr) ==
                   function.getSymNameAttr();
    for (Type type : function.getResultTypes())
      signature.isNew.push_back(isa<TensorType>(type) ||
                                (isEntry && isa<MemRefType>(type)));
    for (auto [number, type] : llvm::enumerate(function.getArgumentTypes())) {
      Attribute donated = function.getArgAttr(number, kDonatedAttr);
      if (!donated || isa<MemRefType>(type))
        continue;
      std::optional<unsigned> result = findDonee(function, type, donated);
      if (!isEntry || !result ||
          !signature.inPlace.try_emplace(*result, number).second)
        return function.emitError()
               << "argument " << number << " has '" << kDonatedAttr
               << "', so it has to be a tensor of the function that '"
               << kEntryAttr
               << "' names, and the only one to name a result of its type";
    }
  }
  return success();
}

bool FunctionBoundaries::mayReturnArgument(func::FuncOp function) {
  const Signature &signature = signatures[function];
  return !signature.inPlace.empty() ||
         (!function.isPublic() && llvm::is_contained(signature.isNew, true));
}

const FunctionBoundaries::Signature *
FunctionBoundaries::getCallee(func::CallOp call) {
  auto known = signatures.find(call.resolveCallableInTable(&symbols));
  return known == signatures.end() ? nullptr : &known->second;
}

/// Whether `view` has all the elements of `buffer`, in the same order.
static bool isReshapeOf(Value view, Value buffer) {
  SetVector<Value> sources;
  sources.insert(view);
  for (size_t i = 0; i < sources.size(); ++i) {
    Value source = sources[i];
    if (source == buffer)
      continue;
    auto result = dyn_cast<OpResult>(source);
    auto argument = dyn_cast<BlockArgument>(source);
    Operation *op =
        result ? result.getOwner() : argument.getOwner()->getParentOp();
    if (auto loop = dyn_cast<scf::ForOp>(op)) {
      unsigned number =
          result ? result.getResultNumber() : argument.getArgNumber() - 1;
      sources.insert(loop.getInitArgs()[number]);
      sources.insert(loop.getYieldedValues()[number]);
    } else if (auto branch = dyn_cast<scf::IfOp>(op)) {
      sources.insert(branch.thenYield().getOperand(result.getResultNumber()));
      sources.insert(branch.elseYield().getOperand(result.getResultNumber()));
    } else if (isa<memref::CastOp, memref::CollapseShapeOp,
                   memref::ExpandShapeOp>(op)) {
      sources.insert(op->getOperand(0));
    } else {
      return false;
    }
  }
  return true;
}

void FunctionBoundaries::placeResults(RewriterBase &rewriter,
                                      func::FuncOp function) {
  for (func::CallOp call : collect<func::CallOp>(function))
    if (const Signature *callee = getCallee(call))
      for (auto [result, argument] : callee->inPlace)
        rewriter.replaceAllUsesWith(call.getResult(result),
                                    call.getOperand(argument));

  Signature &signature = signatures[function];
  SmallVector<Type> types(function.getResultTypes());
  for (auto terminator : function.getOps<func::ReturnOp>()) {
    rewriter.setInsertionPoint(terminator);
    SmallVector<Value> results(terminator.getOperands());
    for (auto [number, result] : llvm::enumerate(results)) {
      if (!signature.isNew[number])
        continue;
      // The caller takes two results for two buffers, once it has copied the
      // argument, so only the first may be that.
      auto argument = dyn_cast<BlockArgument>(result);
      auto *donated = signature.inPlace.find(number);
      if (donated != signature.inPlace.end() &&
          isReshapeOf(result, function.getArgument(donated->second))) {
        result = function.getArgument(donated->second);
      } else if (argument && !function.isPublic() &&
                 function.getBody().hasOneBlock() &&
                 donated == signature.inPlace.end() &&
                 llvm::count(terminator.getOperands().take_front(number),
                             result) == 0 &&
                 isa<RankedTensorType>(
                     signature.type.getInput(argument.getArgNumber()))) {
        signature.isNew[number] = false;
        signature.inPlace[number] = argument.getArgNumber();
      } else {
        result = createCopy(rewriter, result);
      }
    }
    // Only now, since another result may have been a view of the argument.
    for (auto [number, position] : signature.inPlace) {
      Value argument = function.getArgument(position);
      if (results[number] != argument)
        memref::CopyOp::create(rewriter, results[number].getLoc(),
                               results[number], argument);
      results[number] = argument;
    }
    rewriter.modifyOpInPlace(terminator,
                             [&] { terminator->setOperands(results); });
    // A memref that the entry returns may have had a layout.
    types.assign(terminator.operand_type_begin(),
                 terminator.operand_type_end());
  }
  rewriter.modifyOpInPlace(function, [&] {
    function.setType(
        rewriter.getFunctionType(function.getArgumentTypes(), types));
  });
}

CallContracts FunctionBoundaries::adoptBuffers(RewriterBase &rewriter,
                                               func::FuncOp function) {
  CallContracts calls;
  SmallVector<Value> allocated;
  for (func::CallOp call : collect<func::CallOp>(function)) {
    const Signature *callee = getCallee(call);
    if (!callee)
      continue;
    for (OpOperand &use : call->getOpOperands())
      if (isa<TensorType>(callee->type.getInput(use.getOperandNumber())))
        calls.borrowed.insert(&use);
    for (OpResult result : call->getResults())
      if (callee->isNew[result.getResultNumber()])
        calls.owned.insert(result);
    for (unsigned number : callee->allocated)
      allocated.push_back(call.getResult(number));
  }
  signatures[function].allocated =
      adoptOwnBuffers(rewriter, function, allocated, calls);
  return calls;
}
