//===- TileGroup.cpp - Replace a group of ops by its tile loops -----------===//

#include "linfuse/TilePlan.h"
#include "linfuse/Tiling.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"

namespace mlir::linfuse {
using linalg::LinalgOp;

namespace {
class GroupTiler {
public:
  GroupTiler(RewriterBase &rewriter, const Group &group,
             ArrayRef<int64_t> tileSizes)
      : rewriter(rewriter), group(group), anchor(group.anchor),
        tileSizes(tileSizes), cuts(planCuts(group)) {}

  LinalgOp run(FusionListener &listener) {
    rewriter.setInsertionPoint(LinalgOp(group.ops.back()));
    for (LinalgOp op : group.ops)
      loopSizes[op] = getLoopSizes(op, sizeOf);
    SmallVector<Value> results, outputs;
    for (LinalgOp op : group.ops)
      for (OpResult result : op->getResults())
        if (llvm::any_of(result.getUses(),
                         [&](OpOperand &use) { return escapes(use); })) {
          outputs.push_back(chooseOutput(result, results.size()));
          results.push_back(result);
        }

    SmallVector<Part> tile;
    forall = createTileLoops(rewriter, anchor, loopSizes[anchor], tileSizes,
                             outputs, tile);
    forall->setLoc(rewriter.getFusedLoc(llvm::map_to_vector(
        group.ops, [](LinalgOp op) { return op.getLoc(); })));
    listener.notifyTiled(forall);
    LinalgOp tiledAnchor;
    for (LinalgOp op : group.ops) {
      LinalgOp tiled = tileOp(op, getTileOf(op, tile));
      listener.notifySuccessor(op, tiled);
      if (op == anchor)
        tiledAnchor = tiled;
      else
        listener.notifyFused(tiled);
    }
    for (auto [result, shared] : llvm::zip(results, forall.getRegionOutArgs()))
      publish(result, shared);

    rewriter.replaceUsesWithIf(results, forall.getResults(),
                               [&](OpOperand &use) { return escapes(use); });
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

  bool escapes(OpOperand &use) const { return !group.producers.contains(&use); }

  /// Whether `op` runs on a part of each loop that the tiles cut.
  bool followsTiles(Operation *op) const {
    return llvm::all_of(llvm::seq(cuts.size()), [&](size_t loop) {
      return tileSizes[loop] == 0 || cuts[loop].windows.contains(op);
    });
  }

  /// Returns the tensor that the tiles of `result` go into. A chain of ops that
  /// update one init, such as a fill and a reduction, works right there.
  Value chooseOutput(OpResult result, unsigned number) {
    OpOperand *init =
        cast<LinalgOp>(result.getOwner()).getTiedOpOperand(result);
    while (group.producers.contains(init) && init->get().hasOneUse() &&
           init->get().getDefiningOp()->getNumResults() == 1 &&
           followsTiles(init->get().getDefiningOp()))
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

  SmallVector<Part> getTileOf(LinalgOp op, ArrayRef<Part> anchorTile) {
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
  ArrayRef<int64_t> tileSizes;
  SmallVector<Cut> cuts;
  scf::ForallOp forall;
  std::function<OpFoldResult(Value, unsigned)> sizeOf =
      [this](Value tensor, unsigned dim) { return findSize(tensor, dim); };
  DenseMap<std::pair<Value, unsigned>, OpFoldResult> sizes;
  DenseMap<Operation *, SmallVector<OpFoldResult>> loopSizes;
  DenseMap<OpOperand *, unsigned> outputOfInit;
  DenseMap<Value, Tile> tiles;
};
} // namespace

LinalgOp tileGroup(RewriterBase &rewriter, const Group &group,
                   ArrayRef<int64_t> tileSizes, FusionListener &listener) {
  return GroupTiler(rewriter, group, tileSizes).run(listener);
}

} // namespace mlir::linfuse
