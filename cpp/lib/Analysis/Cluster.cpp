//===- Cluster.cpp - The producers to merge into one consumer -------------===//

#include "linfuse/Cluster.h"

#include "linfuse/Match.h"
#include "linfuse/Schedule.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <queue>

namespace mlir::linfuse {
using linalg::LinalgOp;

bool Cluster::reads(OpOperand &operand) const {
  auto op = cast<LinalgOp>(operand.getOwner());
  return op.payloadUsesValueFromOperand(&operand) &&
         !(op == LinalgOp(consumer) && op.isDpsInit(&operand));
}

AffineMap getLoopsOfProducer(OpOperand &operand, AffineMap loops) {
  auto producer = operand.get().getDefiningOp<LinalgOp>();
  AffineMap written =
      producer.getIndexingMapMatchingResult(cast<OpResult>(operand.get()));
  AffineMap read =
      cast<LinalgOp>(operand.getOwner()).getMatchingIndexingMap(&operand);
  return inversePermutation(written).compose(read).compose(loops);
}

/// Returns what an op in a body costs, in simple vector instructions.
static int64_t getScalarCost(Operation *op,
                             const FuseElementwisePassOptions &options) {
  if (isa<linalg::YieldOp, linalg::IndexOp, arith::ConstantOp,
          arith::IndexCastOp, scf::YieldOp>(op))
    return 0;
  if (isa<arith::DivFOp, arith::RemFOp, arith::DivSIOp, arith::DivUIOp,
          arith::RemSIOp, arith::RemUIOp, arith::CeilDivSIOp,
          arith::CeilDivUIOp, arith::FloorDivSIOp>(op))
    return options.divisionCost;
  bool isSimple = isa<math::AbsFOp, math::AbsIOp, math::CeilOp,
                      math::CopySignOp, math::FloorOp, math::FmaOp>(op) ||
                  isa_and_present<arith::ArithDialect>(op->getDialect());
  return isSimple ? 1 : options.functionCost;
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
      producer->hasAttr(kPlanAttr) || producer->hasAttr("library_call"))
    return Refusal{"the producer is marked to stay an op of its own"};
  if (Mismatch mismatch = whyNotSliceable(producer))
    return Refusal{"the producer stays as it is, since " + *mismatch};
  return std::nullopt;
}

namespace {
class Gatherer : Cluster {
public:
  Gatherer(LinalgOp consumer, const FuseElementwisePassOptions &options)
      : Cluster{consumer, {}, {}, {}}, options(options),
        loopSizes(consumer.getStaticLoopRanges()), knownSizes(loopSizes) {}

  Cluster run(FusionListener &listener) {
    add(consumer, AffineMap::getMultiDimIdentityMap(consumer.getNumLoops(),
                                                    consumer.getContext()));
    std::optional<Refusal> closed = whyNotRebuild();
    while (!pending.empty()) {
      auto producer = cast<LinalgOp>(pending.top());
      pending.pop();
      if (std::optional<Refusal> refusal = closed ? closed : tryToAdd(producer))
        listener.notifyNotFused(producer, consumer, *refusal);
    }
    for (Value init : consumer.getDpsInits())
      if (auto producer = init.getDefiningOp<LinalgOp>();
          producer && producer->getBlock() == consumer->getBlock() &&
          !readers.contains(producer))
        listener.notifyNotFused(producer, consumer,
                                {"the result is the consumer's init"});
    return std::move(*this);
  }

private:
  /// Returns what one iteration of `op` costs.
  int64_t getCost(LinalgOp op) const {
    int64_t cost = 0;
    op.getBlock()->walk(
        [&](Operation *nested) { cost += getScalarCost(nested, options); });
    return cost;
  }

  /// Returns what prevents giving the consumer other inputs, if anything.
  std::optional<Refusal> whyNotRebuild() {
    if (consumer->hasAttr("library_call"))
      return Refusal{"the consumer stands for a library call"};
    if (Mismatch mismatch = whyNotSliceable(consumer))
      return Refusal{"the consumer stays as it is, since " + *mismatch};
    return whyNotCompose(consumer, ops[consumer].front());
  }

