//===- Objects.cpp - Takes object code out of a JIT, and loads it again ---===//

#include "Bindings.h"

#include "mlir-c/Bindings/Python/Interop.h"
#include "mlir/ExecutionEngine/ExecutionEngine.h"
#include "llvm-c/Core.h"
#include "llvm-c/LLJIT.h"
#include "llvm-c/Target.h"

#include <memory>
#include <stdexcept>

namespace nb = nanobind;

static void check(LLVMErrorRef error) {
  if (!error)
    return;
  std::unique_ptr<char, void (*)(char *)> message(LLVMGetErrorMessage(error),
                                                  LLVMDisposeErrorMessage);
  throw std::runtime_error(message.get());
}

namespace {
/// Links an object file from an ExecutionEngine, which cannot load one.
class LoadedObject {
public:
  LoadedObject(const nb::bytes &code, const nb::dict &symbols) {
    LLVMInitializeNativeTarget();
    LLVMOrcLLJITRef created = nullptr;
    check(LLVMOrcCreateLLJIT(&created, nullptr));
    jit.reset(created);
    LLVMOrcJITDylibRef library = LLVMOrcLLJITGetMainJITDylib(created);
    for (auto [name, address] : symbols) {
      LLVMOrcCSymbolMapPair symbol = {
          LLVMOrcLLJITMangleAndIntern(created, nb::cast<const char *>(name)),
          {nb::cast<uintptr_t>(address),
           {LLVMJITSymbolGenericFlagsExported, 0}}};
      check(LLVMOrcJITDylibDefine(library, LLVMOrcAbsoluteSymbols(&symbol, 1)));
    }
    check(LLVMOrcLLJITAddObjectFile(created, library,
                                    LLVMCreateMemoryBufferWithMemoryRangeCopy(
                                        code.c_str(), code.size(), "linfuse")));
  }

  /// Like the ExecutionEngine, finds the wrapper that it made for `name`.
  uintptr_t lookup(const char *name) {
    LLVMOrcExecutorAddress address = 0;
    check(LLVMOrcLLJITLookup(jit.get(), &address,
                             (std::string("_mlir_") + name).c_str()));
    return address;
  }

private:
  struct Dispose {
    void operator()(LLVMOrcLLJITRef jit) const {
      if (LLVMErrorRef error = LLVMOrcDisposeLLJIT(jit))
        LLVMConsumeError(error);
    }
  };
  std::unique_ptr<LLVMOrcOpaqueLLJIT, Dispose> jit;
};
} // namespace

/// Reads the engine's private cache, so this file is compiled without access
/// control. Its only public way out, `dumpToObjectFile`, replaces the process's
/// signal handlers for good, and exits the process if the disk is full.
static nb::bytes getObjectCode(nb::handle engine) {
  nb::object capsule = engine.attr(MLIR_PYTHON_CAPI_PTR_ATTR);
  auto *jit = static_cast<mlir::ExecutionEngine *>(
      mlirPythonCapsuleToExecutionEngine(capsule.ptr()).ptr);
  if (!jit)
    throw nb::python_error();
  if (!jit->cache || jit->cache->cachedObjects.size() != 1)
    throw std::runtime_error("the engine has kept no object code");
  llvm::StringRef code = jit->cache->cachedObjects.begin()->second->getBuffer();
  return nb::bytes(code.data(), code.size());
}

void linfuse::python::bindObjects(nb::module_ &module) {
  module.def("object_code", getObjectCode,
             "The object file that an ExecutionEngine has compiled.");
  nb::class_<LoadedObject>(module, "LoadedObject")
      .def(nb::init<const nb::bytes &, const nb::dict &>())
      .def("raw_lookup", &LoadedObject::lookup);
}
