//===- Tiling.cpp - Tile loops, and one op on one tile --------------------===//

#include "linfuse/Tiling.h"

#include "linfuse/Match.h"
#include "linfuse/Schedule.h"
#include "linfuse/TilePlan.h"
#include "linfuse/Traits.h"

#include "mlir/Analysis/SliceAnalysis.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Linalg/Utils/Utils.h"
#include "mlir/Dialect/SCF/Transforms/TileUsingInterface.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::linfuse {
using linalg::LinalgOp;

bool isOrdered(Block *block, const DominanceInfo &dominance) {
  return dominance.hasSSADominance(block) &&
         dominance.isReachableFromEntry(block);
}

SmallVector<Block *> getBlocksOfLinalgOps(Operation *root) {
  DominanceInfo dominance;
  // Inner blocks come first, so each knows by then of those that it holds.
  SmallVector<Block *> blocks;
  DenseSet<Block *> outer;
  root->walk([&](Block *block) {
    if (block->getOps<LinalgOp>().empty() && !outer.contains(block))
      return;
    if (isOrdered(block, dominance))
      blocks.push_back(block);
    if (!hasTrait<OpTrait::IsIsolatedFromAbove>(block->getParentOp()))
      outer.insert(block->getParentOp()->getBlock());
  });
  return blocks;
}

std::optional<std::string> whyNotSchedule(LinalgOp op) {
  for (StringRef name : {kGroupAttr, kGrainAttr})
    if (op->hasAttr(name) && !op->getAttrOfType<IntegerAttr>(name))
      return llvm::formatv("{0} has to be an integer", name);
  auto own = op->getAttrOfType<DenseI64ArrayAttr>(kTileSizesAttr);
  if (op->hasAttr(kTileSizesAttr) &&
      !(own && own.size() == op.getNumLoops() &&
        llvm::all_of(own.asArrayRef(), isTileSize)))
    return llvm::formatv(
        "{0} has to be an array<i64> of {1} sizes from 0 to 2^31 - 1",
        kTileSizesAttr, op.getNumLoops());
  return std::nullopt;
}

LogicalResult verifySchedules(Operation *root, ArrayRef<int64_t> sizes) {
  if (!llvm::all_of(sizes, isTileSize))
    return emitError(root->getLoc(), "tile sizes go from 0 to 2^31 - 1");
  WalkResult walk = root->walk([&](LinalgOp op) -> WalkResult {
    if (std::optional<std::string> error = whyNotSchedule(op))
      return op.emitError(*error);
    return WalkResult::advance();
  });
  return failure(walk.wasInterrupted());
}

SmallVector<int64_t> getTileSizes(LinalgOp op, ArrayRef<int64_t> fallback) {
  auto own = op->getAttrOfType<DenseI64ArrayAttr>(kTileSizesAttr);
  SmallVector<int64_t> sizes(own ? own.asArrayRef() : fallback);
  sizes.resize(op.getNumLoops(), 0);
  for (auto [size, trips] : llvm::zip(sizes, op.getStaticLoopRanges()))
    if (ShapedType::isStatic(trips) && size >= trips)
      size = 0;
  return sizes;
}

SmallVector<int64_t> keepParallelCuts(LinalgOp op,
                                      ArrayRef<int64_t> tileSizes) {
  SmallVector<int64_t> sizes(tileSizes);
  for (auto [loop, size] : llvm::enumerate(sizes)) {
    int64_t granule = 1;
    if (whyNotCut(op, loop, granule) || size % granule != 0)
      size = 0;
  }
  return sizes;
}

SmallVector<OpFoldResult> getLoopSizes(LinalgOp op, SizeFinder sizeOf) {
  SmallVector<OpFoldResult> sizes(op.getNumLoops());
  for (bool dynamic : {false, true})
    for (OpOperand &operand : llvm::reverse(op->getOpOperands())) {
      AffineMap map = op.getMatchingIndexingMap(&operand);
      for (auto [dim, expr] : llvm::enumerate(map.getResults())) {
        auto loop = dyn_cast<AffineDimExpr>(expr);
        if (loop && !sizes[loop.getPosition()] &&
            ShapedType::isDynamic(op.getShape(&operand)[dim]) == dynamic)
          sizes[loop.getPosition()] = sizeOf(operand.get(), dim);
      }
    }
  return sizes;
}

scf::ForallOp createTileLoops(OpBuilder &builder, LinalgOp anchor,
                              ArrayRef<OpFoldResult> loopSizes,
                              ArrayRef<int64_t> tileSizes, ValueRange outputs,
                              SmallVectorImpl<Part> &tile) {
  SmallVector<unsigned> loops;
  anchor.getParallelDims(loops);
  llvm::erase_if(loops, [&](unsigned loop) { return tileSizes[loop] == 0; });
  // A group of one tile still gets its loop, which is what makes it a kernel.
  size_t rank = std::max<size_t>(loops.size(), 1);
  SmallVector<OpFoldResult> lower(rank, builder.getIndexAttr(0));
  SmallVector<OpFoldResult> upper(rank, builder.getIndexAttr(1)), steps = upper;
  for (auto [i, loop] : llvm::enumerate(loops)) {
    upper[i] = loopSizes[loop];
    steps[i] = builder.getIndexAttr(tileSizes[loop]);
  }
  auto forall = scf::ForallOp::create(builder, anchor.getLoc(), lower, upper,
                                      steps, outputs, std::nullopt);
  for (StringRef name : {kGroupAttr, kGrainAttr})
    if (Attribute value = anchor->getAttr(name))
      forall->setAttr(name, value);

  builder.setInsertionPointToStart(forall.getBody());
  tile.assign(tileSizes.size(), std::nullopt);
  for (auto [i, loop] : llvm::enumerate(loops)) {
    OpFoldResult offset = forall.getInductionVar(i), size = steps[i];
    std::optional<int64_t> trips = getConstantIntValue(upper[i]);
    if (!trips || *trips % tileSizes[loop] != 0) {
      AffineExpr left =
          builder.getAffineDimExpr(1) - builder.getAffineDimExpr(0);
      auto least = AffineMap::get(
          2, 0, {builder.getAffineConstantExpr(tileSizes[loop]), left},
          builder.getContext());
      size = affine::makeComposedFoldedAffineMin(builder, anchor.getLoc(),
                                                 least, {offset, upper[i]});
    }
    tile[loop] = Interval{offset, size};
  }
  return forall;
}

