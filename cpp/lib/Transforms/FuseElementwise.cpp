//===- FuseElementwise.cpp - Merge producers into a consumer's body -------===//
//
// Each consumer, last first, gathers a cluster of producers and is rebuilt
// once. A producer is spliced once for each map that it is read through, so a
// diamond does not double it, and a cluster is bounded, so the time is linear.
//
//===----------------------------------------------------------------------===//

#include "linfuse/Fusion.h"

#include "linfuse/Match.h"
#include "linfuse/Schedule.h"
#include "linfuse/Tiling.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"

#include <queue>

namespace mlir::linfuse {
using linalg::LinalgOp;

/// Beyond these, a body spills its registers and takes long to compile.
constexpr int64_t kMaxClusterWork = 256, kMaxClusterOps = 128;
constexpr size_t kMaxExtraResults = 8;
/// The work that one producer, and all of a cluster, may repeat: about what
/// storing and loading the value would take.
constexpr int64_t kCheapWork = 3, kMaxRepeatedWork = 12;
constexpr int64_t kCostlyOp = 8;

/// Returns the work of one iteration of `op`, in simple vector instructions.
static int64_t getWork(LinalgOp op) {
  int64_t work = 0;
  op.getBlock()->walk([&](Operation *nested) {
    if (isa<linalg::YieldOp, linalg::IndexOp, arith::ConstantOp,
            arith::IndexCastOp, scf::YieldOp>(nested))
      return;
    bool divides =
        isa<arith::DivFOp, arith::RemFOp, arith::DivSIOp, arith::DivUIOp,
            arith::RemSIOp, arith::RemUIOp, arith::CeilDivSIOp,
            arith::CeilDivUIOp, arith::FloorDivSIOp>(nested);
    bool isSimple = isa<math::AbsFOp, math::AbsIOp, math::FmaOp>(nested) ||
                    isa_and_present<arith::ArithDialect>(nested->getDialect());
    work += isSimple && !divides ? 1 : kCostlyOp;
  });
  return work;
}

/// Whether several iterations may read one element through `map`.
static bool repeats(AffineMap map, ArrayRef<int64_t> loopSizes) {
  llvm::SmallBitVector told(map.getNumDims());
  for (AffineExpr expr : map.getResults())
    if (auto terms = getIncreasingTerms(expr, map.getNumDims())) {
      auto isTerm = [](int64_t coefficient) { return coefficient != 0; };
      terms->pop_back();
      if (llvm::count_if(*terms, isTerm) == 1)
        told.set(llvm::find_if(*terms, isTerm) - terms->begin());
    }
  return llvm::any_of(llvm::seq(map.getNumDims()), [&](unsigned loop) {
    return !told[loop] && loopSizes[loop] != 1;
  });
}

/// Returns what prevents computing `producer` one element at a time in the
/// body of a consumer, if anything.
static std::optional<Refusal> whyNotInline(LinalgOp producer) {
  if (producer.getNumReductionLoops() != 0)
    return Refusal{"the producer is a reduction"};
  for (OpOperand &init : producer.getDpsInitsMutable())
    if (whyNotPermutation(producer, init, /*projected=*/false))
      return Refusal{"the producer does not write each element exactly once"};
  if (whyNotPure(producer))
    return Refusal{"the producer's body accesses memory"};
  if (producer->hasAttr(kKeepAttr) || producer->hasAttr(kTileSizesAttr) ||
      producer->hasAttr("library_call"))
    return Refusal{"the producer is marked to stay an op of its own"};
  return std::nullopt;
}

namespace {
/// A consumer, and the producers that will be computed in its body.
class Cluster {
public:
  Cluster(LinalgOp consumer, RefusalHandler refused)
      : consumer(consumer), loopSizes(consumer.getStaticLoopRanges()) {
    add(consumer, {AffineMap::getMultiDimIdentityMap(consumer.getNumLoops(),
                                                     consumer.getContext())});
    while (!pending.empty()) {
      auto producer = cast<LinalgOp>(pending.top());
      pending.pop();
      if (std::optional<Refusal> refusal = tryToAdd(producer))
        refused(producer, consumer, *refusal);
    }
  }

