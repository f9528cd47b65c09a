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
/// that are worth handing to a thread.
constexpr llvm::StringLiteral kGrainAttr = "linfuse.grain";

/// A unit attribute on an op that elementwise fusion must not merge into its
/// consumers, such as one that will be evaluated at compile time.
constexpr llvm::StringLiteral kKeepAttr = "linfuse.keep";

/// A unit attribute on an op that elementwise fusion is to merge into each of
/// its consumers, even if they then compute an element many times.
constexpr llvm::StringLiteral kInlineAttr = "linfuse.inline";

/// The plan of an op's microkernel. Such an op is not merged into another.
constexpr llvm::StringLiteral kPlanAttr = "linfuse.plan";

/// The most ops in one kernel. Each that joins is checked against the others,
/// and larger kernels gain little and are less likely to repeat.
constexpr size_t kMaxGroupOps = 32;

} // namespace mlir::linfuse

#endif // LINFUSE_SCHEDULE_H
