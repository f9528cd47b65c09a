//===- Schedule.h - The attributes that hold a schedule ---------*- C++ -*-===//

#ifndef LINFUSE_SCHEDULE_H
#define LINFUSE_SCHEDULE_H

#include "llvm/ADT/StringRef.h"

namespace mlir::linfuse {

/// An integer. The ops of a block with the same one share their tile loops,
/// and the `scf.forall` that results carries it too.
constexpr llvm::StringLiteral kGroupAttr = "linfuse.group";

/// An `array<i64>` on one op of a group, its anchor: a tile size for each of
/// its loops, or 0 to leave that loop whole.
constexpr llvm::StringLiteral kTileSizesAttr = "linfuse.tile_sizes";

/// An integer on the anchor, and then on the `scf.forall`: the fewest tiles
/// that are worth a thread.
constexpr llvm::StringLiteral kGrainAttr = "linfuse.grain";

/// A unit attribute on an op whose body has to stay recognisable, such as a
/// contraction. Elementwise fusion changes only its operands and their maps.
constexpr llvm::StringLiteral kKeepBodyAttr = "linfuse.keep_body";

} // namespace mlir::linfuse

#endif // LINFUSE_SCHEDULE_H
