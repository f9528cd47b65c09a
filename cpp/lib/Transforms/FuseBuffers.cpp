//===- FuseBuffers.cpp - Pull producers on memrefs into tile loops --------===//

#include "linfuse/Fusion.h"

#include "linfuse/BufferFusionLegality.h"
#include "linfuse/Schedule.h"
#include "linfuse/Tiling.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::linfuse {
using linalg::LinalgOp;

namespace {
/// Fuses in one block, and keeps its dependences up to date.
class BufferFuser {
public:
  BufferFuser(RewriterBase &rewriter, Block &block, FusionListener &listener)
      : rewriter(rewriter), block(block), dependences(block, aliases),
        listener(listener) {}

  void run(ArrayRef<int64_t> defaultSizes) {
    SmallVector<Operation *> ops(llvm::make_pointer_range(block));
    for (Operation *op : llvm::reverse(ops)) {
      if (gone.contains(op))
        continue;
      auto untiled = dyn_cast<LinalgOp>(op);
      if (untiled && untiled.hasPureBufferSemantics()) {
        if (!eraseIfDead(untiled))
          visitUntiled(untiled, defaultSizes);
      } else if (!aliases.bounds.getInductions(op).empty()) {
        fill(LoopNest(op, dependences));
      } else if (op->getNumRegions() != 0) {
        refuseRest(op, {}, {"the consumer is under control flow of its own"});
      }
    }
  }

private:
  void visitUntiled(LinalgOp op, ArrayRef<int64_t> defaultSizes) {
    bool hasSizes = op->hasAttr(kTileSizesAttr) || !defaultSizes.empty();
    if (!hasSizes && !listener.remarks)
      return;
    std::optional<Refusal> refusal = whyNotTile(op, "the consumer", aliases);
    if (hasSizes && !refusal)
      return tileAndFill(op, getTileSizes(op, defaultSizes));
    if (hasSizes)
      listener.notifyNotTiled(op, *whyNotTile(op, "it", aliases));
    refuseRest(
        op, {},
        refusal.value_or(Refusal{"the schedule gives the consumer no tiles"}));
  }

  /// Gives `refusal`, or a reason of their own, for the producers of what `op`
  /// reads that have not been `tried`.
  void refuseRest(Operation *op, DenseSet<Operation *> tried,
                  const Refusal &refusal) {
    if (!listener.remarks)
      return;
    for (const Access &read : aliases.getAccesses(op))
      if (auto write = findProducer(read, Dependences::kStart);
          write && tried.insert(write->op).second)
        listener.notifyNotFused(
            write->op, read.op,
            whyNotTile(cast<LinalgOp>(write->op), "the producer", aliases)
                .value_or(refusal));
  }

  /// Returns the last write that `read` may see, if a Linalg op makes it.
  std::optional<Access> findProducer(const Access &read,
                                     Dependences::Position after) {
    if (read.modifies() || !read.operand)
      return std::nullopt;
    std::optional<Access> write = dependences.findWrite(
        *read.view, after, dependences.getPosition(read.op));
    return write && isa<LinalgOp>(write->op) ? write : std::nullopt;
  }

  void tileAndFill(LinalgOp op, ArrayRef<int64_t> sizes) {
    rewriter.setInsertionPoint(op);
    SmallVector<OpFoldResult> loopSizes = getLoopSizes(op, sizeOf);
    SmallVector<Part> tile;
    scf::ForallOp loop = createTileLoops(rewriter, op, loopSizes,
                                         keepParallelCuts(op, sizes), {}, tile);
    LinalgOp tiled = buildTile(op, tile, loopSizes);
    listener.notifyTiled(loop);
    listener.notifySuccessor(op, tiled);
    dependences.remove(op);
    dependences.transferPosition(op, loop);
    erase(op);
    dependences.insert(loop);
    fill(LoopNest(loop, dependences));

    dependences.remove(loop);
    aliases.forget(tiled);
    tileReductions(rewriter, tiled, sizes, listener);
    dependences.insert(loop);
  }

  LinalgOp buildTile(LinalgOp op, ArrayRef<Part> tile,
                     ArrayRef<OpFoldResult> loopSizes) {
    SmallVector<Value> operands = op->getOperands();
    for (auto [operand, value] : llvm::zip(op->getOpOperands(), operands)) {
      auto parts = getOperandTile(rewriter, op, operand, tile, loopSizes);
      if (llvm::none_of(parts, [](Part &part) { return part.has_value(); }))
        continue;
      auto [offsets, sizes, strides] =
          getOffsetsSizesAndStrides(getRanges(rewriter, value, parts, sizeOf));
      value = memref::SubViewOp::create(rewriter, op.getLoc(), value, offsets,
                                        sizes, strides);
    }
    return cloneForTile(rewriter, op, tile, operands);
  }

