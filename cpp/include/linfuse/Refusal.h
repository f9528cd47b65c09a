//===- Refusal.h - Why two ops stay apart -----------------------*- C++ -*-===//

#ifndef LINFUSE_REFUSAL_H
#define LINFUSE_REFUSAL_H

#include <string>

namespace mlir {
class Operation;
} // namespace mlir

namespace mlir::linfuse {

/// What a legality check returns in place of `false`.
struct Refusal {
  /// A clause in the user's terms, such as "the producer is a reduction".
  std::string reason;
  /// A third op that stands in the way, if there is one.
  Operation *culprit = nullptr;
};

} // namespace mlir::linfuse

#endif // LINFUSE_REFUSAL_H
