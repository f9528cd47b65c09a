//===- BufferUses.h - How long an allocation is needed ----------*- C++ -*-===//

#ifndef LINFUSE_BUFFERUSES_H
#define LINFUSE_BUFFERUSES_H

#include "mlir/Dialect/Bufferization/Transforms/BufferViewFlowAnalysis.h"
#include "llvm/ADT/SetVector.h"

namespace mlir::linfuse {

/// What is known of calls, mostly from the types that they had on tensors. The
/// memrefs that a program passes itself follow rules that only it knows.
struct CallContracts {
  /// The operands that the callee neither keeps nor frees.
  DenseSet<OpOperand *> borrowed;
  /// The results that are new allocations, for the caller to free.
  DenseSet<Value> owned;
};

/// What a function does with the values that may point into one allocation.
struct BufferUses {
  SmallVector<OpOperand *> all;
  SmallVector<Operation *> deallocs;
  unsigned numReturns = 0;
  /// It goes to a callee that may keep it.
  bool isLent = false;
  /// It can be reached without any of these values, as through its address.
  bool escapes = false;
  /// One of the values may also point into another allocation.
  bool merges = false;

  bool isInSight() const { return !isLent && !escapes; }
};

class BufferUseAnalysis {
public:
  BufferUseAnalysis(Operation *root, const CallContracts &calls)
      : flow(root), calls(calls) {}

  /// Returns the values that may point into `buffer`, itself first. The
  /// reference is valid until the next call.
  SetVector<Value> &getAliases(Value buffer);

  BufferUses getUses(Value buffer);

  /// Records that the users of `buffer` now use a view of `target` instead.
  void merge(Value buffer, Value view, Value target);

private:
  BufferViewFlowAnalysis flow;
  const CallContracts &calls;
  DenseMap<Value, SetVector<Value>> aliases;
};

/// Returns the last op in the block of `buffer` that needs it, or null if it is
/// needed beyond that block.
Operation *findLastUser(Value buffer, const BufferUses &uses);

} // namespace mlir::linfuse

#endif // LINFUSE_BUFFERUSES_H
