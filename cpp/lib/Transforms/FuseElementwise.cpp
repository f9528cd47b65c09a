//===- FuseElementwise.cpp - Merge producers into a consumer's body -------===//
//
// Each consumer, last first, gathers a cluster of producers and is rebuilt
// once. A producer is spliced once for each map that it is read through, so a
// diamond does not double it, and a cluster is bounded, so the time is linear.
//
//===----------------------------------------------------------------------===//

#include "linfuse/Fusion.h"

#include "linfuse/Cluster.h"
#include "linfuse/Patterns.h"
#include "linfuse/Tiling.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::linfuse {
using linalg::LinalgOp;

namespace {
/// Builds the one generic that stands for a cluster.
class Splicer {
public:
  Splicer(RewriterBase &rewriter, Cluster &cluster)
      : rewriter(rewriter), cluster(cluster), consumer(cluster.consumer) {}

  void run(FusionListener &listener) {
    rewriter.setInsertionPoint(consumer);
    SmallVector<Value> inits = llvm::to_vector(consumer.getDpsInits());
    SmallVector<Value> replaced = consumer->getResults();
    SmallVector<AffineMap> initMaps = consumer.getIndexingMapsArray();
    initMaps.erase(initMaps.begin(), initMaps.end() - inits.size());
    for (OpResult result : cluster.extraResults) {
      auto producer = cast<LinalgOp>(result.getOwner());
      inits.push_back(getShapeOf(result));
      initMaps.push_back(producer.getIndexingMapMatchingResult(result).compose(
          cluster.ops[producer].front()));
      replaced.push_back(result);
    }
    collectInputs(initMaps);

    SmallVector<Value> values;
    SmallVector<AffineMap> maps;
    SmallVector<Location> locs;
    for (auto [value, map] : inputs.keys()) {
      values.push_back(value);
      maps.push_back(map);
    }
    maps.append(initMaps);
    for (Operation *op : llvm::reverse(cluster.ops.keys()))
      locs.push_back(op->getLoc());
    auto fused = linalg::GenericOp::create(
        rewriter, rewriter.getFusedLoc(locs), TypeRange(ValueRange(inits)),
        values, inits, maps, consumer.getIteratorTypesArray(),
        [&](OpBuilder &builder, Location, ValueRange arguments) {
          buildBody(builder, arguments);
        });
    rewriter.modifyOpInPlace(fused, [&] { inheritAttributes(fused); });

    for (size_t count = 1; count < cluster.ops.size(); ++count)
      listener.notifyFused(fused);
    listener.notifySuccessor(consumer, fused);
    rewriter.replaceOp(
        consumer, fused.getResults().take_front(consumer->getNumResults()));
    for (Operation *producer : cluster.absorbed) {
      listener.notifySuccessor(producer, fused);
      for (OpResult result : producer->getResults())
        retire(result, replaced, fused);
      rewriter.eraseOp(producer);
    }
  }

private:
  using Read = std::pair<Value, AffineMap>;

  /// Gives `fused` the attributes of the ops that it replaces. Later ops win,
  /// and only the consumer's schedule means anything.
  void inheritAttributes(linalg::GenericOp fused) {
    NamedAttrList all(consumer->getDiscardableAttrDictionary());
    for (Operation *producer : cluster.absorbed)
      for (NamedAttribute attribute : producer->getDiscardableAttrs())
        if (!attribute.getName().strref().starts_with("linfuse.") &&
            !all.get(attribute.getName()))
          all.append(attribute);
    all.erase(linalg::LinalgDialect::kMemoizedIndexingMapsAttrName);
    fused->setDiscardableAttrs(all);
    fused.setDocAttr(consumer->getAttrOfType<StringAttr>("doc"));
  }

  /// Returns a tensor with the shape of `value` that needs no op of the
  /// cluster.
  Value getShapeOf(Value value) {
    while (cluster.ops.contains(value.getDefiningOp()))
      value = value.getDefiningOp<LinalgOp>()
                  .getTiedOpOperand(cast<OpResult>(value))
                  ->get();
    return value;
  }

  /// Hands the remaining uses of `result` to the fused op, or to a shape.
  void retire(OpResult result, ArrayRef<Value> replaced, Operation *fused) {
    for (OpOperand &use : llvm::make_early_inc_range(result.getUses())) {
      Value next = isa<tensor::DimOp>(use.getOwner())
                       ? getShapeOf(result)
                       : fused->getResult(llvm::find(replaced, result) -
                                          replaced.begin());
      rewriter.modifyOpInPlace(use.getOwner(), [&] { use.set(next); });
    }
  }

  static AffineMap getMap(OpOperand &operand, AffineMap loops) {
    return cast<LinalgOp>(operand.getOwner())
        .getMatchingIndexingMap(&operand)
        .compose(loops);
  }

