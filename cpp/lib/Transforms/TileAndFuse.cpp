//===- TileAndFuse.cpp - Shared tile loops for ops on tensors -------------===//

#include "linfuse/Fusion.h"

#include "linfuse/Match.h"
#include "linfuse/Schedule.h"
#include "linfuse/TilePlan.h"
#include "linfuse/Tiling.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::linfuse {
using linalg::LinalgOp;

//===----------------------------------------------------------------------===//
// Legality
//===----------------------------------------------------------------------===//

static Group makeGroup(ArrayRef<LinalgOp> ops, LinalgOp anchor) {
  Group group;
  group.ops.assign(ops.begin(), ops.end());
  group.anchor = anchor;
  llvm::sort(group.ops,
             [](LinalgOp a, LinalgOp b) { return a->isBeforeInBlock(b); });
  auto isMember = [&](Operation *user) {
    return llvm::is_contained(ops, dyn_cast<LinalgOp>(user));
  };
  for (LinalgOp op : ops)
    for (OpOperand &use : op->getUses()) {
      OpOperand *init = op.getTiedOpOperand(cast<OpResult>(use.get()));
      tensor::ExtractSliceOp shift = asShift(use.getOwner());
      if (shift ? !llvm::all_of(shift->getUsers(), isMember)
                : !isMember(use.getOwner())) {
        group.escaping.insert(op);
        continue;
      }
      group.producers[&use] = init;
      if (shift)
        for (OpOperand &shifted : shift->getUses())
          group.producers[&shifted] = init;
    }
  return group;
}

/// Returns what prevents running `group` in tiles, where its last op stands.
static std::optional<Refusal> whyNotTile(const Group &group,
                                         ArrayRef<int64_t> tileSizes) {
  Operation *last = LinalgOp(group.ops.back());
  if (group.ops.size() > kMaxGroupOps)
    return Refusal{"the kernel has as many ops as it may"};
  for (LinalgOp op : group.ops) {
    if (whyNotPure(op))
      return Refusal{"the body of an op accesses memory", op};
    for (OpOperand &use : op->getUses()) {
      if (group.producers.contains(&use))
        continue;
      Operation *user =
          last->getBlock()->findAncestorOpInBlock(*use.getOwner());
      if (user && !last->isBeforeInBlock(user))
        return Refusal{"another op needs the whole result earlier", user};
    }
  }
  for (auto [cut, size] : llvm::zip(planCuts(group), tileSizes))
    if (size != 0 && (cut.refusal || size % cut.granule != 0))
      return cut.refusal.value_or(
          Refusal{"a tile would start within a panel of a packed operand"});
  return std::nullopt;
}

//===----------------------------------------------------------------------===//
// The rewrite
//===----------------------------------------------------------------------===//

namespace {
class GroupTiler {
public:
  GroupTiler(RewriterBase &rewriter, const Group &group)
      : rewriter(rewriter), group(group), anchor(group.anchor) {}

  /// Replaces the group by an `scf.forall`, and returns the anchor's tile.
  LinalgOp run(ArrayRef<int64_t> tileSizes) {
    rewriter.setInsertionPoint(LinalgOp(group.ops.back()));
    for (LinalgOp op : group.ops)
      loopSizes[op] = getLoopSizes(op, sizeOf);
    SmallVector<Value> results, outputs;
    for (LinalgOp op : group.ops)
      for (OpResult result : op->getResults())
        if (escapes(result)) {
          outputs.push_back(chooseOutput(result, results.size()));
          results.push_back(result);
        }

    SmallVector<Cut> cuts = planCuts(group);
    SmallVector<Part> tile;
    forall = createTileLoops(rewriter, anchor, loopSizes[anchor], tileSizes,
                             outputs, tile);
    forall->setLoc(rewriter.getFusedLoc(llvm::map_to_vector(
        group.ops, [](LinalgOp op) { return op.getLoc(); })));
    LinalgOp tiledAnchor;
    for (LinalgOp op : group.ops) {
      LinalgOp tiled = tileOp(op, getTileOf(op, cuts, tile));
      tiledAnchor = op == anchor ? tiled : tiledAnchor;
    }
    for (auto [result, shared] : llvm::zip(results, forall.getRegionOutArgs()))
      publish(result, shared);

    rewriter.replaceAllUsesWith(results, forall.getResults());
    for (LinalgOp op : llvm::reverse(group.ops)) {
      while (!op->use_empty()) // Only shifts are left.
        rewriter.eraseOp(*op->user_begin());
      rewriter.eraseOp(op);
    }
    return tiledAnchor;
  }

private:
  /// A value of the group within one tile.
  struct Tile {
    Value value;
    SmallVector<Part> parts;
  };

  bool escapes(Value result) const {
    return llvm::any_of(result.getUses(), [&](OpOperand &use) {
      return !group.producers.contains(&use);
    });
  }

