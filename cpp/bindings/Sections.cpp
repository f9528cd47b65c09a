//===- Sections.cpp - Reads a library without running it ------------------===//

#include "Bindings.h"

#include "llvm/Object/ObjectFile.h"

#include <stdexcept>

namespace nb = nanobind;

template <typename T>
static T getOrThrow(llvm::Expected<T> value) {
  if (!value)
    throw std::runtime_error(llvm::toString(value.takeError()));
  return std::move(*value);
}

static nb::object readSection(const nb::bytes &path, const char *name) {
  auto file = getOrThrow(
      llvm::object::ObjectFile::createObjectFile({path.c_str(), path.size()}));
  for (const llvm::object::SectionRef &section : file.getBinary()->sections()) {
    if (getOrThrow(section.getName()) != name)
      continue;
    llvm::StringRef contents = getOrThrow(section.getContents());
    return nb::bytes(contents.data(), contents.size());
  }
  return nb::none();
}

void linfuse::python::bindSections(nb::module_ &module) {
  module.def("read_section", readSection,
             "The contents of a section of an object file, or None.");
}