  /// For each op, last first, the maps from the consumer's loops to its own.
  llvm::MapVector<Operation *, SmallVector<AffineMap, 1>> ops;
  /// The producers' results that the fused op has to give as well.
  SmallVector<OpResult> extraResults;
  /// The producers that nothing needs afterwards.
  SmallVector<Operation *> absorbed;
  LinalgOp consumer;

  /// Whether the cluster wants the element of `operand` in its body.
  bool reads(OpOperand &operand) {
    auto op = cast<LinalgOp>(operand.getOwner());
    return op.payloadUsesValueFromOperand(&operand) &&
           !(op == consumer && op.isDpsInit(&operand));
  }

  /// Maps the consumer's loops to those of the producer of `operand`.
  static AffineMap getLoopsOfProducer(OpOperand &operand, AffineMap loops) {
    auto producer = operand.get().getDefiningOp<LinalgOp>();
    AffineMap written =
        producer.getIndexingMapMatchingResult(cast<OpResult>(operand.get()));
    AffineMap read =
        cast<LinalgOp>(operand.getOwner()).getMatchingIndexingMap(&operand);
    return inversePermutation(written).compose(read).compose(loops);
  }

private:
  void add(LinalgOp op, ArrayRef<AffineMap> maps) {
    ops[op].assign(maps.begin(), maps.end());
    totalWork += getWork(op) * maps.size();
    for (OpOperand &operand : op->getOpOperands()) {
      auto producer = operand.get().getDefiningOp<LinalgOp>();
      if (!producer || !reads(operand))
        continue;
      if (!readers.contains(producer) &&
          producer->getBlock() == consumer->getBlock())
        pending.push(producer);
      readers[producer].push_back(&operand);
    }
  }

  std::optional<Refusal> tryToAdd(LinalgOp producer) {
    if (std::optional<Refusal> refusal = whyNotInline(producer))
      return refusal;
    SetVector<AffineMap> maps;
    for (OpOperand *use : readers[producer])
      for (AffineMap loops : ops[use->getOwner()])
        maps.insert(getLoopsOfProducer(*use, loops));
    int64_t work = getWork(producer) * maps.size();
    if (totalWork + work > kMaxClusterWork || ops.size() >= kMaxClusterOps ||
        int64_t(maps.size()) > kMaxRepeatedWork)
      return Refusal{"the consumer's body has grown as large as it may"};
    auto isPartial = [](AffineMap map) {
      return !map.isProjectedPermutation();
    };
    if (!isMemoryEffectFree(producer) && llvm::any_of(maps, isPartial))
      return Refusal{"the producer asserts, and only part of it is read"};

    bool isRepeated = llvm::any_of(
        maps, [&](AffineMap map) { return repeats(map, loopSizes); });
    // A contraction keeps its registers for the products.
    if (isRepeated && work != 0 && isFactor(maps.front()))
      return Refusal{"a reduction would compute each element many times"};
    SmallVector<OpResult> needed = getResultsNeededElsewhere(producer);
    bool isOnce = maps.size() == 1 && !isRepeated;
    bool isAbsorbed =
        needed.empty() || (isOnce && maps.front().isPermutation() &&
                           !isWorthRepeating(producer) && canYield(needed));
    if (!isOnce || !isAbsorbed) {
      if (!needed.empty() && !isWorthRepeating(producer))
        return Refusal{"other ops use the producer's result too"};
      if (getWork(producer) > kCheapWork ||
          repeatedWork + work > kMaxRepeatedWork)
        return Refusal{"the producer is too costly to compute more than once"};
      repeatedWork += work;
    }
    if (isAbsorbed) {
      llvm::append_range(extraResults, needed);
      absorbed.push_back(producer);
    }
    add(producer, maps.getArrayRef());
    return std::nullopt;
  }