  void collectInputs(ArrayRef<AffineMap> initMaps) {
    DenseSet<AffineExpr> sized;
    for (AffineMap map : initMaps)
      sized.insert_range(map.getResults());
    for (auto &[op, allLoops] : llvm::reverse(cluster.ops))
      for (AffineMap loops : allLoops)
        for (OpOperand &operand : op->getOpOperands())
          if (cluster.reads(operand) &&
              !cluster.ops.contains(operand.get().getDefiningOp())) {
            AffineMap map = getMap(operand, loops);
            inputs.try_emplace({operand.get(), map}, inputs.size());
            sized.insert_range(map.getResults());
          }
    // Each loop still needs an operand that gives its size.
    for (OpOperand *operand : consumer.getDpsInputOperands()) {
      AffineMap map = consumer.getMatchingIndexingMap(operand);
      for (AffineExpr expr : map.getResults())
        if (isa<AffineDimExpr>(expr) && sized.insert(expr).second)
          inputs.try_emplace({getShapeOf(operand->get()), map}, inputs.size());
    }
  }

  void buildBody(OpBuilder &builder, ValueRange arguments) {
    for (auto &[op, allLoops] : llvm::reverse(cluster.ops))
      for (AffineMap loops : allLoops)
        splice(builder, cast<LinalgOp>(op), loops, arguments);
    SmallVector<Value> yielded;
    for (Value result : llvm::concat<Value>(ValueRange(consumer->getResults()),
                                            cluster.extraResults))
      yielded.push_back(
          elements.at({result, cluster.ops[result.getDefiningOp()].front()}));
    linalg::YieldOp::create(builder, consumer.getLoc(), yielded);
  }

  void splice(OpBuilder &builder, LinalgOp op, AffineMap loops,
              ValueRange arguments) {
    IRMapping mapping;
    for (OpOperand &operand : op->getOpOperands()) {
      Value argument = op.getMatchingBlockArgument(&operand),
            value = operand.get();
      if (op == consumer && op.isDpsInit(&operand))
        mapping.map(argument, arguments[inputs.size() - op.getNumDpsInputs() +
                                        operand.getOperandNumber()]);
      else if (!cluster.reads(operand))
        continue;
      else if (cluster.ops.contains(value.getDefiningOp()))
        mapping.map(argument,
                    elements.at({value, getLoopsOfProducer(operand, loops)}));
      else
        mapping.map(argument,
                    arguments[inputs.lookup({value, getMap(operand, loops)})]);
    }
    for (Operation &nested : op.getBlock()->without_terminator()) {
      if (auto index = dyn_cast<linalg::IndexOp>(nested))
        mapping.map(index.getResult(), buildIndex(builder, index, loops));
      else
        builder.clone(nested, mapping);
    }
    for (auto [result, element] : llvm::zip(
             op->getResults(), op.getBlock()->getTerminator()->getOperands()))
      elements[{result, loops}] = mapping.lookupOrDefault(element);
  }

  static Value buildIndex(OpBuilder &builder, linalg::IndexOp index,
                          AffineMap loops) {
    AffineMap map = loops.getSubMap(index.getDim());
    if (auto loop = dyn_cast<AffineDimExpr>(map.getResult(0)))
      return linalg::IndexOp::create(builder, index.getLoc(),
                                     loop.getPosition());
    SmallVector<Value> all;
    for (unsigned loop : llvm::seq(map.getNumDims()))
      all.push_back(linalg::IndexOp::create(builder, index.getLoc(), loop));
    return affine::AffineApplyOp::create(builder, index.getLoc(), map, all);
  }

  RewriterBase &rewriter;
  Cluster &cluster;
  LinalgOp consumer;
  llvm::MapVector<Read, unsigned> inputs;
  /// The element of each result, by the map to its op's loops.
  DenseMap<Read, Value> elements;
};

struct FuseElementwisePattern : OpInterfaceRewritePattern<LinalgOp> {
  FuseElementwisePattern(MLIRContext *context,
                         const FuseElementwisePassOptions &options)
      : OpInterfaceRewritePattern(context), options(options) {}

  LogicalResult matchAndRewrite(LinalgOp consumer,
                                PatternRewriter &rewriter) const override {
    if (!isOrdered(consumer->getBlock()))
      return rewriter.notifyMatchFailure(consumer, "its block has no order");
    FusionListener listener(options.remarks);
    Cluster cluster = gatherCluster(consumer, options, listener);
    if (cluster.ops.size() == 1)
      return rewriter.notifyMatchFailure(consumer, "no producer can join it");
    Splicer(rewriter, cluster).run(listener);
    return success();
  }

  FuseElementwisePassOptions options;
};
} // namespace

void populateFuseElementwisePatterns(
    RewritePatternSet &patterns, const FuseElementwisePassOptions &options) {
  patterns.add<FuseElementwisePattern>(patterns.getContext(), options);
}

void fuseElementwise(RewriterBase &rewriter, Operation *root,
                     const FuseElementwisePassOptions &options,
                     FusionListener &listener) {
  refuseDistantProducers(root, /*throughShifts=*/false, listener);
  for (Block *block : getBlocksOfLinalgOps(root)) {
    DenseSet<Operation *> gone;
    SmallVector<LinalgOp> ops(block->getOps<LinalgOp>());
    for (LinalgOp consumer : llvm::reverse(ops)) {
      if (gone.contains(consumer))
        continue;
      Cluster cluster = gatherCluster(consumer, options, listener);
      gone.insert_range(cluster.absorbed);
      if (cluster.ops.size() > 1)
        Splicer(rewriter, cluster).run(listener);
    }
  }
}

} // namespace mlir::linfuse