  /// Pulls in the last writer of what the nest uses, then the one before it.
  void fill(LoopNest nest) {
    SmallVector<Value> written;
    DenseSet<Operation *> tried;
    size_t count = 1;
    while (count < kMaxGroupOps) {
      auto [write, consumer] = findLastProducer(nest, tried);
      if (!consumer)
        break;
      tried.insert(write.op);
      auto plan = planBufferFusion(*write.operand, nest, dependences);
      if (auto *refusal = std::get_if<Refusal>(&plan)) {
        listener.notifyNotFused(write.op, consumer, *refusal);
        continue;
      }
      auto producer = cast<LinalgOp>(write.op);
      llvm::append_range(written, producer.getDpsInits());
      fuse(producer, std::get<BufferFusion>(plan), nest);
      ++count;
    }
    refuseRest(nest.loop, tried,
               {count == kMaxGroupOps
                    ? "the kernel has as many ops as it may"
                    : "the schedule does not put them in one group"});
    for (Value buffer : written)
      shrinkIfPrivate(buffer, nest);
  }

  std::pair<Access, Operation *>
  findLastProducer(LoopNest &nest, const DenseSet<Operation *> &tried) {
    std::pair<Access, Operation *> last = {{}, nullptr};
    Dependences::Position after = Dependences::kStart;
    for (const Access &read : aliases.getAccesses(nest.loop)) {
      std::optional<Access> write = findProducer(read, after);
      if (write && !tried.contains(write->op) &&
          write->op->getAttr(kGroupAttr) == nest.loop->getAttr(kGroupAttr)) {
        last = {*write, read.op};
        after = dependences.getPosition(write->op);
      }
    }
    return last;
  }

  void fuse(LinalgOp producer, const BufferFusion &fusion, LoopNest &nest) {
    rewriter.setInsertionPointToStart(fusion.block);
    SmallVector<Part> tile;
    for (const std::optional<Span> &span : fusion.tile)
      tile.push_back(span ? Part({materialize(span->offset, producer),
                                  materialize(span->size, producer)})
                          : std::nullopt);
    LinalgOp tiled = buildTile(producer, tile, getLoopSizes(producer, sizeOf));
    dependences.insert(tiled);
    listener.notifyFused(tiled);
    rewriter.modifyOpInPlace(nest.loop, [&] {
      nest.loop->setLoc(
          rewriter.getFusedLoc({producer.getLoc(), nest.loop->getLoc()}));
    });
    if (fusion.moves) {
      listener.notifySuccessor(producer, tiled);
      dependences.remove(producer);
      return erase(producer);
    }
    OpOperand &init = *producer.getDpsInitOperand(0);
    Footprint footprint{fusion.block, {}};
    for (AffineExpr expr :
         producer.getMatchingIndexingMap(&init).getResults()) {
      auto loop = dyn_cast<AffineDimExpr>(expr);
      footprint.spans.push_back(loop ? fusion.tile[loop.getPosition()]
                                     : std::nullopt);
    }
    privatize(init.get(), footprint, nest);
    eraseIfDead(producer, tiled);
  }

  /// A buffer is private if each iteration sets its part before all else, and
  /// nothing reads it afterwards.
  void shrinkIfPrivate(Value buffer, LoopNest &nest) {
    const View &view = aliases.getView(buffer);
    SmallVector<Access> accesses = nest.getAccesses(view);
    std::optional<Footprint> footprint = nest.getFootprint(view, accesses);
    if (!footprint || !llvm::all_of(accesses, canRedirect) ||
        !isDeadAfter(view, dependences.getPosition(nest.loop), dependences))
      return;
    Block *body = footprint->block;
    const Access &first =
        *llvm::min_element(accesses, [&](const Access &a, const Access &b) {
          return body->findAncestorOpInBlock(*a.op)->isBeforeInBlock(
              body->findAncestorOpInBlock(*b.op));
        });
    if (first.op->getBlock() != body || !overwrites(first, aliases))
      return;
    for (auto [dim, span] : llvm::enumerate(footprint->spans))
      if (!(LoopNest::getSpan(first, view, dim) ==
            span.value_or(Span{0, view.box[view.dims[dim]].size})))
        return;
    privatize(buffer, *footprint, nest);
  }

  /// Gives each iteration its footprint on `buffer` in a buffer of its own.
  void privatize(Value buffer, const Footprint &footprint, LoopNest &nest) {
    const View &view = aliases.getView(buffer);
    rewriter.setInsertionPointToStart(footprint.block);
    SmallVector<OpFoldResult> sizes;
    for (auto [dim, span] : llvm::enumerate(footprint.spans))
      sizes.push_back(span ? materialize(span->size, nest.loop)
                           : sizeOf(buffer, dim));
    auto type = cast<MemRefType>(buffer.getType());
    auto own =
        memref::AllocOp::create(rewriter, buffer.getLoc(), sizes,
                                type.getElementType(), type.getMemorySpace());
    Operation *whole = view.root.getDefiningOp();
    rewriter.modifyOpInPlace(own, [&] {
      own->setDiscardableAttrs(whole->getDiscardableAttrDictionary());
      own.setAlignmentAttr(whole->getAttrOfType<IntegerAttr>("alignment"));
    });
    rewriter.setInsertionPoint(footprint.block->getTerminator());
    memref::DeallocOp::create(rewriter, buffer.getLoc(), own);

    SmallVector<Access> accesses = nest.getAccesses(view);
    dependences.remove(nest.loop);
    DenseSet<OpOperand *> redirected;
    for (const Access &access : accesses)
      if (redirected.insert(access.operand).second)
        redirect(access, view, footprint, own);
    dependences.insert(nest.loop);
  }

