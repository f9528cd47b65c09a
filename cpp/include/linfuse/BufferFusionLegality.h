//===- BufferFusionLegality.h - When a producer may join a loop -*- C++ -*-===//

#ifndef LINFUSE_BUFFERFUSIONLEGALITY_H
#define LINFUSE_BUFFERFUSIONLEGALITY_H

#include "linfuse/BufferTiles.h"

#include <variant>

namespace mlir::linfuse {

/// How a producer can run inside a loop nest.
struct BufferFusion {
  /// The tile runs at the start of this block.
  Block *block;
  /// The part of each of the producer's loops. Nothing stands for all of it.
  SmallVector<std::optional<Span>> tile;
  /// If true, the tiles take the producer's place. If false, each is computed
  /// again in a buffer of its own, and the producer stays for other readers.
  bool moves;
};

/// Returns why `op` cannot run in tiles, if so. `subject` names it.
std::optional<Refusal> whyNotTile(linalg::LinalgOp op, StringRef subject,
                                  BufferAliases &aliases);

/// Returns how the op that writes `init` can run in `nest`, or why it cannot.
std::variant<BufferFusion, Refusal>
planBufferFusion(OpOperand &init, LoopNest &nest, Dependences &dependences);

/// Whether nothing can see what the op at `position` leaves in `view`.
bool isDeadAfter(const View &view, Dependences::Position position,
                 Dependences &dependences);

/// Whether `access` writes all of its view, and does not read it first.
bool overwrites(const Access &access, BufferAliases &aliases);

/// Whether the op of `access` could use an iteration's own buffer there.
bool canRedirect(const Access &access);

} // namespace mlir::linfuse

#endif // LINFUSE_BUFFERFUSIONLEGALITY_H
