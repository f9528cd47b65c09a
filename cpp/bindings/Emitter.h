//===- Emitter.h - From the LLVM dialect to object files --------*- C++ -*-===//

#ifndef LINFUSE_BINDINGS_EMITTER_H
#define LINFUSE_BINDINGS_EMITTER_H

#include "mlir-c/IR.h"

#include <string>
#include <vector>

namespace linfuse::python {

/// LLVM does not lock its list of them, so this comes before any other use.
void registerBackEnds();

/// Translates `module` to LLVM's IR, and cuts that into parts that compile on
/// their own. Returns the bitcode of each of `wholes`, which are not cut, and
/// then of each part. The cuts depend on the module alone.
std::vector<std::string>
splitToBitcode(const std::vector<MlirOperation> &wholes, MlirOperation module);

/// Returns a position-independent object file for each part. Each function
/// names its own CPU and features. This touches neither MLIR nor Python.
std::vector<std::string> emitObjects(const std::vector<std::string> &parts,
                                     const std::string &triple, int threads);

} // namespace linfuse::python

#endif // LINFUSE_BINDINGS_EMITTER_H
