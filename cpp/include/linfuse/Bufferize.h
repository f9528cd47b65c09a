//===- Bufferize.h - The steps of linfuse-bufferize -------------*- C++ -*-===//

#ifndef LINFUSE_BUFFERIZE_H
#define LINFUSE_BUFFERIZE_H

#include "linfuse/BufferUses.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Bufferization/Transforms/Bufferize.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Rewrite/FrozenRewritePatternSet.h"
#include "llvm/ADT/MapVector.h"

namespace mlir::linfuse {

/// On a tensor argument of the module's entry: the number of the result that is
/// returned in its buffer.
inline constexpr StringLiteral kDonatedAttr = "linfuse.donated";

/// Returns the ops of a type under `root`, for a loop that rewrites them.
template <typename OpType>
SmallVector<OpType> collect(Operation *root) {
  SmallVector<OpType> ops;
  root->walk([&](OpType op) { ops.push_back(op); });
  return ops;
}

/// The part of canonicalization that simplifies shapes, views and flags.
class Simplifier {
public:
  Simplifier() = default;
  explicit Simplifier(MLIRContext *context);
  void operator()(Operation *root) const;

private:
  FrozenRewritePatternSet patterns;
};

/// Runs One-Shot Bufferize on the functions of `module` itself.
LogicalResult runOneShot(RewriterBase &rewriter, ModuleOp module,
                         bufferization::BufferizationStatistics &statistics);

/// Cuts each long chain of updates of one tensor into pieces that One-Shot
/// Analysis takes one by one. Its time is the cube of a chain's length.
void cutUpdateChains(RewriterBase &rewriter, func::FuncOp function,
                     const bufferization::BufferizationOptions &options);

/// Who owns the buffers that cross calls. A function borrows each argument that
/// was a tensor. It returns each such result in a new allocation, unless it is
/// private and updates an argument in place, or has been donated an argument.
class FunctionBoundaries {
public:
  /// Has to see the functions while they are on tensors.
  LogicalResult initialize(ModuleOp root);

  /// Whether a result of `function` may turn out to be one of its arguments.
  bool mayReturnArgument(func::FuncOp function);

  /// Puts each result where it belongs, by copies. Forwarding removes the
  /// needless ones. Callees have to come first, here and below.
  void placeResults(RewriterBase &rewriter, func::FuncOp function);

  /// Returns what the calls in `function` promise, and makes temporaries of the
  /// program's buffers that this allows.
  CallContracts adoptBuffers(RewriterBase &rewriter, func::FuncOp function);

  SymbolTableCollection symbols;

private:
  struct Signature {
    FunctionType type;
    SmallVector<bool> isNew;
    /// The number of the argument, by that of the result that it holds.
    llvm::SmallMapVector<unsigned, unsigned, 2> inPlace;
    /// The results that the program itself allocates anew.
    SmallVector<unsigned> allocated;
  };

  const Signature *getCallee(func::CallOp call);

  DenseMap<Operation *, Signature> signatures;
};

/// Returns a copy of `buffer` in a new allocation, with the identity layout.
Value createCopy(OpBuilder &builder, Value buffer);

// A temporary is a `memref.alloc` that the program does not free itself, that
// is, one without the attribute `bufferization.manual_deallocation`.

inline memref::AllocOp asTemporary(Value buffer) {
  auto alloc = buffer.getDefiningOp<memref::AllocOp>();
  return alloc && !alloc->hasAttr(
                      bufferization::BufferizationDialect::kManualDeallocation)
             ? alloc
             : nullptr;
}

/// Leaves to the program all that it allocates and frees under `root`.
void markOwnBuffers(RewriterBase &rewriter, Operation *root);

/// Makes temporaries of those of the program's own buffers whose every use is
/// known, and of its stack, which could overflow. `allocated` are the results
/// of calls that are known to be such buffers. Returns the numbers of the
/// results of `function` that are.
SmallVector<unsigned> adoptOwnBuffers(RewriterBase &rewriter,
                                      func::FuncOp function,
                                      ArrayRef<Value> allocated,
                                      CallContracts &calls);

/// Removes each `memref.copy` whose source can be computed in its target, and
/// returns how many those were.
unsigned forwardDestinations(RewriterBase &rewriter, Operation *root,
                             const CallContracts &calls);

/// Gives a tile of varying size a buffer of its largest size, so that its
/// strides are constants.
void allocateLargestTiles(RewriterBase &rewriter, Operation *root);

/// Frees each temporary, and each result that `calls` has as owned, after its
/// last use. Those that outlive their blocks get `bufferization.dealloc` ops.
/// Returns how many buffers are freed.
FailureOr<unsigned> freeTemporaries(RewriterBase &rewriter,
                                    func::FuncOp function,
                                    const CallContracts &calls,
                                    SymbolTableCollection &symbols);

/// Takes each `bufferization.dealloc` apart where its buffers cannot alias.
void splitDeallocations(RewriterBase &rewriter, func::FuncOp function);

} // namespace mlir::linfuse

#endif // LINFUSE_BUFFERIZE_H
