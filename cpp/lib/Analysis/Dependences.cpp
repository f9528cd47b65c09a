//===- Dependences.cpp - Dependences between ops on buffers ---------------===//

#include "linfuse/Dependences.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::linfuse {

Dependences::Dependences(Block &block, BufferAliases &aliases)
    : aliases(aliases), block(block) {
  for (auto [position, op] : llvm::enumerate(block)) {
    positions[&op] = position;
    insert(&op);
    if (auto linalgOp = dyn_cast<linalg::LinalgOp>(op))
      recordEqualSizes(linalgOp);
  }
}

//===----------------------------------------------------------------------===//
// Updates
//===----------------------------------------------------------------------===//

void Dependences::insert(Operation *op) {
  Position position = getPosition(op);
  for (const Access &access : aliases.getAccesses(op)) {
    auto record = [&](History &history) {
      Timeline &timeline = access.modifies() ? history.writes : history.reads;
      entries[access.op].emplace_back(&timeline,
                                      timeline.emplace(position, access));
    };
    record(histories[access.view->storage]);
    if (aliases.isExposed(*access.view))
      record(exposed);
  }
}

void Dependences::remove(Operation *op) {
  op->walk([&](Operation *nested) {
    for (auto [timeline, entry] : entries.lookup(nested))
      timeline->erase(entry);
    entries.erase(nested);
  });
}

void Dependences::transferPosition(Operation *op, Operation *replacement) {
  Position position = positions.at(op);
  positions.erase(op);
  positions[replacement] = position;
}

//===----------------------------------------------------------------------===//
// Queries
//===----------------------------------------------------------------------===//

SmallVector<Dependences::History *, 2>
Dependences::getHistoriesToSearch(const View &view) {
  if (!view.storage)
    return {&exposed};
  if (aliases.isExposed(view))
    return {&histories[view.storage], &histories[nullptr]};
  return {&histories[view.storage]};
}

std::optional<Access> Dependences::find(Timeline History::*timeline,
                                        const View &view, Position after,
                                        Position before) {
  std::optional<Access> last;
  for (History *history : getHistoriesToSearch(view)) {
    Timeline &accesses = history->*timeline;
    unsigned skipped = 0;
    for (auto &[position, access] : llvm::reverse(llvm::make_range(
             accesses.begin(), accesses.lower_bound(before)))) {
      if (position <= after)
        break;
      if (++skipped > kMaxSkipped || aliases.mayOverlap(view, *access.view)) {
        last = access;
        after = position;
        break;
      }
    }
  }
  return last;
}

std::optional<Access> Dependences::findWrite(const View &view, Position after,
                                             Position before) {
  return find(&History::writes, view, after, before);
}

std::optional<Access> Dependences::findRead(const View &view, Position after,
                                            Position before) {
  return find(&History::reads, view, after, before);
}

std::optional<Access> Dependences::findNextWrite(const View &view,
                                                 Position after) {
  Timeline &writes = histories[view.storage].writes;
  auto next = writes.upper_bound(after);
  return next == writes.end() ? std::nullopt : std::optional(next->second);
}

SmallVector<Access> Dependences::getAccessesAt(Position position,
                                               const View &view) {
  SmallVector<Access> found;
  for (History *history : getHistoriesToSearch(view))
    for (Timeline *timeline : {&history->reads, &history->writes})
      for (auto &entry : llvm::make_range(timeline->equal_range(position)))
        if (view.isSameAs(*entry.second.view) ||
            aliases.mayOverlap(view, *entry.second.view))
          found.push_back(entry.second);
  return found;
}

bool Dependences::isTemporary(const View &view) {
  if (aliases.isExposed(view))
    return false;
  Operation *alloc = view.root.getDefiningOp();
  // With other blocks in the region, the allocation could be read in those.
  return alloc && alloc->getBlock() == &block &&
         block.getParent()->hasOneBlock();
}

//===----------------------------------------------------------------------===//
// Sizes
//===----------------------------------------------------------------------===//

unsigned Dependences::getSizeNumber(const Linear &size) {
  return sizeNumbers.try_emplace(size, sizeNumbers.size()).first->second;
}

void Dependences::recordEqualSizes(linalg::LinalgOp op) {
  if (!op.hasPureBufferSemantics() || !op.hasDynamicShape())
    return;
  DenseMap<AffineExpr, unsigned> firstSizes;
  for (OpOperand &operand : op->getOpOperands()) {
    if (!isa<MemRefType>(operand.get().getType()))
      continue;
    AffineMap map = op.getMatchingIndexingMap(&operand);
    for (auto [dim, expr] : llvm::enumerate(map.getResults())) {
      if (!isa<AffineDimExpr>(expr))
        continue;
      unsigned size = getSizeNumber(aliases.bounds.getSize(operand.get(), dim));
      equalSizes.unionSets(firstSizes.try_emplace(expr, size).first->second,
                           size);
    }
  }
}

bool Dependences::areEqualSizes(const Linear &a, const Linear &b) {
  return equalSizes.isEquivalent(getSizeNumber(a), getSizeNumber(b));
}

} // namespace mlir::linfuse
