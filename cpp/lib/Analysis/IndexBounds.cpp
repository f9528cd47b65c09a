//===- IndexBounds.cpp - Symbolic reasoning about indices -----------------===//

#include "linfuse/IndexBounds.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::linfuse {

/// How many defining ops are looked through before a value counts as opaque.
constexpr unsigned kMaxDepth = 16;
/// How many substitutions one proof may try. Tile bounds take about five.
constexpr int kFuel = 64;

//===----------------------------------------------------------------------===//
// Linear
//===----------------------------------------------------------------------===//

int64_t Linear::coefficientOf(unsigned unknown) const {
  for (auto [candidate, coefficient] : terms)
    if (candidate == unknown)
      return coefficient;
  return 0;
}

Linear Linear::operator+(const Linear &other) const {
  Linear sum = *this;
  sum.constant += other.constant;
  for (auto term : other.terms) {
    auto *at = llvm::lower_bound(sum.terms, term, llvm::less_first());
    if (at == sum.terms.end() || at->first != term.first)
      sum.terms.insert(at, term);
    else if ((at->second += term.second) == 0)
      sum.terms.erase(at);
  }
  return sum;
}

Linear Linear::operator*(int64_t factor) const {
  Linear product(constant * factor);
  if (factor != 0)
    for (auto [unknown, coefficient] : terms)
      product.terms.emplace_back(unknown, coefficient * factor);
  return product;
}

static bool isSmallFactor(int64_t factor) { return llvm::isInt<22>(factor); }

/// Whether `index` can be scaled by a small factor and summed without overflow.
static bool isSmall(const Linear &index) {
  return llvm::isInt<40>(index.constant) &&
         llvm::all_of(llvm::make_second_range(index.terms), isSmallFactor);
}

static std::optional<Linear> multiply(const Linear &a, const Linear &b) {
  if (b.isConstant() && isSmallFactor(b.constant) && isSmall(a))
    return a * b.constant;
  if (a.isConstant() && isSmallFactor(a.constant) && isSmall(b))
    return b * a.constant;
  return std::nullopt;
}

std::optional<Linear> substitute(AffineExpr expr, ArrayRef<Linear> operands,
                                 unsigned numDims) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return multiply(constant.getValue(), 1);
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return operands[dim.getPosition()];
  if (auto symbol = dyn_cast<AffineSymbolExpr>(expr))
    return operands[numDims + symbol.getPosition()];
  auto binary = cast<AffineBinaryOpExpr>(expr);
  std::optional<Linear> lhs = substitute(binary.getLHS(), operands, numDims);
  std::optional<Linear> rhs = substitute(binary.getRHS(), operands, numDims);
  if (lhs && rhs && expr.getKind() == AffineExprKind::Add)
    return *lhs + *rhs;
  if (lhs && rhs && expr.getKind() == AffineExprKind::Mul)
    return multiply(*lhs, *rhs);
  return std::nullopt;
}

//===----------------------------------------------------------------------===//
// From IR
//===----------------------------------------------------------------------===//

Linear IndexBounds::add(Unknown unknown) {
  Linear index;
  index.terms.emplace_back(unknowns.size(), 1);
  unknowns.push_back(std::move(unknown));
  return index;
}

Linear IndexBounds::get(OpFoldResult index, unsigned depth) {
  auto value = dyn_cast<Value>(index);
  if (!value)
    return *getConstantIntValue(index);
  if (auto known = values.find(value); known != values.end())
    return known->second;
  std::optional<Linear> result;
  if (depth < kMaxDepth && value.getType().isIndex())
    result = lookThrough(value, depth + 1);
  if (!result || !isSmall(*result))
    result = add({value, std::nullopt, {}, {}});
  return values[value] = *result;
}

std::optional<Linear> IndexBounds::lookThrough(Value value, unsigned depth) {
  if (auto argument = dyn_cast<BlockArgument>(value))
    return lookThroughInduction(argument);
  if (std::optional<int64_t> constant = getConstantIntValue(value))
    return Linear(*constant);

  Operation *op = value.getDefiningOp();
  if (auto dim = dyn_cast<memref::DimOp>(op)) {
    std::optional<int64_t> position = dim.getConstantIndex();
    auto type = dyn_cast<MemRefType>(dim.getSource().getType());
    if (!type || !position || *position < 0 || *position >= type.getRank())
      return std::nullopt;
    return getSize(dim.getSource(), *position, depth);
  }
  if (!isa<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::MinSIOp,
           affine::AffineApplyOp, affine::AffineMinOp>(op))
    return std::nullopt;

  SmallVector<Linear> operands = llvm::map_to_vector(
      op->getOperands(), [&](Value operand) { return get(operand, depth); });
  if (isa<arith::AddIOp>(op))
    return operands[0] + operands[1];
  if (isa<arith::SubIOp>(op))
    return operands[0] - operands[1];
  if (isa<arith::MulIOp>(op))
    return multiply(operands[0], operands[1]);
  if (isa<arith::MinSIOp>(op))
    return getMin(operands);

  // An affine.apply is the minimum of its one result.
  auto apply = dyn_cast<affine::AffineApplyOp>(op);
  AffineMap map =
      apply ? apply.getMap() : cast<affine::AffineMinOp>(op).getMap();
  SmallVector<Linear> results;
  for (AffineExpr expr : map.getResults()) {
    std::optional<Linear> result = substitute(expr, operands, map.getNumDims());
    if (!result)
      return std::nullopt;
    results.push_back(*result);
  }
  return getMin(results);
}

