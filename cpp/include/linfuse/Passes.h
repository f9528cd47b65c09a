//===- Passes.h - linfuse's passes ------------------------------*- C++ -*-===//

#ifndef LINFUSE_PASSES_H
#define LINFUSE_PASSES_H

#include "mlir/Pass/Pass.h"

namespace mlir::linfuse {

#define GEN_PASS_DECL
#include "linfuse/Passes.h.inc"

} // namespace mlir::linfuse

#endif // LINFUSE_PASSES_H
