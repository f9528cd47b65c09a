//===- Host.cpp - This machine, and the CPUs that LLVM knows --------------===//

#include "Bindings.h"
#include "Pages.h"
#include "Quotas.h"

#include "llvm/ADT/StringMap.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/TargetParser/Host.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <memory>

namespace nb = nanobind;

static nb::tuple describeHost() {
  nb::dict features;
  for (const auto &feature : llvm::sys::getHostCPUFeatures())
    features[feature.getKeyData()] = feature.getValue();
  return nb::make_tuple(llvm::sys::getHostCPUName().str(), features);
}

static nb::object getCpuFeatures(const std::string &tripleName,
                                 const std::string &name) {
  llvm::Triple triple(tripleName);
  std::string error;
  const llvm::Target *target =
      llvm::TargetRegistry::lookupTarget(triple, error);
  if (!target)
    return nb::none();
  auto describe = [&](llvm::StringRef cpu) {
    return std::unique_ptr<llvm::MCSubtargetInfo>(
        target->createMCSubtargetInfo(triple, cpu, ""));
  };
  if (!describe("")->isCPUStringValid(name)) // Or LLVM would print a warning.
    return nb::none();
  std::unique_ptr<llvm::MCSubtargetInfo> cpu = describe(name);
  nb::dict features;
  for (const auto &feature : cpu->getAllProcessorFeatures())
    features[feature.Key] = cpu->hasFeature(feature.Value);
  return features;
}

void linfuse::python::bindHost(nb::module_ &module) {
  module.def(
      "host_cpu", describeHost,
      "The CPU's name, and whether it has each feature that LLVM knows.");
  module.def("cpu_features", getCpuFeatures,
             "Whether a triple's CPU has each feature, or None if either is "
             "unknown.");
  module.def("count_cores", runtime::countCores);
  module.def("usable_cores", runtime::countUsableCores);
  module.def("cpu_quota", runtime::getCpuQuota);
  module.def("memory_quota", runtime::getMemoryQuota);
  module.def("usable_bytes", runtime::getUsableBytes);
  module.def("set_memory_limit", runtime::setMemoryLimit,
             "Have calls refuse to allocate more than this many bytes.");
}