  /// A subscript that is just a loop gives that loop its size. So maps must not
  /// cancel, as `(2 * i) floordiv 2` does, on an operand of another size.
  std::optional<Refusal> whyNotCompose(LinalgOp op, AffineMap loops) {
    for (OpOperand &operand : op->getOpOperands()) {
      if (op != consumer && !reads(operand))
        continue;
      for (auto [own, size] :
           llvm::zip(op.getMatchingIndexingMap(&operand).getResults(),
                     op.getShape(&operand))) {
        AffineExpr composed = own.compose(loops);
        auto loop = dyn_cast<AffineDimExpr>(
            isa<AffineDimExpr>(composed)
                ? composed
                : simplifyAffineExpr(composed, loops.getNumDims(), 0));
        if (!loop)
          continue;
        int64_t &known = knownSizes[loop.getPosition()];
        bool cancels =
            !isa<AffineDimExpr>(own) || !isa<AffineDimExpr>(composed);
        if (cancels && (ShapedType::isDynamic(size) || size != known))
          return Refusal{"the maps cancel, so an operand that is read in part "
                         "would give a loop its size"};
        if (ShapedType::isDynamic(known))
          known = size;
        else if (ShapedType::isStatic(size) && size != known)
          return Refusal{"the two give a loop different sizes"};
      }
    }
    return std::nullopt;
  }

  void add(LinalgOp op, ArrayRef<AffineMap> maps) {
    ops[op].assign(maps.begin(), maps.end());
    totalCost += getCost(op) * maps.size();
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
    int64_t cost = getCost(producer) * maps.size();
    if (totalCost + cost > options.maxBodyCost ||
        ops.size() >= options.maxOps ||
        maps.size() > std::max(options.maxRepeatedCost, 1u))
      return Refusal{"the consumer's body has grown as large as it may"};
    for (AffineMap loops : maps)
      if (std::optional<Refusal> refusal = whyNotCompose(producer, loops))
        return refusal;
    auto isPartial = [](AffineMap map) {
      return !map.isProjectedPermutation();
    };
    if (!isMemoryEffectFree(producer) && llvm::any_of(maps, isPartial))
      return Refusal{"the producer asserts, and only part of it is read"};

    bool isRepeated = llvm::any_of(
        maps, [&](AffineMap map) { return repeats(map, loopSizes); });
    bool isAsked = producer->hasAttr(kInlineAttr);
    // A contraction keeps its registers for the products.
    if (!isAsked && isRepeated && cost != 0 && isReduced(maps.front()))
      return Refusal{"a reduction would compute each element many times"};
    SmallVector<OpResult> needed = getResultsNeededElsewhere(producer);
    bool isOnce = maps.size() == 1 && !isRepeated;
    bool isAbsorbed =
        needed.empty() || (!isAsked && isOnce && maps.front().isPermutation() &&
                           !isWorthRepeating(producer) && canYield(needed));
    if (!isAsked && (!isOnce || !isAbsorbed)) {
      if (!needed.empty() && !isWorthRepeating(producer))
        return Refusal{"other ops use the producer's result too"};
      if (getCost(producer) > options.reloadCost ||
          repeatedCost + cost > options.maxRepeatedCost)
        return Refusal{"the producer is too costly to compute more than once"};
      repeatedCost += cost;
    }
    if (isAbsorbed) {
      llvm::append_range(extraResults, needed);
      absorbed.push_back(producer);
    }
    add(producer, maps.getArrayRef());
    return std::nullopt;
  }

  /// Whether `map` moves with a reduction loop of the consumer.
  bool isReduced(AffineMap map) {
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
    return getCost(producer) <= options.reloadCost && streams <= 1;
  }

  /// Whether the fused op, where the consumer stands, can give `results`.
  bool canYield(ArrayRef<OpResult> results) {
    if (extraResults.size() + results.size() > options.maxExtraResults)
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

  const FuseElementwisePassOptions &options;
  /// As the consumer's types give them, and as those of any op seen so far do.
  SmallVector<int64_t> loopSizes, knownSizes;
  /// Latest first, so that all readers of a producer are known at its turn.
  std::priority_queue<Operation *, SmallVector<Operation *>, IsEarlier> pending;
  DenseMap<Operation *, SmallVector<OpOperand *>> readers;
  int64_t totalCost = 0, repeatedCost = 0;
};
} // namespace

Cluster gatherCluster(LinalgOp consumer,
                      const FuseElementwisePassOptions &options,
                      FusionListener &listener) {
  return Gatherer(consumer, options).run(listener);
}

} // namespace mlir::linfuse