std::optional<Linear>
IndexBounds::lookThroughInduction(BlockArgument variable) {
  for (const Induction &loop :
       getInductions(variable.getOwner()->getParentOp())) {
    if (loop.variable != variable)
      continue;
    Linear last = loop.upper - 1;
    Linear length = last - loop.lower;
    if (length.isConstant() && length.constant >= 0 && loop.step.isConstant() &&
        loop.step.constant > 0)
      last = last - length.constant % loop.step.constant;
    if (last == loop.lower)
      return last;
    return add({variable, std::nullopt, {loop.lower}, {last}});
  }
  return std::nullopt;
}

SmallVector<Induction> IndexBounds::getInductions(Operation *op) {
  if (!isa<scf::ForOp, scf::ParallelOp, scf::ForallOp>(op))
    return {};
  if (auto loop = dyn_cast<scf::ForOp>(op); loop && loop.getUnsignedCmp())
    return {};
  auto loop = cast<LoopLikeOpInterface>(op);
  SmallVector<Value> variables = *loop.getLoopInductionVars();
  SmallVector<OpFoldResult> lower = *loop.getLoopLowerBounds(),
                            upper = *loop.getLoopUpperBounds(),
                            steps = *loop.getLoopSteps();
  SmallVector<Induction> inductions;
  for (auto [i, variable] : llvm::enumerate(variables))
    inductions.push_back(
        {variable, get(lower[i]), get(upper[i]), get(steps[i])});
  return inductions;
}

Linear IndexBounds::getSize(Value memref, unsigned dim, unsigned depth) {
  auto type = cast<MemRefType>(memref.getType());
  if (!type.isDynamicDim(dim))
    return type.getDimSize(dim);

  Operation *op = depth < kMaxDepth ? memref.getDefiningOp() : nullptr;
  if (isa_and_present<memref::AllocOp, memref::AllocaOp>(op))
    return get(op->getOperand(type.getDynamicDimIndex(dim)), depth + 1);
  if (auto subview = dyn_cast_if_present<memref::SubViewOp>(op))
    return get(subview.getSizes()[type.getDynamicDimIndex(dim)], depth + 1);
  if (isa_and_present<memref::CastOp>(op) &&
      isa<MemRefType>(op->getOperand(0).getType()))
    return getSize(op->getOperand(0), dim, depth + 1);

  auto [size, isNew] = sizes[memref].try_emplace(dim);
  if (isNew)
    size->second = add({memref, dim, {Linear(0)}, {}});
  return size->second;
}

Linear IndexBounds::getMin(ArrayRef<Linear> choices) {
  SmallVector<Linear> least;
  for (const Linear &choice : choices) {
    if (llvm::any_of(least, [&](auto &kept) { return isAtMost(kept, choice); }))
      continue;
    llvm::erase_if(least, [&](auto &kept) { return isAtMost(choice, kept); });
    least.push_back(choice);
  }
  if (least.size() == 1)
    return least.front();
  llvm::sort(least);
  auto [minimum, isNew] = minima.try_emplace(least);
  if (isNew)
    minimum->second = add({Value(), std::nullopt, least, least});
  return minimum->second;
}

void IndexBounds::forget(Value value) {
  values.erase(value);
  sizes.erase(value);
}

//===----------------------------------------------------------------------===//
// Queries
//===----------------------------------------------------------------------===//

bool IndexBounds::isAtMost(const Linear &a, const Linear &b) const {
  int fuel = kFuel;
  return isNonNegative(b - a, fuel);
}

/// Replaces the newest unknown by whichever of its bounds makes `index` least,
/// until a constant is left.
bool IndexBounds::isNonNegative(const Linear &index, int &fuel) const {
  if (index.isConstant())
    return index.constant >= 0;
  if (--fuel < 0 || !isSmall(index))
    return false;
  Linear rest = index;
  std::pair<unsigned, int64_t> newest = rest.terms.pop_back_val();
  const Unknown &unknown = unknowns[newest.first];
  auto holdsAt = [&](const Linear &bound) {
    return isSmall(bound) && isNonNegative(rest + bound * newest.second, fuel);
  };
  if (newest.second < 0)
    return llvm::any_of(unknown.atMost, holdsAt);
  return !unknown.atLeast.empty() && llvm::all_of(unknown.atLeast, holdsAt);
}

