//===- Bufferize.h - The steps of linfuse-bufferize -------------*- C++ -*-===//

#ifndef LINFUSE_BUFFERIZE_H
#define LINFUSE_BUFFERIZE_H

#include "linfuse/BufferUses.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Bufferization/Transforms/Bufferize.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Rewrite/FrozenRewritePatternSet.h"

namespace mlir::linfuse {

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

} // namespace mlir::linfuse

#endif // LINFUSE_BUFFERIZE_H
