//===- Registration.h - Make linfuse known to MLIR --------------*- C++ -*-===//

#ifndef LINFUSE_REGISTRATION_H
#define LINFUSE_REGISTRATION_H

namespace mlir::linfuse {

/// Adds every pass of Passes.td to MLIR's global registry.
void registerPasses();

} // namespace mlir::linfuse

#endif // LINFUSE_REGISTRATION_H
