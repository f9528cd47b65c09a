//===- Plugin.cpp - mlir-opt's entry points -------------------------------===//

#include "linfuse/Registration.h"

#include "mlir/Tools/Plugins/DialectPlugin.h"
#include "mlir/Tools/Plugins/PassPlugin.h"
#include "llvm/Config/llvm-config.h"

extern "C" [[gnu::visibility("default")]] mlir::PassPluginLibraryInfo
mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "linfuse", LLVM_VERSION_STRING,
          mlir::linfuse::registerPasses};
}

extern "C" [[gnu::visibility("default")]] mlir::DialectPluginLibraryInfo
mlirGetDialectPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "linfuse", LLVM_VERSION_STRING,
          [](mlir::DialectRegistry *registry) {
            mlir::linfuse::registerTransformOps(*registry);
          }};
}
