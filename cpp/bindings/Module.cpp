//===- Module.cpp - The native Python module ------------------------------===//

#include "Bindings.h"
#include "linfuse/Registration.h"

#include <nanobind/nanobind.h>

NB_MODULE(_native, module) {
  // MLIR's bindings own the types that this module converts.
  nanobind::module_::import_("mlir.ir");
  mlir::linfuse::registerPasses();
  linfuse::python::bindHost(module);
}
