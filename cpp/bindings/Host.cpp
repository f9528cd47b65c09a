//===- Host.cpp - What LLVM knows about this machine ----------------------===//

#include "Bindings.h"

#include "llvm/ADT/StringMap.h"
#include "llvm/TargetParser/Host.h"

namespace nb = nanobind;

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
}
