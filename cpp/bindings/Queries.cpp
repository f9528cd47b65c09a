//===- Queries.cpp - The C++ library's analyses, for Python ---------------===//

#include "linfuse/Queries.h"

#include "Bindings.h"
#include "linfuse/ErasedOps.h"

#include "mlir/Bindings/Python/NanobindAdaptors.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

namespace nb = nanobind;
using namespace mlir::linfuse::queries;

static nb::object takeBytes(MlirAttribute attribute) {
  std::optional<Elements> elements = takeElements(attribute);
  if (!elements)
    return nb::none();
  nb::object owner; // Without one, nanobind copies the bytes.
  if (elements->owner)
    owner = nb::capsule(new Elements(*elements), [](void *held) noexcept {
      delete static_cast<Elements *>(held);
    });
  nb::ndarray<nb::numpy, const uint8_t> bytes(elements->bytes.data(),
                                              {elements->bytes.size()}, owner);
  return owner ? bytes.cast(nb::rv_policy::reference)
               : bytes.cast(nb::rv_policy::copy);
}

/// `Module.parse` takes only `bytes`, whose alignment cannot be chosen.
static std::optional<MlirModule>
parseInPlace(const nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig> &code,
             MlirContext context) {
  MlirModule parsed = mlirModuleCreateParse(
      context, {reinterpret_cast<const char *>(code.data()), code.size()});
  return mlirModuleIsNull(parsed) ? std::nullopt : std::optional(parsed);
}

static std::vector<MlirOperation> find(MlirOperation root,
                                       const nb::object &names) {
  return findOps(root, [&](std::string_view name) {
    return names.is_none() || nb::cast<bool>(names.attr("__contains__")(
                                  nb::str(name.data(), name.size())));
  });
}

static std::optional<MlirOperation> producer(MlirValue value,
                                             const nb::tuple &names) {
  if (!mlirValueIsAOpResult(value))
    return std::nullopt;
  MlirOperation op = mlirOpResultGetOwner(value);
  MlirStringRef own = mlirIdentifierStr(mlirOperationGetName(op));
  for (nb::handle name : names)
    if (nb::cast<const char *>(name) == std::string_view(own.data, own.length))
      return op;
  return std::nullopt;
}

static bool fill(MlirContext context, const std::string &name, size_t count,
                 const nb::iterable &pieces) {
  nb::iterator next = nb::iter(pieces);
  nb::bytes piece;
  return fillResource(context, name, count, [&]() -> std::string_view {
    if (next == nb::iterator::sentinel())
      return {};
    piece = nb::cast<nb::bytes>(*next++);
    return {piece.c_str(), piece.size()};
  });
}

static nb::bytes fingerprint(MlirOperation root, const std::string &ignored) {
  std::vector<uintptr_t> words = getFingerprint(root, ignored);
  return nb::bytes(words.data(), words.size() * sizeof(uintptr_t));
}

void linfuse::python::bindQueries(nb::module_ &module) {
  module.def("register_extensions", registerExtensions);
  module.def("op_names", getOpNames);
  module.def("find", find, nb::arg(), nb::arg().none());
  module.def("producer", producer);
  module.def("find_on_sizes", findOpsOnSizes);
  module.def("outside_values", getOutsideValues);
  module.def("fingerprint", fingerprint);
  module.def("reduction_flags", getReductionFlags);
  module.def("structure", getStructure);
  module.def("why_not_iterator", whyNotIterator);
  module.def("why_not_permutation", whyNotPermutation);
  module.def("why_not_reduction", whyNotReduction);
  module.def("why_not_passthrough", whyNotPassthrough);
  module.def("why_not_elementwise", whyNotElementwise);
  module.def("why_not_contraction", whyNotContraction);
  module.def("why_not_pure", whyNotPure);
  module.def("contraction_dims", getContractionDims);
  module.def("convolution_dims", getConvolutionDims);
  module.def("is_shift", isShift);
  module.def("why_not_gather", whyNotGather);
  module.def("size_bounds", getSizeBounds);
  module.def("plan_cuts", planCuts);
  module.def("why_not_reorder", whyNotReorder);
  module.def("written_arguments", getWrittenArguments);
  module.def("buffer_edges", getBufferEdges);
  module.def("take_bytes", takeBytes);
  module.def("fill_resource", fill);
  module.def("parse_in_place", parseInPlace);
  module.def("is_dead", isDead);
  module.def("allow_unsigned_wrap", allowUnsignedWrap);
  using mlir::linfuse::ErasedOps;
  nb::class_<ErasedOps>(module, "ErasedOps")
      .def(nb::init<>())
      .def("add", &ErasedOps::add)
      .def("holds", &ErasedOps::holds);
}