SmallVector<Part> getOperandTile(OpBuilder &builder, LinalgOp op,
                                 OpOperand &operand, ArrayRef<Part> tile,
                                 ArrayRef<OpFoldResult> loopSizes) {
  SmallVector<OpFoldResult> offsets, sizes;
  SmallVector<AffineExpr> lasts;
  for (auto [loop, part] : llvm::enumerate(tile)) {
    offsets.push_back(part ? part->offset : builder.getIndexAttr(0));
    sizes.push_back(part ? part->size : loopSizes[loop]);
    lasts.push_back(builder.getAffineDimExpr(loop) - 1);
  }
  auto apply = [&](AffineExpr expr, ArrayRef<OpFoldResult> operands) {
    return affine::makeComposedFoldedAffineApply(
        builder, op.getLoc(), AffineMap::get(tile.size(), 0, expr), operands);
  };

  SmallVector<Part> parts;
  for (AffineExpr expr : op.getMatchingIndexingMap(&operand).getResults()) {
    bool isCut = llvm::any_of(llvm::seq(tile.size()), [&](size_t loop) {
      return tile[loop] && expr.isFunctionOfDim(loop);
    });
    if (!isCut || expr.getKind() == AffineExprKind::Mod) {
      parts.emplace_back();
    } else if (auto loop = dyn_cast<AffineDimExpr>(expr)) {
      parts.push_back(tile[loop.getPosition()]);
    } else {
      // The map still adds its constant term, so the slice starts without it.
      auto terms = getIncreasingTerms(expr, tile.size());
      OpFoldResult size = apply(expr.replaceDims(lasts) + 1, sizes);
      // A loop whose dynamic size is a constant 0 must not give a static one.
      if (getConstantIntValue(size).value_or(1) <= 0)
        size =
            arith::ConstantIndexOp::create(builder, op.getLoc(), 0).getResult();
      parts.push_back(
          Interval{apply(expr - (terms ? terms->back() : 0), offsets), size});
    }
  }
  return parts;
}

SmallVector<Range> getRanges(OpBuilder &builder, Value whole,
                             ArrayRef<Part> parts, SizeFinder sizeOf) {
  SmallVector<Range> ranges;
  for (auto [dim, part] : llvm::enumerate(parts))
    ranges.push_back({part ? part->offset : builder.getIndexAttr(0),
                      part ? part->size : sizeOf(whole, dim),
                      builder.getIndexAttr(1)});
  return ranges;
}

LinalgOp cloneForTile(OpBuilder &builder, LinalgOp op, ArrayRef<Part> tile,
                      ValueRange operands) {
  auto tiled = cast<LinalgOp>(builder.clone(*op));
  tiled->setOperands(operands);
  for (OpResult result : tiled->getResults())
    result.setType(tiled.getDpsInits()[result.getResultNumber()].getType());
  for (StringRef name : {kGroupAttr, kGrainAttr, kTileSizesAttr})
    tiled->removeAttr(name);
  linalg::offsetIndices(builder, tiled,
                        llvm::map_to_vector(tile, [](const Part &part) {
                          return part ? part->offset : OpFoldResult();
                        }));
  return tiled;
}

/// Whether the steps of each reduction may be taken in any order.
static bool hasCommutativeCombiners(LinalgOp op) {
  return llvm::all_of(llvm::seq(op.getNumDpsInits()), [&](int64_t init) {
    Value next = op.getBlock()->getTerminator()->getOperand(init);
    return !whyNotReduction(op, init) &&
           hasTrait<OpTrait::IsCommutative>(next.getDefiningOp());
  });
}

void tileReductions(RewriterBase &rewriter, LinalgOp op,
                    ArrayRef<int64_t> tileSizes, FusionListener &listener) {
  SmallVector<unsigned> loops;
  op.getReductionDims(loops);
  if (!loops.empty() && !hasCommutativeCombiners(op))
    loops.resize(1);
  SmallVector<int64_t> sizes(tileSizes.size(), 0);
  for (unsigned loop : loops)
    sizes[loop] = tileSizes[loop];
  if (llvm::count(sizes, 0) == int64_t(sizes.size()))
    return;
  // Upstream slices right only for sums of loops, and outputs that it covers.
  for (OpOperand &operand : op->getOpOperands())
    for (AffineExpr expr : op.getMatchingIndexingMap(&operand).getResults()) {
      auto terms = getIncreasingTerms(expr, sizes.size());
      if (!terms || terms->back() != 0 ||
          (op.isDpsInit(&operand) && !isa<AffineDimExpr>(expr)))
        return;
    }
  scf::SCFTilingOptions options;
  options.setTileSizes(getAsIndexOpFoldResult(op.getContext(), sizes));
  rewriter.setInsertionPoint(op);
  if (auto tileable = dyn_cast<TilingInterface>(*op))
    if (auto tiled = scf::tileUsingSCF(rewriter, tileable, options);
        succeeded(tiled)) {
      listener.notifySuccessor(op, tiled->tiledOps.back());
      rewriter.replaceOp(op, tiled->replacements);
    }
}

} // namespace mlir::linfuse
