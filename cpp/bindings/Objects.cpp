//===- Objects.cpp - Makes object files, and loads them -------------------===//

#include "Bindings.h"
#include "Emitter.h"
#include "Gil.h"

#include "mlir/Bindings/Python/NanobindAdaptors.h"
#include "llvm-c/Core.h"
#include "llvm-c/LLJIT.h"
#include "llvm/ADT/ScopeExit.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <mutex>
#include <pthread.h>
#include <shared_mutex>
#include <stdexcept>

namespace nb = nanobind;
using namespace linfuse::python;

/// Shared by those who are in LLVM without the GIL. A fork would copy LLVM's
/// locks as they hold them, and an exit would destroy the globals that they
/// use.
static std::shared_mutex emitting;

/// The caller has the GIL, or has shut Python down, so no other can begin.
static void waitForEmitters() { std::unique_lock lock(emitting); }

static nb::list emit(const std::vector<MlirOperation> &wholes,
                     MlirOperation module, const std::string &triple,
                     int threads) {
  std::vector<std::string> parts = splitToBitcode(wholes, module);
  {
    std::shared_lock lock(emitting);
    llvm::scope_exit resume([&lock, state = PyEval_SaveThread()] {
      lock.unlock();
      takeGil(state);
    });
    parts = emitObjects(parts, triple, threads);
  }
  nb::list objects;
  for (const std::string &object : parts)
    objects.append(nb::bytes(object.data(), object.size()));
  return objects;
}

static void check(LLVMErrorRef error) {
  if (!error)
    return;
  std::unique_ptr<char, void (*)(char *)> message(LLVMGetErrorMessage(error),
                                                  LLVMDisposeErrorMessage);
  throw std::runtime_error(message.get());
}

namespace {
/// Object files that are linked with each other, and into this process.
class LoadedObjects {
public:
  LoadedObjects(const nb::iterable &files, const nb::dict &symbols) {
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
    for (nb::handle file : files) {
      auto code = nb::cast<nb::bytes>(file);
      check(
          LLVMOrcLLJITAddObjectFile(created, library,
                                    LLVMCreateMemoryBufferWithMemoryRangeCopy(
                                        code.c_str(), code.size(), "linfuse")));
    }
  }

  uintptr_t lookup(const char *name) {
    LLVMOrcExecutorAddress address = 0;
    check(LLVMOrcLLJITLookup(jit.get(), &address, name));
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

void linfuse::python::bindObjects(nb::module_ &module) {
  registerBackEnds();
  pthread_atfork(waitForEmitters, nullptr, nullptr);
  Py_AtExit(waitForEmitters);
  module.def("emit_objects", emit,
             "Compile modules of the LLVM dialect, on several threads.");
  nb::class_<LoadedObjects>(module, "LoadedObjects")
      .def(nb::init<const nb::iterable &, const nb::dict &>())
      .def("lookup", &LoadedObjects::lookup);
}
