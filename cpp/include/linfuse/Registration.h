//===- Registration.h - Make linfuse known to MLIR --------------*- C++ -*-===//

#ifndef LINFUSE_REGISTRATION_H
#define LINFUSE_REGISTRATION_H

namespace mlir {
class DialectRegistry;
} // namespace mlir

namespace mlir::linfuse {

/// Adds every pass of Passes.td to MLIR's global registry.
void registerPasses();

/// Adds the ops of TransformOps.td to the Transform dialect.
void registerTransformOps(DialectRegistry &registry);

} // namespace mlir::linfuse

#endif // LINFUSE_REGISTRATION_H
