//===- UpdateChains.cpp - Long chains of updates, analysed in pieces ------===//
//
// An update is an op whose result replaces an operand. After a few of them, the
// tensor `%t` has a buffer that may be written and that nothing else needs. So
// each further piece of the chain can work in that buffer, out of the sight of
// the other pieces, and what follows the last piece reads `%t` again:
//
//   %buffer = bufferization.to_buffer %t read_only
//   %piece = bufferization.to_tensor %buffer restrict writable
//   %updated = ... %piece ...
//   bufferization.materialize_in_destination %updated in writable %buffer
//
//===----------------------------------------------------------------------===//

#include "linfuse/Bufferize.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"

#include <map>

using namespace mlir;
using namespace mlir::bufferization;

/// The analysis of this many updates takes about as long as the rest of their
/// bufferization.
static constexpr unsigned kUpdatesPerPiece = 16;
/// The search for the end of a piece gives up after this many ops.
static constexpr unsigned kMostOpsPerPiece = 16 * kUpdatesPerPiece;

/// Returns the result of `op` that has the shape of `use`, which is in it, and
/// is likely to have its buffer.
static Value getUpdated(Operation *op, OpOperand &use) {
  bool isOperand = use.getOwner() == op;
  if (auto update = dyn_cast<DestinationStyleOpInterface>(op))
    return isOperand && update.isDpsInit(&use) &&
                   op->getNumResults() == update.getNumDpsInits()
               ? update.getTiedOpResult(&use)
               : Value();
  auto type = dyn_cast<RankedTensorType>(use.get().getType());
  if (!type || !type.hasStaticShape())
    return nullptr;
  if (auto loop = dyn_cast<scf::ForOp>(op))
    return isOperand ? loop.getTiedLoopResult(&use) : Value();
  return isa<scf::IfOp, func::CallOp>(op) && type.getRank() != 0 &&
                 op->getNumResults() == 1 && op->getResult(0).getType() == type
             ? op->getResult(0)
             : Value();
}

/// Follows the updates of `start`, and returns a later one that is the only
/// value still in use among those that may share a buffer with `start`.
/// `visited` gets the updates on the way.
static Value findEndOfPiece(Value start, DenseSet<Value> &visited) {
  Block *block = start.getParentBlock();
  auto isEarlier = [](Operation *a, Operation *b) {
    return a->isBeforeInBlock(b);
  };
  std::map<Operation *, SmallVector<OpOperand *>, decltype(isEarlier)> pending(
      isEarlier);
  auto follow = [&](Value value) {
    for (OpOperand &use : value.getUses())
      pending[block->findAncestorOpInBlock(*use.getOwner())].push_back(&use);
  };
  follow(start);

  Value head = start;
  unsigned updates = 0;
  for (unsigned n = 0; n < kMostOpsPerPiece && !pending.empty(); ++n) {
    auto [op, uses] = std::move(*pending.begin());
    pending.erase(pending.begin());
    SetVector<Value> aliases;
    for (OpOperand *use : uses) {
      if (isa<ToBufferOp>(use->getOwner()))
        return nullptr;
      if (Value updated = getUpdated(op, *use)) {
        aliases.insert(updated);
        if (use->get() == head) {
          visited.insert(head = updated);
          ++updates;
        }
      } else if (!isa<DestinationStyleOpInterface>(op) ||
                 isa<scf::ForallOp>(op)) {
        for (Value result : op->getResults())
          if (isa<TensorType>(result.getType()))
            aliases.insert(result);
      }
    }
    if (updates >= kUpdatesPerPiece && pending.empty() && aliases.size() == 1 &&
        aliases.front() == head)
      return head;
    llvm::for_each(aliases, follow);
  }
  return nullptr;
}

/// A branch or a call may give a buffer that others read. Returns the same
/// tensor after a write of no element, for which it has to be its own.
static Value makeWritable(RewriterBase &rewriter, Value tensor) {
  if (!isa<scf::IfOp, func::CallOp>(tensor.getDefiningOp()))
    return tensor;
  auto type = cast<RankedTensorType>(tensor.getType());
  SmallVector<OpFoldResult> zeros(type.getRank(), rewriter.getIndexAttr(0));
  SmallVector<OpFoldResult> ones(type.getRank(), rewriter.getIndexAttr(1));
  rewriter.setInsertionPointAfterValue(tensor);
  auto written = tensor::InsertSliceOp::create(
      rewriter, tensor.getLoc(),
      tensor::EmptyOp::create(rewriter, tensor.getLoc(), zeros,
                              type.getElementType()),
      tensor, zeros, zeros, ones);
  rewriter.replaceAllUsesExcept(tensor, written, written);
  return written;
}

/// Has each piece between two of `ends` work in the buffer of the first.
static void cut(RewriterBase &rewriter, ArrayRef<Value> ends,
                BaseMemRefType type) {
  Location loc = ends.front().getLoc();
  rewriter.setInsertionPointAfterValue(ends.front());
  auto buffer =
      ToBufferOp::create(rewriter, loc, type, ends.front(), /*read_only=*/true);
  Operation *reader = buffer;
  for (auto [start, end] : llvm::zip(ends, ends.drop_front())) {
    rewriter.replaceAllUsesExcept(
        start,
        ToTensorOp::create(rewriter, loc, start.getType(), buffer,
                           /*restrict=*/true, /*writable=*/true),
        reader);
    rewriter.setInsertionPointAfterValue(end);
    reader = MaterializeInDestinationOp::create(rewriter, loc, Type(), end,
                                                buffer, /*restrict=*/false,
                                                /*writable=*/true);
  }
  rewriter.replaceAllUsesExcept(ends.back(), ends.front(), reader);
}

void linfuse::cutUpdateChains(RewriterBase &rewriter, func::FuncOp function,
                              const BufferizationOptions &options) {
  SmallVector<SmallVector<Value>> chains;
  DenseSet<Value> visited;
  function.walk([&](Operation *op) {
    if (!isa<DestinationStyleOpInterface, scf::ForOp, scf::IfOp, func::CallOp>(
            op) ||
        !op->getParentRegion()->hasOneBlock())
      return;
    for (Value end : op->getResults()) {
      if (!isa<RankedTensorType>(end.getType()) || visited.contains(end))
        continue;
      SmallVector<Value> ends;
      while ((end = findEndOfPiece(end, visited)))
        ends.push_back(end);
      if (ends.size() > 1)
        chains.push_back(std::move(ends));
    }
  });
  for (SmallVector<Value> &ends : chains) {
    ends.front() = makeWritable(rewriter, ends.front());
    FailureOr<BufferLikeType> type =
        getBufferType(ends.front(), options, BufferizationState());
    if (failed(type))
      continue;
    // A view may yet turn into a copy, with another layout.
    auto buffer = cast<MemRefType>(*type);
    cut(rewriter, ends,
        buffer.getLayout().isIdentity()
            ? BaseMemRefType(buffer)
            : getMemRefTypeWithFullyDynamicLayout(
                  cast<TensorType>(ends.front().getType()),
                  buffer.getMemorySpace()));
  }
}
