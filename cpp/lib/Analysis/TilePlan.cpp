//===- TilePlan.cpp - How the ops of a group share tiles ------------------===//

#include "linfuse/TilePlan.h"

#include "linfuse/Match.h"
#include "linfuse/Schedule.h"

#include <numeric>

namespace mlir::linfuse {
using linalg::LinalgOp;

/// Keeps the products of scales and halos far from overflow.
constexpr int64_t kMaxReach = 1 << 24;

/// Returns the `n` of `loop floordiv n` or `loop mod n`, or 0.
static int64_t getPanelWidth(AffineExpr subscript) {
  if (subscript.getKind() != AffineExprKind::FloorDiv &&
      subscript.getKind() != AffineExprKind::Mod)
    return 0;
  auto binary = cast<AffineBinaryOpExpr>(subscript);
  auto width = dyn_cast<AffineConstantExpr>(binary.getRHS());
  return width && isa<AffineDimExpr>(binary.getLHS()) ? width.getValue() : 0;
}

tensor::ExtractSliceOp asShift(Operation *op) {
  auto slice = dyn_cast_or_null<tensor::ExtractSliceOp>(op);
  auto isInput = [](OpOperand &use) {
    auto user = dyn_cast<LinalgOp>(use.getOwner());
    return user && user.isDpsInput(&use);
  };
  bool shifts = slice && slice.getOffsets().empty() && slice.hasUnitStride() &&
                slice.getType().getRank() == slice.getSourceType().getRank() &&
                !slice->use_empty() && llvm::all_of(slice->getUses(), isInput);
  return shifts ? slice : nullptr;
}

Group makeGroup(ArrayRef<LinalgOp> ops, LinalgOp anchor) {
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

SmallVector<Operation *> getOutsideUsers(const Group &group) {
  SmallVector<Operation *> users;
  for (LinalgOp op : group.ops)
    for (OpOperand &use : op->getUses())
      if (!group.producers.contains(&use))
        users.push_back(use.getOwner());
  return users;
}

std::optional<Refusal> whyNotGather(const Group &group,
                                    ArrayRef<Operation *> users) {
  if (group.ops.size() > kMaxGroupOps)
    return Refusal{"the kernel has as many ops as it may"};
  Operation *first = LinalgOp(group.ops.front());
  Operation *last = LinalgOp(group.ops.back());
  if (first->getResults().empty() != last->getResults().empty())
    return Refusal{"one works on tensors, and the other on buffers"};
  for (Operation *user : users)
    if (Operation *place = last->getBlock()->findAncestorOpInBlock(*user);
        place && !last->isBeforeInBlock(place))
      return Refusal{"another op needs the whole result earlier", place};
  return std::nullopt;
}

std::optional<Refusal> whyNotCut(LinalgOp op, unsigned loop, int64_t &granule) {
  if (whyNotIterator(op, loop, utils::IteratorType::parallel))
    return Refusal{"the tiles would cut through a reduction", op};
  for (OpOperand &operand : op->getOpOperands()) {
    auto subscripts = llvm::filter_to_vector(
        op.getMatchingIndexingMap(&operand).getResults(),
        [&](AffineExpr expr) { return expr.isFunctionOfDim(loop); });
    if (op.isDpsInit(&operand) &&
        (subscripts.size() != 1 || !isa<AffineDimExpr>(subscripts.front())))
      return Refusal{"the tiles would not each write a block of their own", op};
    for (AffineExpr subscript : subscripts) {
      if (int64_t width = getPanelWidth(subscript); width > 0)
        granule = std::lcm(granule, width);
      else if (!getIncreasingTerms(subscript, op.getNumLoops()))
        return Refusal{"an indexing map does not increase with the tiled loop",
                       op};
    }
  }
  return std::nullopt;
}

/// Returns, for the ops that have one, a loop that runs over the same elements
/// as `loop` of the anchor.
static DenseMap<Operation *, unsigned> findTwinLoops(const Group &group,
                                                     unsigned loop) {
  DenseMap<Operation *, unsigned> twins = {{LinalgOp(group.anchor), loop}};
  DenseSet<std::pair<Value, unsigned>> dims;
  for (size_t known = 0; known != twins.size() + dims.size();) {
    known = twins.size() + dims.size();
    for (LinalgOp op : group.ops)
      for (OpOperand &operand : op->getOpOperands()) {
        SmallVector<Value, 2> values = {operand.get()};
        if (op.isDpsInit(&operand) && isa<TensorType>(operand.get().getType()))
          values.push_back(op.getTiedOpResult(&operand));
        AffineMap map = op.getMatchingIndexingMap(&operand);
        for (auto [dim, expr] : llvm::enumerate(map.getResults()))
          for (Value value : values) {
            auto named = dyn_cast<AffineDimExpr>(expr);
            if (named && dims.contains({value, dim}))
              twins.try_emplace(op, named.getPosition());
            if (named && twins.lookup_or(op, -1u) == named.getPosition())
              dims.insert({value, dim});
          }
      }
  }
  return twins;
}

/// Returns the window of its producer that a `window` of the consumer reads
/// through `use`. Returns nothing if it may read all of it.
static std::optional<Window> getDemand(OpOperand &use, const Window &window,
                                       OpOperand &init) {
  auto consumer = cast<LinalgOp>(use.getOwner());
  auto producer = cast<LinalgOp>(init.getOwner());
  SmallVector<int64_t> sizes = consumer.getStaticLoopRanges();
  tensor::ExtractSliceOp shift = asShift(use.get().getDefiningOp());
  for (auto [dim, read, written] :
       llvm::enumerate(consumer.getMatchingIndexingMap(&use).getResults(),
                       producer.getMatchingIndexingMap(&init).getResults())) {
    auto terms = getIncreasingTerms(read, sizes.size());
    auto loop = dyn_cast<AffineDimExpr>(written);
    if (!terms || !loop || (*terms)[window.loop] == 0)
      continue;
    double step = (*terms)[window.loop];
    double halo = step * window.halo + terms->back();
    bool isAll = isa<AffineDimExpr>(read);
    if (shift) {
      halo += double(shift.getStaticOffsets()[dim]);
      isAll &=
          !shift.isDynamicSize(dim) && shift.getStaticOffsets()[dim] == 0 &&
          shift.getStaticSize(dim) == shift.getSourceType().getDimSize(dim);
    }
    for (auto [other, size] : llvm::enumerate(sizes))
      if (other != window.loop && (*terms)[other] != 0)
        halo += size > 0 ? double((*terms)[other]) * (size - 1) : INFINITY;
    if (halo + step * window.scale < kMaxReach)
      return Window{loop.getPosition(), int64_t(step) * window.scale,
                    int64_t(halo), window.isExact && isAll};
  }
  return std::nullopt;
}

static std::optional<Window> unite(const std::optional<Window> &a,
                                   const std::optional<Window> &b) {
  if (!a || !b || a->loop != b->loop || a->scale != b->scale)
    return std::nullopt;
  return Window{a->loop, a->scale, std::max(a->halo, b->halo),
                a->isExact && b->isExact};
}

/// Goes from consumers to producers. An op that nothing in the group reads
/// follows the anchor, and any other covers what its consumers read of it.
static Cut planCut(const Group &group, unsigned loop, ArrayRef<Cut> earlier) {
  Cut cut;
  if ((cut.refusal = whyNotCut(group.anchor, loop, cut.granule)))
    return cut;
  DenseMap<Operation *, unsigned> twins = findTwinLoops(group, loop);
  DenseMap<Operation *, std::optional<Window>> demands;
  for (LinalgOp op : llvm::reverse(group.ops)) {
    std::optional<Window> window = demands.lookup(op);
    bool isSink = !demands.contains(op);
    if (isSink && twins.contains(op))
      window = Window{twins.at(op)};
    auto isTaken = [&](const Cut &other) {
      auto theirs = other.windows.find(op);
      return theirs != other.windows.end() &&
             theirs->second.loop == window->loop;
    };
    std::optional<Refusal> refusal =
        window ? whyNotCut(op, window->loop, cut.granule) : std::nullopt;
    if (window && (refusal || llvm::any_of(earlier, isTaken)))
      window.reset();

    bool isNeededOnce =
        isSink || op == LinalgOp(group.anchor) || group.escaping.contains(op);
    if (isNeededOnce && !(window && window->isExact)) {
      Refusal overlap{"a result that is used afterwards would be computed by "
                      "several tiles, or only in part",
                      op};
      Cut refused;
      refused.refusal = refusal.value_or(overlap);
      return refused;
    }
    if (window)
      cut.windows[op] = *window;
    for (OpOperand &use : op->getOpOperands()) {
      if (OpOperand *init = group.producers.lookup(&use)) {
        auto demand = window ? getDemand(use, *window, *init) : std::nullopt;
        auto [total, isFirst] = demands.try_emplace(init->getOwner(), demand);
        if (!isFirst)
          total->second = unite(total->second, demand);
      }
    }
  }
  return cut;
}

SmallVector<Cut> planCuts(const Group &group) {
  SmallVector<Cut> cuts;
  for (unsigned loop : llvm::seq(LinalgOp(group.anchor).getNumLoops()))
    cuts.push_back(planCut(group, loop, cuts));
  return cuts;
}

} // namespace mlir::linfuse
