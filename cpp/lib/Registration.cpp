//===- Registration.cpp - Make linfuse known to MLIR ----------------------===//

#include "linfuse/Registration.h"

#include "linfuse/Passes.h"

namespace mlir::linfuse {
namespace {
#define GEN_PASS_REGISTRATION
#include "linfuse/Passes.h.inc"
} // namespace

void registerPasses() { registerLinfusePasses(); }

} // namespace mlir::linfuse