  /// Whether `map` moves with a reduction loop, as a factor's does.
  bool isFactor(AffineMap map) {
    SmallVector<unsigned> loops;
    consumer.getReductionDims(loops);
    return llvm::any_of(loops,
                        [&](unsigned n) { return map.isFunctionOfDim(n); });
  }

  SmallVector<OpResult> getResultsNeededElsewhere(LinalgOp producer) {
    return llvm::filter_to_vector(producer->getResults(), [&](OpResult result) {
      return llvm::any_of(result.getUses(), [&](OpOperand &use) {
        return !goesAway(use) && !isa<tensor::DimOp>(use.getOwner());
      });
    });
  }

  bool goesAway(OpOperand &use) {
    Operation *user = use.getOwner();
    if (user == consumer)
      return !consumer.isDpsInit(&use);
    return llvm::is_contained(absorbed, user);
  }

  /// Whether computing `producer` again reads no more memory than its result.
  bool isWorthRepeating(LinalgOp producer) {
    int64_t streams = llvm::count_if(producer->getOpOperands(), [&](auto &use) {
      return reads(use) && producer.getRank(&use) >= producer.getNumLoops();
    });
    return getWork(producer) <= kCheapWork && streams <= 1;
  }

  /// Whether the fused op, where the consumer stands, can give `results`.
  bool canYield(ArrayRef<OpResult> results) {
    if (extraResults.size() + results.size() > kMaxExtraResults)
      return false;
    return llvm::all_of(results, [&](OpResult result) {
      return llvm::all_of(result.getUses(), [&](OpOperand &use) {
        Operation *user =
            consumer->getBlock()->findAncestorOpInBlock(*use.getOwner());
        return goesAway(use) || isa<tensor::DimOp>(use.getOwner()) || !user ||
               consumer->isBeforeInBlock(user);
      });
    });
  }

  struct IsEarlier {
    bool operator()(Operation *a, Operation *b) const {
      return a->isBeforeInBlock(b);
    }
  };

  SmallVector<int64_t> loopSizes;
  /// Latest first, so that all readers of a producer are known at its turn.
  std::priority_queue<Operation *, SmallVector<Operation *>, IsEarlier> pending;
  DenseMap<Operation *, SmallVector<OpOperand *>> readers;
  int64_t totalWork = 0, repeatedWork = 0;
};

/// Builds the one generic that stands for a cluster.
class Splicer {
public:
  Splicer(RewriterBase &rewriter, Cluster &cluster)
      : rewriter(rewriter), cluster(cluster), consumer(cluster.consumer) {}

  void run() {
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
    for (NamedAttribute attribute : consumer->getDiscardableAttrs())
      if (attribute.getName().strref().starts_with("linfuse."))
        fused->setAttr(attribute.getName(), attribute.getValue());

    rewriter.replaceOp(
        consumer, fused.getResults().take_front(consumer->getNumResults()));
    for (Operation *producer : cluster.absorbed) {
      for (OpResult result : producer->getResults())
        retire(result, replaced, fused);
      rewriter.eraseOp(producer);
    }
  }

private:
  using Read = std::pair<Value, AffineMap>;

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
        mapping.map(
            argument,
            elements.at({value, Cluster::getLoopsOfProducer(operand, loops)}));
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
} // namespace

void fuseElementwise(RewriterBase &rewriter, Operation *root,
                     RefusalHandler refused) {
  for (Block *block : getBlocksOfLinalgOps(root)) {
    DenseSet<Operation *> gone;
    SmallVector<LinalgOp> ops(block->getOps<LinalgOp>());
    for (LinalgOp consumer : llvm::reverse(ops)) {
      if (gone.contains(consumer) || !consumer.hasPureTensorSemantics() ||
          consumer->hasAttr("library_call"))
        continue;
      Cluster cluster(consumer, refused);
      gone.insert_range(cluster.absorbed);
      if (cluster.ops.size() > 1)
        Splicer(rewriter, cluster).run();
    }
  }
}

} // namespace mlir::linfuse
