//===- BufferFusionLegality.cpp - When a producer may join a loop ---------===//

#include "linfuse/BufferFusionLegality.h"

#include "linfuse/Match.h"
#include "linfuse/TilePlan.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::linfuse {
using linalg::LinalgOp;

bool overwrites(const Access &access, BufferAliases &aliases) {
  auto op = dyn_cast<LinalgOp>(access.op);
  if (access.kind != Access::Write || !op || !coversInit(op, *access.operand))
    return false;
  return llvm::none_of(aliases.getAccesses(op), [&](const Access &other) {
    return !other.modifies() && aliases.mayOverlap(*access.view, *other.view);
  });
}

bool canRedirect(const Access &access) {
  // That buffer has another layout, and is freed before the terminator runs.
  return isa<LinalgOp, memref::LoadOp, memref::StoreOp, memref::CopyOp>(
             access.op) &&
         !access.op->getParentOfType<scf::ReduceOp>();
}

bool isDeadAfter(const View &view, Dependences::Position position,
                 Dependences &dependences) {
  if (!dependences.isTemporary(view))
    return false;
  std::optional<Access> write = dependences.findNextWrite(view, position);
  bool isOverwritten = write && write->view->isSameAs(view) &&
                       dependences.getAncestor(write->op) == write->op &&
                       overwrites(*write, dependences.aliases);
  return !dependences.findRead(
      view, position,
      isOverwritten ? dependences.getPosition(write->op) : Dependences::kEnd);
}

std::optional<Refusal> whyNotTile(LinalgOp op, StringRef subject,
                                  BufferAliases &aliases) {
  if (Mismatch mismatch = whyNotSliceable(op))
    return Refusal{(subject + " stays whole, since " + *mismatch).str()};
  if (std::optional<Refusal> refusal = aliases.whyNotReorder(op))
    return Refusal{
        (subject + " runs in order, since " + refusal->reason).str()};
  return std::nullopt;
}

/// Returns the access between the two ops that the producer cannot pass.
static std::optional<Refusal> whyNotDelay(LinalgOp producer, LoopNest &nest,
                                          Dependences &dependences,
                                          bool moves) {
  auto from = dependences.getPosition(producer);
  auto to = dependences.getPosition(nest.loop);
  for (const Access &access : dependences.aliases.getAccesses(producer)) {
    if (auto write = dependences.findWrite(*access.view, from, to))
      return Refusal{
          blameArguments(
              write->kind == Access::Free
                  ? "an op between them frees a buffer of the producer"
              : access.modifies()
                  ? "an op between them writes the producer's output"
                  : "an op between them overwrites the producer's input",
              *access.view, *write->view),
          write->op};
    if (access.modifies() && moves)
      if (auto read = dependences.findRead(*access.view, from, to))
        return Refusal{
            blameArguments("an op between them reads the producer's output",
                           *access.view, *read->view),
            read->op};
  }
  return std::nullopt;
}

/// Returns the footprint of the producer's tile on the view of `access`, if
/// the tiles of different iterations are disjoint there.
static std::optional<Footprint> getOwnFootprint(LinalgOp producer,
                                                const Access &access,
                                                const BufferFusion &fusion) {
  if (access.op != producer)
    return std::nullopt;
  AffineMap map = producer.getMatchingIndexingMap(access.operand);
  if (!map.isProjectedPermutation())
    return std::nullopt;
  for (auto [loop, span] : llvm::enumerate(fusion.tile))
    if (span && !map.isFunctionOfDim(loop))
      return std::nullopt;
  Footprint footprint{fusion.block, {}};
  for (unsigned dim : llvm::seq(map.getNumResults()))
    footprint.spans.push_back(fusion.tile[map.getDimPosition(dim)]);
  return footprint;
}

/// Where the nest and the producer conflict, each iteration has to keep to
/// what its own tile of the producer touches.
static std::optional<Refusal> whyNotInterleave(LinalgOp producer,
                                               LoopNest &nest,
                                               const BufferFusion &fusion,
                                               BufferAliases &aliases) {
  for (const Access &access : aliases.getAccesses(producer)) {
    std::optional<Footprint> own = getOwnFootprint(producer, access, fusion);
    for (const Access &other : nest.getAccesses(*access.view)) {
      if (!other.modifies() && !(access.modifies() && fusion.moves))
        continue;
      if (!fusion.moves || !own || !nest.keepsTo(other, *access.view, *own))
        return Refusal{
            blameArguments(access.modifies()
                               ? "a tile of the consumer touches what another "
                                 "tile of the producer writes"
                               : "the consumer overwrites the producer's input",
                           *access.view, *other.view),
            other.op};
    }
  }
  return std::nullopt;
}

static std::optional<Refusal> whyNotRecompute(OpOperand &init, LoopNest &nest,
                                              Dependences &dependences) {
  auto producer = cast<LinalgOp>(init.getOwner());
  const View &view = dependences.aliases.getView(init.get());
  if (!overwrites({Access::Write, &view, producer, &init}, dependences.aliases))
    return Refusal{"the producer accumulates, and the tiles do not cover its "
                   "output exactly once"};
  if (producer.getNumDpsInits() != 1 || !dependences.isTemporary(view) ||
      !llvm::all_of(nest.getAccesses(view), canRedirect))
    return Refusal{"the producer's output is needed elsewhere, and the tiles "
                   "do not cover it exactly once"};
  return std::nullopt;
}

std::variant<BufferFusion, Refusal>
planBufferFusion(OpOperand &init, LoopNest &nest, Dependences &dependences) {
  auto producer = cast<LinalgOp>(init.getOwner());
  BufferAliases &aliases = dependences.aliases;
  if (producer->getBlock() != nest.loop->getBlock())
    return Refusal{"the producer is under control flow of its own"};
  if (auto refusal = whyNotTile(producer, "the producer", aliases))
    return *refusal;

  const View &view = aliases.getView(init.get());
  SmallVector<Access> accesses = nest.getAccesses(view);
  std::optional<Footprint> footprint = nest.getFootprint(view, accesses);
  if (!footprint) {
    auto *stranger = llvm::find_if(accesses, [&](const Access &access) {
      return access.view->root != view.root;
    });
    return Refusal{blameArguments(
        "the consumer does not read a plain part of what the producer writes",
        view, stranger == accesses.end() ? view : *stranger->view)};
  }
  BufferFusion fusion{footprint->block, {}, nest.isPartition(view, *footprint)};
  fusion.tile.resize(producer.getNumLoops());
  for (auto [expr, span] :
       llvm::zip(producer.getMatchingIndexingMap(&init).getResults(),
                 footprint->spans)) {
    auto loop = dyn_cast<AffineDimExpr>(expr);
    int64_t granule = 1;
    if (span && (!loop || whyNotCut(producer, loop.getPosition(), granule) ||
                 granule != 1))
      return Refusal{"the producer's indexing maps do not allow that tile"};
    if (span)
      fusion.tile[loop.getPosition()] = span;
  }

  if (!fusion.moves) {
    if (llvm::count(footprint->spans, std::nullopt) ==
        int64_t(footprint->spans.size()))
      return Refusal{"every tile of the consumer may read all of the output"};
    if (auto refusal = whyNotRecompute(init, nest, dependences))
      return *refusal;
  }
  if (auto refusal = whyNotDelay(producer, nest, dependences, fusion.moves))
    return *refusal;
  if (auto refusal = whyNotInterleave(producer, nest, fusion, aliases))
    return *refusal;
  return fusion;
}

} // namespace mlir::linfuse
