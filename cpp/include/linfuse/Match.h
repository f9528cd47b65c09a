//===- Match.h - Predicates on structured ops -------------------*- C++ -*-===//
//
// Each returns why the op does not match, as a clause about "it", or nothing if
// it does.
//
//===----------------------------------------------------------------------===//

#ifndef LINFUSE_MATCH_H
#define LINFUSE_MATCH_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::linfuse {

using Mismatch = std::optional<std::string>;

Mismatch whyNotIterator(linalg::LinalgOp op, unsigned loop,
                        utils::IteratorType kind);
Mismatch whyNotPermutation(linalg::LinalgOp op, OpOperand &operand,
                           bool projected);
/// The body folds values into the init numbered `init` with a single op.
Mismatch whyNotReduction(linalg::LinalgOp op, unsigned init);
/// The body yields its inputs, in order.
Mismatch whyNotPassthrough(linalg::LinalgOp op);
Mismatch whyNotElementwise(linalg::LinalgOp op);
/// The body is `reduction(init, elementwise(a, b))`, apart from unary ops.
Mismatch whyNotContraction(linalg::LinalgOp op, StringRef elementwise,
                           StringRef reduction);
/// The body neither reads nor writes memory. It may assert.
Mismatch whyNotPure(linalg::LinalgOp op);
/// Any part of each operand can be named by a slice or a subview.
Mismatch whyNotSliceable(linalg::LinalgOp op);

/// Returns the coefficient of each loop in `subscript`, and then its constant
/// term, if it is a sum of such terms and none is negative.
std::optional<SmallVector<int64_t>> getIncreasingTerms(AffineExpr subscript,
                                                       unsigned numLoops);

/// Returns whether `op` writes every element of `init`.
bool coversInit(linalg::LinalgOp op, OpOperand &init);

/// Whether `op` reduces any binary op of its two inputs with any other.
bool isContraction(linalg::LinalgOp op);

} // namespace mlir::linfuse

#endif // LINFUSE_MATCH_H
