//===- IndexBounds.h - Symbolic reasoning about indices ---------*- C++ -*-===//
//
// Offsets and sizes of tiles are sums of loop variables, buffer sizes and
// minima of those. This proves inequalities between such sums in a bounded
// number of steps, and without building IR, so that a legality check can ask
// about tiles that do not exist yet.
//
//===----------------------------------------------------------------------===//

#ifndef LINFUSE_INDEXBOUNDS_H
#define LINFUSE_INDEXBOUNDS_H

#include "mlir/IR/Builders.h"

#include <deque>
#include <map>

namespace mlir::linfuse {

/// A constant plus multiples of unknowns, which an `IndexBounds` numbers.
struct Linear {
  Linear(int64_t constant = 0) : constant(constant) {}

  bool isConstant() const { return terms.empty(); }
  int64_t coefficientOf(unsigned unknown) const;

  Linear operator+(const Linear &other) const;
  Linear operator-(const Linear &other) const { return *this + other * -1; }
  Linear operator*(int64_t factor) const;
  bool operator==(const Linear &other) const {
    return constant == other.constant && terms == other.terms;
  }
  bool operator<(const Linear &other) const {
    return std::tie(constant, terms) < std::tie(other.constant, other.terms);
  }

  int64_t constant;
  /// Unknowns in ascending order, with their non-zero coefficients.
  SmallVector<std::pair<unsigned, int64_t>, 2> terms;
};

/// Returns `expr` of `operands` (dimensions, then symbols), if it is linear.
std::optional<Linear> substitute(AffineExpr expr, ArrayRef<Linear> operands,
                                 unsigned numDims);

/// One induction variable of an `scf.for`, `scf.parallel` or `scf.forall`.
struct Induction {
  Value variable;
  Linear lower, upper, step;
};

/// Translates index values to `Linear`s and back, and compares them.
class IndexBounds {
public:
  Linear get(OpFoldResult index) { return get(index, /*depth=*/0); }
  Linear getSize(Value memref, unsigned dim) {
    return getSize(memref, dim, /*depth=*/0);
  }
  Linear getMin(ArrayRef<Linear> choices);

  /// Returns the variables of `op`, or none if it is not one of those loops.
  SmallVector<Induction> getInductions(Operation *op);

  /// Whether `a <= b` provably holds wherever both are defined.
  bool isAtMost(const Linear &a, const Linear &b) const;

  /// Returns a constant that `index` provably does not exceed.
  std::optional<int64_t> getUpperBound(const Linear &index) const;

  /// Returns all positive values of `index`, if it is a constant or the size of
  /// a tile. Whatever `i` is, those of `min(T, N - T * i)` are T and N mod T.
  std::optional<SmallVector<int64_t>>
  getPositiveValues(const Linear &index) const;

  /// Whether `predicate` holds for each value that `index` is computed from.
  bool allValues(const Linear &index,
                 function_ref<bool(Value)> predicate) const;

  /// Computes `index` at the builder's insertion point.
  OpFoldResult materialize(OpBuilder &builder, Location loc,
                           const Linear &index) const;

  /// Must be called before `value` is destroyed, as its address may be reused.
  void forget(Value value);

private:
  /// An opaque value, a memref's size, or a minimum. Its bounds mention only
  /// unknowns with lower numbers.
  struct Unknown {
    /// Null for the minimum of `atMost`.
    Value value;
    std::optional<unsigned> dim;
    /// The unknown is no less than the least of these.
    SmallVector<Linear, 1> atLeast;
    /// The unknown is no more than any of these.
    SmallVector<Linear, 1> atMost;
  };

  Linear get(OpFoldResult index, unsigned depth);
  Linear getSize(Value memref, unsigned dim, unsigned depth);
  std::optional<Linear> lookThrough(Value value, unsigned depth);
  std::optional<Linear> lookThroughInduction(BlockArgument variable);
  Linear add(Unknown unknown);
  bool isNonNegative(const Linear &index, int &fuel) const;
  std::optional<int64_t> getUpperBound(const Linear &index, int &fuel) const;
  AffineExpr toExpr(OpBuilder &builder, Location loc, const Linear &index,
                    SmallVectorImpl<OpFoldResult> &operands) const;

  std::deque<Unknown> unknowns;
  DenseMap<Value, Linear> values;
  DenseMap<Value, std::map<unsigned, Linear>> sizes;
  std::map<SmallVector<Linear>, Linear> minima;
};

} // namespace mlir::linfuse

#endif // LINFUSE_INDEXBOUNDS_H
