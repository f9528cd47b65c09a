//===- Refusal.h - Why two ops stay apart -----------------------*- C++ -*-===//

#ifndef LINFUSE_REFUSAL_H
#define LINFUSE_REFUSAL_H

#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/Operation.h"

#include <string>

namespace mlir::linfuse {

/// What a legality check returns in place of `false`.
struct Refusal {
  /// A clause in the user's terms, such as "the producer is a reduction".
  std::string reason;
  /// A third op that stands in the way, if there is one.
  Operation *culprit = nullptr;
};

/// Is told of each producer and consumer that a fusion leaves apart.
using RefusalHandler = function_ref<void(Operation *producer,
                                         Operation *consumer, const Refusal &)>;

inline void ignoreMissedFusion(Operation *, Operation *, const Refusal &) {}

/// Reports `refusal` as a remark at `producer`, with notes at the other ops.
inline void emitMissedFusion(Operation *producer, Operation *consumer,
                             const Refusal &refusal) {
  InFlightDiagnostic remark = emitRemark(producer->getLoc())
                              << "not fused: " << refusal.reason;
  remark.attachNote(consumer->getLoc()) << "the consumer";
  if (refusal.culprit && refusal.culprit != producer &&
      refusal.culprit != consumer)
    remark.attachNote(refusal.culprit->getLoc()) << "the op in the way";
}

} // namespace mlir::linfuse

#endif // LINFUSE_REFUSAL_H
