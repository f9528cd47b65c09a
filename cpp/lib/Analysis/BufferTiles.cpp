//===- BufferTiles.cpp - What one iteration touches of a buffer -----------===//

#include "linfuse/BufferTiles.h"

namespace mlir::linfuse {

Span LoopNest::getSpan(const Access &access, const View &view, unsigned dim) {
  Span span = access.view->box[view.dims[dim]];
  span.offset = span.offset - view.box[view.dims[dim]].offset;
  return span;
}

bool LoopNest::isWithin(const Access &access, const View &view) {
  if (access.view->base != view.base || access.kind == Access::Free)
    return false;
  const Box &whole = dependences.aliases.getView(view.base).box;
  for (auto [inner, outer, all] : llvm::zip(access.view->box, view.box, whole))
    if (outer.stride != 1 ||
        !(outer == all || (bounds.isAtMost(outer.offset, inner.offset) &&
                           bounds.isAtMost(inner.getEnd(), outer.getEnd()))))
      return false;
  return true;
}

bool LoopNest::isConditional(const Access &access) {
  for (Operation *op = access.op->getParentOp(); op != loop;
       op = op->getParentOp())
    if (!isa<linalg::LinalgOp>(op) && bounds.getInductions(op).empty())
      return true;
  return false;
}

bool LoopNest::isKnownAt(const Linear &index, Block *block) {
  return bounds.allValues(index, [&](Value value) {
    Operation *inner =
        value.getParentBlock()->findAncestorOpInBlock(*block->getTerminator());
    Operation *definition = value.getDefiningOp();
    if (!loop->isAncestor(value.getParentBlock()->getParentOp()))
      return true;
    return inner && (!definition || (definition->getBlock() != block &&
                                     definition->isBeforeInBlock(inner)));
  });
}

/// Descends through scalar loops for as long as one holds all of `accesses`.
Block *LoopNest::findEnclosingBody(ArrayRef<Access> accesses) {
  Block *body = nullptr;
  for (Operation *next = loop; !bounds.getInductions(next).empty();) {
    if (!llvm::all_of(accesses, [&](const Access &access) {
          return next->isProperAncestor(access.op);
        }))
      break;
    body = &next->getRegion(0).front();
    next = body->findAncestorOpInBlock(*accesses.front().op);
  }
  return body;
}

std::optional<Span> LoopNest::getHull(ArrayRef<Access> accesses,
                                      const View &view, unsigned dim,
                                      Block *block) {
  Span first = getSpan(accesses.front(), view, dim);
  Linear start = first.offset, end = first.getEnd();
  for (const Access &access : accesses) {
    Span span = getSpan(access, view, dim);
    if (bounds.isAtMost(span.offset, start))
      start = span.offset;
    else if (!bounds.isAtMost(start, span.offset))
      return std::nullopt;
    if (bounds.isAtMost(end, span.getEnd()))
      end = span.getEnd();
    else if (!bounds.isAtMost(span.getEnd(), end))
      return std::nullopt;
  }
  Span hull{start, end - start};
  const Linear &extent = view.box[view.dims[dim]].size;
  bool isAll = start == 0 && dependences.areEqualSizes(hull.size, extent);
  bool isEmpty = hull.size.isConstant() && hull.size.constant <= 0;
  if (isAll || isEmpty || !isKnownAt(start, block) || !isKnownAt(end, block))
    return std::nullopt;
  // A condition may be all that keeps an access within bounds.
  if (llvm::any_of(accesses, [&](auto &each) { return isConditional(each); }) &&
      !(bounds.isAtMost(0, start) && bounds.isAtMost(start, end) &&
        bounds.isAtMost(end, extent)))
    return std::nullopt;
  return hull;
}

std::optional<Footprint> LoopNest::getFootprint(const View &view,
                                                ArrayRef<Access> accesses) {
  Block *block = accesses.empty() ? nullptr : findEnclosingBody(accesses);
  if (!block || !llvm::all_of(accesses, [&](const Access &access) {
        return isWithin(access, view);
      }))
    return std::nullopt;
  Footprint footprint{block, {}};
  for (unsigned dim : llvm::seq<unsigned>(view.dims.size()))
    footprint.spans.push_back(getHull(accesses, view, dim, block));
  // An inner loop that does not move the footprint must not repeat its work.
  while (footprint.block->getParentOp() != loop) {
    Block *outer = footprint.block->getParentOp()->getBlock();
    if (!llvm::all_of(footprint.spans, [&](const std::optional<Span> &span) {
          return !span || (isKnownAt(span->offset, outer) &&
                           isKnownAt(span->size, outer));
        }))
      break;
    footprint.block = outer;
  }
  return footprint;
}

/// Whether `span` runs once over `extent` indices as `induction` counts.
bool LoopNest::stepsThrough(const Induction &induction, const Span &span,
                            const Linear &extent) {
  Linear variable = bounds.get(induction.variable);
  if (variable.isConstant() || !induction.step.isConstant())
    return false;
  int64_t scale = span.offset.coefficientOf(variable.terms.back().first);
  if (scale <= 0 || !llvm::isInt<22>(scale) ||
      !llvm::isInt<40>(induction.step.constant) ||
      !(span.offset == (variable - induction.lower) * scale))
    return false;
  Linear tile = induction.step * scale;
  Linear reach = (induction.upper - induction.lower) * scale;
  if (dependences.areEqualSizes(reach, extent) &&
      span.size == bounds.getMin({tile, reach - span.offset}))
    return true;
  return bounds.isAtMost(extent, reach) &&
         bounds.isAtMost(span.offset + 1, extent) &&
         span.size == bounds.getMin({tile, extent - span.offset});
}

bool LoopNest::isPartition(const View &view, const Footprint &footprint) {
  SmallVector<std::optional<Span>> left = footprint.spans;
  for (Operation *op = footprint.block->getParentOp(); loop->isAncestor(op);
       op = op->getParentOp())
    for (const Induction &induction : bounds.getInductions(op)) {
      if (bounds.get(induction.variable) == induction.lower)
        continue; // It has one trip.
      auto dims = llvm::seq<unsigned>(left.size());
      auto dim = llvm::find_if(dims, [&](unsigned dim) {
        return left[dim] && stepsThrough(induction, *left[dim],
                                         view.box[view.dims[dim]].size);
      });
      if (dim == dims.end())
        return false;
      left[*dim].reset();
    }
  return llvm::count(left, std::nullopt) == int64_t(left.size());
}

bool LoopNest::keepsTo(const Access &access, const View &view,
                       const Footprint &footprint) {
  if (!isWithin(access, view) ||
      !footprint.block->findAncestorOpInBlock(*access.op))
    return false;
  for (auto [dim, allowed] : llvm::enumerate(footprint.spans)) {
    Span span = getSpan(access, view, dim);
    if (allowed && !(bounds.isAtMost(allowed->offset, span.offset) &&
                     bounds.isAtMost(span.getEnd(), allowed->getEnd())))
      return false;
  }
  return true;
}

} // namespace mlir::linfuse
