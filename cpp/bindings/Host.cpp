//===- Host.cpp - This machine, and loading object code onto it -----------===//

#include "Bindings.h"

#include "llvm-c/Core.h"
#include "llvm-c/LLJIT.h"
#include "llvm-c/Target.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/TargetParser/Host.h"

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
/// Links an object file that an ExecutionEngine dumped, which cannot load one.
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

void linfuse::python::bindHost(nb::module_ &module) {
  module.def(
      "host_cpu",
      [] {
        nb::dict features;
        for (const auto &feature : llvm::sys::getHostCPUFeatures())
          features[feature.getKeyData()] = feature.getValue();
        return nb::make_tuple(llvm::sys::getHostCPUName().str().c_str(),
                              features);
      },
      "The CPU's name, and whether it has each feature that LLVM knows.");
  nb::class_<LoadedObject>(module, "LoadedObject")
      .def(nb::init<const nb::bytes &, const nb::dict &>())
      .def("raw_lookup", &LoadedObject::lookup);
}
