//===- Bindings.h - The parts of the native module --------------*- C++ -*-===//

#ifndef LINFUSE_BINDINGS_BINDINGS_H
#define LINFUSE_BINDINGS_BINDINGS_H

#include <nanobind/nanobind.h>

namespace linfuse::python {

void importNumPy();
void bindFunction(nanobind::module_ &module);
void bindHost(nanobind::module_ &module);
void bindObjects(nanobind::module_ &module);
void bindQueries(nanobind::module_ &module);
void bindSections(nanobind::module_ &module);

} // namespace linfuse::python

#endif // LINFUSE_BINDINGS_BINDINGS_H