  void redirect(const Access &access, const View &view,
                const Footprint &footprint, Value own) {
    rewriter.setInsertionPoint(access.op);
    auto type = cast<MemRefType>(access.operand->get().getType());
    SmallVector<OpFoldResult> offsets, sizes, strides;
    for (auto [dim, held] : llvm::enumerate(footprint.spans)) {
      Span span = LoopNest::getSpan(access, view, dim);
      offsets.push_back(
          materialize(span.offset - (held ? held->offset : 0), access.op));
      // The new view keeps the shape of the old one, as its op expects.
      auto *kept = llvm::find(access.view->dims, view.dims[dim]);
      int64_t size = kept == access.view->dims.end()
                         ? 1
                         : type.getDimSize(kept - access.view->dims.begin());
      // Upstream tells by their strides which unit dimensions a view drops, and
      // aborts if one of them has a step.
      strides.push_back(rewriter.getIndexAttr(size == 1 ? 1 : span.stride));
      sizes.push_back(ShapedType::isStatic(size)
                          ? OpFoldResult(rewriter.getIndexAttr(size))
                          : getValueOrCreateConstantIndexOp(
                                rewriter, access.op->getLoc(),
                                materialize(span.size, access.op)));
    }
    MemRefType part = memref::SubViewOp::inferRankReducedResultType(
        type.getShape(), cast<MemRefType>(own.getType()), offsets, sizes,
        strides);
    Value slice = memref::SubViewOp::create(rewriter, access.op->getLoc(), part,
                                            own, offsets, sizes, strides);
    rewriter.modifyOpInPlace(access.op, [&] { access.operand->set(slice); });
  }

  bool eraseIfDead(LinalgOp op, Operation *successor = nullptr) {
    bool isDead = llvm::all_of(
        op.getBlock()->without_terminator(),
        [](Operation &nested) { return wouldOpBeTriviallyDead(&nested); });
    for (Value init : op.getDpsInits())
      isDead = isDead && isDeadAfter(aliases.getView(init),
                                     dependences.getPosition(op), dependences);
    if (isDead) {
      if (successor)
        listener.notifySuccessor(op, successor);
      dependences.remove(op);
      erase(op);
    }
    return isDead;
  }

  void erase(Operation *op) {
    gone.insert(op);
    aliases.forget(op);
    rewriter.eraseOp(op);
  }

  OpFoldResult materialize(const Linear &index, Operation *place) {
    return aliases.bounds.materialize(rewriter, place->getLoc(), index);
  }

  RewriterBase &rewriter;
  Block &block;
  BufferAliases aliases;
  Dependences dependences;
  FusionListener &listener;
  DenseSet<Operation *> gone;
  std::function<OpFoldResult(Value, unsigned)> sizeOf = [this](Value buffer,
                                                               unsigned dim) {
    return memref::getMixedSize(rewriter, buffer.getLoc(), buffer, dim);
  };
};
} // namespace

/// Erases the views that nothing uses, and the buffers that are only freed.
static void eraseUnusedBuffers(RewriterBase &rewriter, Operation *root) {
  SmallVector<Operation *> ops;
  root->walk([&](Operation *op) {
    if (isTracedView(op) || isa<memref::AllocOp, memref::AllocaOp>(op))
      ops.push_back(op);
  });
  for (Operation *op : llvm::reverse(ops)) {
    if (op->hasOneUse() && isa<memref::AllocOp>(op) &&
        isa<memref::DeallocOp>(*op->user_begin()))
      rewriter.eraseOp(*op->user_begin());
    if (op->use_empty())
      rewriter.eraseOp(op);
  }
}

LogicalResult fuseBuffers(RewriterBase &rewriter, Operation *root,
                          ArrayRef<int64_t> tileSizes,
                          FusionListener &listener) {
  if (failed(verifySchedules(root, tileSizes)))
    return failure();
  // The default sizes are for untiled programs, and so not for ops in loops.
  for (Block *block : getBlocksOfLinalgOps(root)) {
    bool isTile = !IndexBounds().getInductions(block->getParentOp()).empty();
    BufferFuser(rewriter, *block, listener)
        .run(isTile ? ArrayRef<int64_t>() : tileSizes);
  }
  eraseUnusedBuffers(rewriter, root);
  return success();
}

} // namespace mlir::linfuse