  /// Returns the tensor that the tiles of `result` go into. A chain of ops that
  /// update one init, such as a fill and a reduction, works right there.
  Value chooseOutput(OpResult result, unsigned number) {
    OpOperand *init =
        cast<LinalgOp>(result.getOwner()).getTiedOpOperand(result);
    while (group.producers.contains(init) && init->get().hasOneUse() &&
           init->get().getDefiningOp()->getNumResults() == 1)
      init = group.producers.at(init);
    if (!group.producers.contains(init)) {
      outputOfInit[init] = number;
      return init->get();
    }
    auto type = cast<RankedTensorType>(result.getType());
    SmallVector<Value> sizes;
    for (int64_t dim : llvm::seq(type.getRank()))
      if (type.isDynamicDim(dim))
        sizes.push_back(getValueOrCreateConstantIndexOp(
            rewriter, result.getLoc(), findSize(result, dim)));
    return tensor::EmptyOp::create(rewriter, result.getLoc(), type, sizes);
  }

  /// The results of the group are about to go, so this asks their inits.
  OpFoldResult findSize(Value tensor, unsigned dim) {
    if (tensor::ExtractSliceOp shift = asShift(tensor.getDefiningOp()))
      return shift.getMixedSizes()[dim];
    while (auto op = tensor.getDefiningOp<LinalgOp>()) {
      if (!llvm::is_contained(group.ops, op))
        break;
      tensor = op.getTiedOpOperand(cast<OpResult>(tensor))->get();
    }
    OpFoldResult &size = sizes[{tensor, dim}];
    if (!size)
      size = tensor::getMixedSize(rewriter, anchor.getLoc(), tensor, dim);
    return size;
  }

  SmallVector<Part> getTileOf(LinalgOp op, ArrayRef<Cut> cuts,
                              ArrayRef<Part> anchorTile) {
    SmallVector<Part> tile(op.getNumLoops());
    for (auto [cut, part] : llvm::zip(cuts, anchorTile)) {
      if (!part || !cut.windows.contains(op))
        continue;
      auto [loop, scale, halo, isExact] = cut.windows.at(op);
      AffineExpr n = rewriter.getAffineDimExpr(0);
      tile[loop] =
          scale == 1 && halo == 0
              ? *part
              : Interval{apply(n * scale, part->offset),
                         apply((n - 1) * scale + 1 + halo, part->size)};
    }
    return tile;
  }

  LinalgOp tileOp(LinalgOp op, ArrayRef<Part> tile) {
    SmallVector<Value> operands;
    SmallVector<SmallVector<Part>> parts;
    for (OpOperand &operand : op->getOpOperands()) {
      parts.push_back(
          getOperandTile(rewriter, op, operand, tile, loopSizes[op]));
      operands.push_back(slice(operand, parts.back()));
    }
    LinalgOp tiled = cloneForTile(rewriter, op, tile, operands);
    for (auto [whole, value, written] :
         llvm::zip(op->getResults(), tiled->getResults(),
                   ArrayRef(parts).drop_front(op.getNumDpsInputs())))
      tiles[whole] = {value, written};
    return tiled;
  }

  Value slice(OpOperand &operand, ArrayRef<Part> parts) {
    Value source = operand.get();
    auto type = dyn_cast<RankedTensorType>(source.getType());
    if (!type)
      return source;
    Location loc = operand.getOwner()->getLoc();
    SmallVector<Range> ranges = getRanges(rewriter, source, parts, sizeOf);
    SmallVector<Part> held(parts.size());
    if (auto output = outputOfInit.find(&operand);
        output != outputOfInit.end()) {
      source = forall.getRegionOutArgs()[output->second];
      return tensor::ExtractSliceOp::create(rewriter, loc, source, ranges);
    }
    tensor::ExtractSliceOp shift;
    if (group.producers.contains(&operand)) {
      if ((shift = asShift(source.getDefiningOp()))) {
        source = shift.getSource();
        for (auto [range, by] : llvm::zip(ranges, shift.getStaticOffsets()))
          range.offset = apply(rewriter.getAffineDimExpr(0) + by, range.offset);
      }
      held = tiles.at(source).parts;
      source = tiles.at(source).value;
    } else if (source.getDefiningOp<tensor::EmptyOp>()) {
      return tensor::EmptyOp::create(
          rewriter, loc, std::get<1>(getOffsetsSizesAndStrides(ranges)),
          type.getElementType(), type.getEncoding());
    }

    bool isAll = !shift;
    for (auto [range, wanted, have] : llvm::zip(ranges, parts, held)) {
      isAll &= have ? have->offset == range.offset && have->size == range.size
                    : !wanted;
      if (have)
        range.offset =
            apply(rewriter.getAffineDimExpr(0) - rewriter.getAffineDimExpr(1),
                  {range.offset, have->offset});
    }
    if (isAll)
      return source;
    return tensor::ExtractSliceOp::create(rewriter, loc, source, ranges);
  }

