//===- Temporaries.h - The buffers that bufferization makes -----*- C++ -*-===//

#ifndef LINFUSE_TEMPORARIES_H
#define LINFUSE_TEMPORARIES_H

#include "mlir/IR/Operation.h"

namespace mlir::linfuse {

// A temporary is a `memref.alloc` that the program does not free itself, that
// is, one without the attribute `bufferization.manual_deallocation`.

/// Removes each `memref.copy` whose source can be computed in its target.
///
///   %tmp = memref.alloc()
///   produce(%tmp)              ==>    produce(%slice)
///   memref.copy %tmp, %slice
void forwardDestinations(Operation *root);

/// Gives a tile of varying size a buffer of its largest size, so that its
/// strides are constants.
void allocateLargestTiles(Operation *root);

/// Frees each temporary after its last use, and leaves it to the program from
/// then on. Returns false if some temporary outlives its block, other than as
/// the result of a public function, so that its owner has to be tracked.
bool freeTemporaries(Operation *root);

} // namespace mlir::linfuse

#endif // LINFUSE_TEMPORARIES_H