std::optional<int64_t> IndexBounds::getUpperBound(const Linear &index) const {
  int fuel = kFuel;
  return getUpperBound(index, fuel);
}

/// Replaces the newest unknown by each bound that makes `index` greater.
std::optional<int64_t> IndexBounds::getUpperBound(const Linear &index,
                                                  int &fuel) const {
  if (index.isConstant())
    return index.constant;
  if (--fuel < 0 || !isSmall(index))
    return std::nullopt;
  Linear rest = index;
  auto [newest, coefficient] = rest.terms.pop_back_val();
  // Any upper bound of the unknown will do, but it takes all of the lower ones.
  bool rises = coefficient > 0;
  SmallVector<int64_t> found;
  for (const Linear &bound :
       rises ? unknowns[newest].atMost : unknowns[newest].atLeast) {
    std::optional<int64_t> most;
    if (isSmall(bound))
      most = getUpperBound(rest + bound * coefficient, fuel);
    if (most)
      found.push_back(*most);
    else if (!rises)
      return std::nullopt;
  }
  if (found.empty())
    return std::nullopt;
  return rises ? *llvm::min_element(found) : *llvm::max_element(found);
}

std::optional<SmallVector<int64_t>>
IndexBounds::getPositiveValues(const Linear &index) const {
  if (index.isConstant())
    return SmallVector<int64_t>(index.constant > 0, index.constant);
  auto [number, coefficient] = index.terms.front();
  const Unknown &minimum = unknowns[number];
  if (index.terms.size() != 1 || index.constant != 0 || coefficient != 1 ||
      minimum.value)
    return std::nullopt;
  auto *tile = llvm::find_if(minimum.atMost, std::mem_fn(&Linear::isConstant));
  if (tile == minimum.atMost.end() || tile->constant <= 0)
    return std::nullopt;
  SmallVector<int64_t> values;
  for (const Linear &choice : minimum.atMost) {
    for (int64_t step : llvm::make_second_range(choice.terms))
      if (step % tile->constant != 0)
        return std::nullopt;
    values.push_back(llvm::mod(choice.constant - 1, tile->constant) + 1);
  }
  return values;
}

bool IndexBounds::allValues(const Linear &index,
                            function_ref<bool(Value)> predicate) const {
  SetVector<unsigned> reached;
  reached.insert_range(llvm::make_first_range(index.terms));
  for (unsigned i = 0; i < reached.size(); ++i) {
    const Unknown &unknown = unknowns[reached[i]];
    if (unknown.value && !predicate(unknown.value))
      return false;
    if (!unknown.value)
      for (const Linear &choice : unknown.atMost)
        reached.insert_range(llvm::make_first_range(choice.terms));
  }
  return true;
}

//===----------------------------------------------------------------------===//
// To IR
//===----------------------------------------------------------------------===//

/// Returns `index` as an expression of dimensions, which it adds to `operands`.
AffineExpr IndexBounds::toExpr(OpBuilder &builder, Location loc,
                               const Linear &index,
                               SmallVectorImpl<OpFoldResult> &operands) const {
  AffineExpr sum = builder.getAffineConstantExpr(index.constant);
  for (auto [number, coefficient] : index.terms) {
    const Unknown &unknown = unknowns[number];
    sum = sum + builder.getAffineDimExpr(operands.size()) * coefficient;
    if (unknown.dim) {
      operands.push_back(builder.createOrFold<memref::DimOp>(loc, unknown.value,
                                                             *unknown.dim));
    } else if (unknown.value) {
      operands.push_back(unknown.value);
    } else {
      SmallVector<OpFoldResult> inner;
      SmallVector<AffineExpr> choices;
      for (const Linear &choice : unknown.atMost)
        choices.push_back(toExpr(builder, loc, choice, inner));
      auto map = AffineMap::get(inner.size(), 0, choices, builder.getContext());
      operands.push_back(
          affine::makeComposedFoldedAffineMin(builder, loc, map, inner));
    }
  }
  return sum;
}

OpFoldResult IndexBounds::materialize(OpBuilder &builder, Location loc,
                                      const Linear &index) const {
  if (index.isConstant())
    return builder.getIndexAttr(index.constant);
  SmallVector<OpFoldResult> operands;
  AffineExpr sum = toExpr(builder, loc, index, operands);
  if (isa<AffineDimExpr>(sum))
    return operands.front();
  return affine::makeComposedFoldedAffineApply(
      builder, loc, AffineMap::get(operands.size(), 0, sum), operands);
}

} // namespace mlir::linfuse