  void publish(Value result, Value shared) {
    const Tile &tile = tiles.at(result);
    rewriter.setInsertionPoint(forall.getTerminator());
    SmallVector<Range> ranges = getRanges(rewriter, result, tile.parts, sizeOf);
    // The slice has to be static where the tile's type is, and only there.
    ArrayRef<int64_t> shape = cast<ShapedType>(tile.value.getType()).getShape();
    for (auto [range, size] : llvm::zip(ranges, shape))
      range.size = ShapedType::isStatic(size)
                       ? OpFoldResult(rewriter.getIndexAttr(size))
                       : getValueOrCreateConstantIndexOp(
                             rewriter, result.getLoc(), range.size);
    auto [offsets, extents, strides] = getOffsetsSizesAndStrides(ranges);
    rewriter.setInsertionPointToEnd(forall.getTerminator().getBody());
    tensor::ParallelInsertSliceOp::create(rewriter, result.getLoc(), tile.value,
                                          shared, offsets, extents, strides);
  }

  OpFoldResult apply(AffineExpr expr, ArrayRef<OpFoldResult> operands) {
    return affine::makeComposedFoldedAffineApply(rewriter, anchor.getLoc(),
                                                 expr, operands);
  }

  RewriterBase &rewriter;
  const Group &group;
  LinalgOp anchor;
  scf::ForallOp forall;
  std::function<OpFoldResult(Value, unsigned)> sizeOf =
      [this](Value tensor, unsigned dim) { return findSize(tensor, dim); };
  DenseMap<std::pair<Value, unsigned>, OpFoldResult> sizes;
  DenseMap<Operation *, SmallVector<OpFoldResult>> loopSizes;
  DenseMap<OpOperand *, unsigned> outputOfInit;
  DenseMap<Value, Tile> tiles;
};
} // namespace

//===----------------------------------------------------------------------===//
// Forming groups
//===----------------------------------------------------------------------===//

static bool isOnTensors(LinalgOp op) {
  return op && op.hasPureTensorSemantics() && op->getNumResults() != 0;
}

/// Returns the producers of `group`'s operands that have no schedule.
static SmallVector<LinalgOp> getFreeProducers(const Group &group) {
  SetVector<Operation *> found;
  for (LinalgOp op : group.ops)
    for (OpOperand &use : op->getOpOperands()) {
      tensor::ExtractSliceOp shift = asShift(use.get().getDefiningOp());
      Value source = shift ? shift.getSource() : use.get();
      auto producer = source.getDefiningOp<LinalgOp>();
      if (isOnTensors(producer) && !group.producers.contains(&use) &&
          producer->getBlock() == op->getBlock() &&
          !producer->hasAttr(kGroupAttr) && !producer->hasAttr(kTileSizesAttr))
        found.insert(producer);
    }
  return llvm::map_to_vector(found, llvm::CastTo<LinalgOp>);
}

/// Starts from `anchor` and adds what can join it: of `members` if it has a
/// group, and otherwise of its producers and theirs. Later ops go first, as an
/// op can join only after those of its users that come before the anchor.
static Group growGroup(LinalgOp anchor, ArrayRef<LinalgOp> members,
                       ArrayRef<int64_t> tileSizes, RefusalHandler refused) {
  if (Group whole = makeGroup(members, anchor);
      !members.empty() && !whyNotTile(whole, tileSizes))
    return whole;
  Group group = makeGroup(anchor, anchor);
  DenseSet<Operation *> tried = {anchor};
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
      refused(next, anchor, *refusal);
    else
      group = std::move(larger);
  }
}

static void tileBlock(RewriterBase &rewriter, Block &block,
                      ArrayRef<int64_t> defaultSizes, RefusalHandler refused) {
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
    if (whyNotPure(anchor))
      continue;
    SmallVector<int64_t> sizes = getTileSizes(anchor, defaultSizes);
    SmallVector<int64_t> cuts = keepParallelCuts(anchor, sizes);
    Group group = growGroup(anchor, named, cuts, refused);
    for (LinalgOp op : group.ops)
      gone.insert(op);
    tileReductions(rewriter, GroupTiler(rewriter, group).run(cuts), sizes);
  }
}

LogicalResult tileAndFuse(RewriterBase &rewriter, Operation *root,
                          ArrayRef<int64_t> tileSizes, RefusalHandler refused) {
  if (failed(verifySchedules(root, tileSizes)))
    return failure();
  for (Block *block : getBlocksOfLinalgOps(root))
    tileBlock(rewriter, *block, tileSizes, refused);
  return success();
}

} // namespace mlir::linfuse
