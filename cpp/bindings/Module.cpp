//===- Module.cpp - The native Python module ------------------------------===//

#include "Bindings.h"
#include "linfuse/Registration.h"

NB_MODULE(_native, module) {
  // MLIR's bindings own the types that this module converts.
  nanobind::module_::import_("mlir.ir");
  nanobind::set_leak_warnings(false);
  mlir::linfuse::registerPasses();
  linfuse::python::importNumPy();
  linfuse::python::bindFunction(module);
  linfuse::python::bindHost(module);
  linfuse::python::bindObjects(module);
  linfuse::python::bindQueries(module);
  linfuse::python::bindSections(module);
}
