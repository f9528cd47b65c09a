//===- TileAndFuse.cpp - Shared tile loops for ops on tensors -------------===//

#include "linfuse/Fusion.h"

#include "linfuse/Match.h"
#include "linfuse/Patterns.h"
#include "linfuse/Schedule.h"
#include "linfuse/TilePlan.h"
#include "linfuse/Tiling.h"

namespace mlir::linfuse {
using linalg::LinalgOp;

//===----------------------------------------------------------------------===//
// Legality
//===----------------------------------------------------------------------===//

static bool isOnTensors(LinalgOp op) {
  return op && op.hasPureTensorSemantics() && op->getNumResults() != 0;
}

static std::optional<Refusal> whyNotTile(LinalgOp op) {
  if (!isOnTensors(op))
    return Refusal{"it is no Linalg op on tensors"};
  if (Mismatch mismatch = whyNotPure(op))
    return Refusal{*mismatch};
  if (Mismatch mismatch = whyNotSliceable(op))
    return Refusal{*mismatch};
  return std::nullopt;
}

std::optional<Refusal> whyNotAnchor(Operation *op) {
  if (!isOrdered(op->getBlock()))
    return Refusal{"its block has no order"};
  return whyNotTile(dyn_cast<LinalgOp>(op));
}

/// Returns why `op`, as the producer or the consumer, joins no group, if so.
static std::optional<Refusal> whyNotMember(LinalgOp op, StringRef role) {
  if (std::optional<Refusal> refusal = whyNotTile(op))
    return Refusal{("the " + role +
                    (whyNotPure(op) ? " runs in order" : " stays whole") +
                    ", since " + refusal->reason)
                       .str()};
  return std::nullopt;
}

/// Returns what prevents running `group` in tiles, where its last op stands.
static std::optional<Refusal> whyNotTile(const Group &group,
                                         ArrayRef<int64_t> tileSizes) {
  if (auto refusal = whyNotGather(group, getOutsideUsers(group)))
    return refusal;
  for (LinalgOp op : group.ops)
    if (auto refusal = whyNotMember(
            op, op->isBeforeInBlock(LinalgOp(group.anchor)) ? "producer"
                                                            : "consumer"))
      return refusal;
  for (auto [cut, size] : llvm::zip(planCuts(group), tileSizes))
    if (size != 0 && (cut.refusal || size % cut.granule != 0))
      return cut.refusal.value_or(
          Refusal{"a tile would start within a panel of a packed operand"});
  return std::nullopt;
}

//===----------------------------------------------------------------------===//
// Forming groups
//===----------------------------------------------------------------------===//

/// Returns the ops of its block whose results `op` takes, perhaps shifted.
static SetVector<Operation *> getProducers(Operation *op) {
  SetVector<Operation *> found;
  for (Value operand : op->getOperands()) {
    tensor::ExtractSliceOp shift = asShift(operand.getDefiningOp());
    Value source = shift ? shift.getSource() : operand;
    if (auto producer = source.getDefiningOp<LinalgOp>();
        producer && producer->getBlock() == op->getBlock())
      found.insert(producer);
  }
  return found;
}

/// Returns the Linalg ops that have `op` among their producers.
static SetVector<Operation *> getConsumers(Operation *op) {
  SetVector<Operation *> found;
  for (Operation *user : op->getUsers())
    if (asShift(user))
      found.insert_range(user->getUsers());
    else
      found.insert(user);
  found.remove_if([&](Operation *user) {
    return !isa<LinalgOp>(user) || user->getBlock() != op->getBlock();
  });
  return found;
}

/// Returns the producers of `group`'s operands that have no schedule.
static SmallVector<LinalgOp> getFreeProducers(const Group &group) {
  SmallVector<LinalgOp> found;
  for (LinalgOp op : group.ops)
    for (Operation *producer : getProducers(op))
      if (!producer->hasAttr(kGroupAttr) && !producer->hasAttr(kTileSizesAttr))
        found.push_back(cast<LinalgOp>(producer));
  return found;
}

/// Starts from `anchor` and adds what can join it: of `members` if it has a
/// group, and otherwise of its producers and theirs. Later ops go first, as an
/// op can join only after those of its users that come before the anchor.
static Group growGroup(LinalgOp anchor, ArrayRef<LinalgOp> members,
                       ArrayRef<int64_t> tileSizes,
                       DenseSet<Operation *> &tried, FusionListener &listener) {
  if (Group whole = makeGroup(members, anchor);
      !members.empty() && !whyNotTile(whole, tileSizes)) {
    tried.insert_range(members);
    return whole;
  }
  Group group = makeGroup(anchor, anchor);
  tried.insert(anchor);
  while (true) {
    SmallVector<LinalgOp> candidates =
        members.empty() ? getFreeProducers(group) : llvm::to_vector(members);
    llvm::erase_if(candidates, [&](LinalgOp op) { return tried.contains(op); });
    if (candidates.empty())
      return group;
    LinalgOp next = *llvm::max_element(candidates, [](LinalgOp a, LinalgOp b) {
      return a->isBeforeInBlock(b);
    });
    tried.insert(next);
    SmallVector<LinalgOp> ops = group.ops;
    ops.push_back(next);
    Group larger = makeGroup(ops, anchor);
    if (std::optional<Refusal> refusal = whyNotTile(larger, tileSizes))
      listener.notifyNotFused(next, anchor, *refusal);
    else
      group = std::move(larger);
  }
}

/// Gives the reason for two ops that were not even tried together.
static void refuseUntried(Operation *producer, Operation *consumer,
                          FusionListener &listener) {
  auto refusal = whyNotMember(cast<LinalgOp>(producer), "producer");
  if (!refusal)
    refusal = whyNotMember(cast<LinalgOp>(consumer), "consumer");
  listener.notifyNotFused(
      producer, consumer,
      refusal.value_or(Refusal{"the schedule does not put them in one group"}));
}

/// Tiles `anchor` with what can join it, and returns the ops that are gone.
static SmallVector<LinalgOp> tileAnchor(RewriterBase &rewriter, LinalgOp anchor,
                                        ArrayRef<LinalgOp> members,
                                        ArrayRef<int64_t> defaultSizes,
                                        FusionListener &listener) {
  SmallVector<int64_t> sizes = getTileSizes(anchor, defaultSizes);
  SmallVector<int64_t> cuts = keepParallelCuts(anchor, sizes);
  DenseSet<Operation *> tried;
  Group group = growGroup(anchor, members, cuts, tried, listener);
  if (listener.remarks)
    for (LinalgOp op : group.ops) {
      for (Operation *producer : getProducers(op))
        if (!tried.contains(producer))
          refuseUntried(producer, op, listener);
      for (Operation *consumer : getConsumers(op))
        if (!tried.contains(consumer))
          refuseUntried(op, consumer, listener);
    }
  tileReductions(rewriter, tileGroup(rewriter, group, cuts, listener), sizes,
                 listener);
  return group.ops;
}

static void tileBlock(RewriterBase &rewriter, Block &block,
                      ArrayRef<int64_t> defaultSizes,
                      FusionListener &listener) {
  SmallVector<LinalgOp> ops =
      llvm::filter_to_vector(block.getOps<LinalgOp>(), isOnTensors);
  DenseMap<Attribute, SmallVector<LinalgOp>> members;
  SmallVector<LinalgOp> anchors;
  for (LinalgOp op : ops)
    if (Attribute name = op->getAttr(kGroupAttr))
      members[name].push_back(op);
  // Scheduled ops first, so that the default sizes do not take their members.
  for (bool isScheduled : {true, false})
    for (LinalgOp op : llvm::reverse(ops))
      if (op->hasAttr(kTileSizesAttr) == isScheduled &&
          (isScheduled || !defaultSizes.empty()))
        anchors.push_back(op);

  DenseSet<Operation *> gone;
  for (LinalgOp anchor : anchors) {
    if (gone.contains(anchor))
      continue;
    SmallVector<LinalgOp> &named = members[anchor->getAttr(kGroupAttr)];
    llvm::erase_if(named, [&](LinalgOp op) { return gone.contains(op); });
    if (std::optional<Refusal> refusal = whyNotTile(anchor))
      listener.notifyNotTiled(anchor, *refusal);
    else
      gone.insert_range(
          tileAnchor(rewriter, anchor, named, defaultSizes, listener));
  }
  if (listener.remarks)
    for (LinalgOp consumer : block.getOps<LinalgOp>())
      for (Operation *producer : getProducers(consumer))
        refuseUntried(producer, consumer, listener);
}

LogicalResult tileAndFuse(RewriterBase &rewriter, Operation *root,
                          ArrayRef<int64_t> tileSizes,
                          FusionListener &listener) {
  if (failed(verifySchedules(root, tileSizes)))
    return failure();
  refuseDistantProducers(root, /*throughShifts=*/true, listener);
  for (Block *block : getBlocksOfLinalgOps(root))
    tileBlock(rewriter, *block, tileSizes, listener);
  return success();
}

void tileAndFuseAnchor(RewriterBase &rewriter, Operation *anchor,
                       FusionListener &listener) {
  refuseDistantProducers(anchor, /*throughShifts=*/true, listener);
  SmallVector<LinalgOp> members;
  if (Attribute name = anchor->getAttr(kGroupAttr))
    for (LinalgOp op : anchor->getBlock()->getOps<LinalgOp>())
      if (isOnTensors(op) && op->getAttr(kGroupAttr) == name)
        members.push_back(op);
  tileAnchor(rewriter, cast<LinalgOp>(anchor), members, {}, listener);
}

namespace {
struct TileAndFusePattern : OpInterfaceRewritePattern<LinalgOp> {
  using OpInterfaceRewritePattern::OpInterfaceRewritePattern;

  LogicalResult matchAndRewrite(LinalgOp op,
                                PatternRewriter &rewriter) const override {
    if (!op->hasAttr(kTileSizesAttr))
      return rewriter.notifyMatchFailure(op, "it has no tile sizes");
    if (std::optional<std::string> error = whyNotSchedule(op))
      return rewriter.notifyMatchFailure(op, *error);
    if (std::optional<Refusal> refusal = whyNotAnchor(op))
      return rewriter.notifyMatchFailure(op, refusal->reason);
    FusionListener listener;
    tileAndFuseAnchor(rewriter, op, listener);
    return success();
  }
};
} // namespace

void populateTileAndFusePatterns(RewritePatternSet &patterns) {
  patterns.add<TileAndFusePattern>(patterns.getContext());
}

} // namespace mlir::linfuse
