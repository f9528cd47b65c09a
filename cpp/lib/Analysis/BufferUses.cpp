//===- BufferUses.cpp - How long an allocation is needed ------------------===//

#include "linfuse/BufferUses.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace mlir::linfuse;

static bool isBuffer(Value value) {
  return isa<BaseMemRefType>(value.getType());
}

/// Whether `op` can do no more with its operands than to derive its results.
static bool derivesBuffers(Operation *op) {
  return op->getNumRegions() == 0 && isMemoryEffectFree(op) &&
         llvm::any_of(op->getResults(), isBuffer);
}

/// Whether the buffer is out of the reach of its user once that has run, but
/// for the values that it flows into.
static bool staysInSight(OpOperand &use) {
  Operation *op = use.getOwner();
  if (isa<linalg::LinalgOp, memref::DimOp, memref::RankOp, BranchOpInterface,
          RegionBranchOpInterface>(op) ||
      derivesBuffers(op))
    return true;
  if (isa<RegionBranchTerminatorOpInterface>(op))
    return isa<RegionBranchOpInterface>(op->getParentOp());
  return (hasEffect<MemoryEffects::Read>(op, use.get()) ||
          hasEffect<MemoryEffects::Write>(op, use.get())) &&
         !hasEffect<MemoryEffects::Free>(op, use.get()) &&
         llvm::none_of(op->getResultTypes(), llvm::IsaPred<TensorType>);
}

/// Whether `user` is in a region that may run later than the op that holds it.
static bool mayBeDeferred(Operation *user, Region *home) {
  static constexpr StringLiteral kInOrder[] = {"affine", "linalg", "memref",
                                               "scf", "vector"};
  for (; !user->getParentRegion()->isAncestor(home); user = user->getParentOp())
    if (!llvm::is_contained(
            kInOrder, user->getParentOp()->getName().getDialectNamespace()))
      return true;
  return false;
}

SetVector<Value> &BufferUseAnalysis::getAliases(Value buffer) {
  SetVector<Value> &found = aliases[buffer];
  if (!found.insert(buffer))
    return found;
  for (size_t i = 0; i < found.size(); ++i) {
    SmallVector<Value> next;
    if (auto known = flow.find(found[i]); known != flow.end())
      llvm::append_range(next, known->second);
    // Upstream follows only the ops that have an interface for it.
    for (Operation *user : found[i].getUsers())
      if (derivesBuffers(user))
        llvm::append_range(next, user->getResults());
    for (Value value : next)
      if (isBuffer(value) && !calls.owned.contains(value))
        found.insert(value);
  }
  return found;
}

BufferUses BufferUseAnalysis::getUses(Value buffer) {
  BufferUses uses;
  for (Value alias : getAliases(buffer)) {
    uses.merges |=
        alias != buffer && !alias.getDefiningOp<ViewLikeOpInterface>();
    for (OpOperand &use : alias.getUses()) {
      Operation *user = use.getOwner();
      uses.all.push_back(&use);
      uses.escapes |= mayBeDeferred(user, buffer.getParentRegion());
      if (isa<memref::DeallocOp>(user))
        uses.deallocs.push_back(user);
      else if (isa<func::ReturnOp>(user))
        ++uses.numReturns;
      else if (isa<CallOpInterface>(user))
        uses.isLent |= !calls.borrowed.contains(&use);
      else
        uses.escapes |= !staysInSight(use);
    }
  }
  return uses;
}

void BufferUseAnalysis::merge(Value buffer, Value view, Value target) {
  SmallVector<Value, 0> moved = getAliases(buffer).takeVector();
  moved.front() = view;
  getAliases(target).insert_range(moved);
}

Operation *linfuse::findLastUser(Value buffer, const BufferUses &uses) {
  Operation *last = buffer.getDefiningOp();
  Block *block = last->getBlock();
  for (OpOperand *use : uses.all) {
    Operation *user = block->findAncestorOpInBlock(*use->getOwner());
    if (!user || user == &block->back())
      return nullptr;
    if (last->isBeforeInBlock(user))
      last = user;
  }
  return last;
}
