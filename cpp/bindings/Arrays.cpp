//===- Arrays.cpp - NumPy arrays for results ------------------------------===//
//
// Touching fresh pages can take longer than the kernel that fills them, so
// large results get a NumPy allocator that keeps a few freed blocks. NumPy
// calls it under the GIL.
//
//===----------------------------------------------------------------------===//

#include "Arrays.h"

#include "Arena.h"
#include "Bindings.h"

#include <algorithm>
#include <cstring>
#include <vector>

namespace nb = nanobind;

static constexpr double kLargeBytes = 32 << 10;
static constexpr size_t kMaxKeptBytes = 256 << 20, kMaxKeptBlocks = 16;
/// Large inputs start just after a page boundary. Half a page on, a store does
/// not look to the processor like the address of the next load.
static constexpr size_t kHeaderBytes = 2048;

static std::vector<void *> kept; // Oldest first.
static size_t keptBytes = 0;

static size_t &sizeOf(void *data) { return static_cast<size_t *>(data)[-1]; }

static void *takeKept(std::vector<void *>::iterator position) {
  void *data = *position;
  kept.erase(position);
  keptBytes -= sizeOf(data);
  return data;
}

static void *allocate(void *, size_t bytes) {
  auto fit = std::find_if(kept.rbegin(), kept.rend(), [&](void *data) {
    return bytes <= sizeOf(data) && sizeOf(data) - bytes <= bytes / 4;
  });
  if (fit != kept.rend())
    return takeKept(std::next(fit).base());
  void *pages = linfuse::runtime::allocatePages(kHeaderBytes + bytes);
  if (!pages)
    return nullptr;
  void *data = static_cast<char *>(pages) + kHeaderBytes;
  sizeOf(data) = bytes;
  return data;
}

static void release(void *, void *data, size_t) {
  if (!data)
    return;
  kept.push_back(data);
  keptBytes += sizeOf(data);
  while (keptBytes > kMaxKeptBytes || kept.size() > kMaxKeptBlocks)
    std::free(static_cast<char *>(takeKept(kept.begin())) - kHeaderBytes);
}

static void *allocateZeros(void *, size_t count, size_t each) {
  void *data = allocate(nullptr, count * each);
  return data ? std::memset(data, 0, count * each) : nullptr;
}

static void *reallocate(void *, void *old, size_t bytes) {
  void *data = allocate(nullptr, bytes);
  if (data && old) {
    std::memcpy(data, old, std::min(bytes, sizeOf(old)));
    release(nullptr, old, 0);
  }
  return data;
}

static PyDataMem_Handler handler = {
    "linfuse", 1, {nullptr, allocate, allocateZeros, reallocate, release}};
static PyObject *handlerCapsule;

nb::object linfuse::python::makeArray(nb::handle dtype, int rank,
                                      const int64_t *sizes) {
  double bytes = PyDataType_ELSIZE(asDescr(dtype));
  for (int dim = 0; dim < rank; ++dim)
    bytes *= sizes[dim];
  nb::object usual;
  if (bytes >= kLargeBytes)
    usual = nb::steal(PyDataMem_SetHandler(handlerCapsule));
  nb::object array = nb::steal(
      PyArray_NewFromDescr(&PyArray_Type, asDescr(dtype.inc_ref()), rank, sizes,
                           nullptr, nullptr, 0, nullptr));
  if (!array)
    PyErr_Clear();
  if (usual)
    Py_XDECREF(PyDataMem_SetHandler(usual.ptr()));
  return array;
}

void linfuse::python::bindArrays(nb::module_ &module) {
  if (PyArray_ImportNumPyAPI() < 0)
    throw nb::python_error();
  handlerCapsule = PyCapsule_New(&handler, "mem_handler", nullptr);
  module.def(
      "empty_bytes",
      [](int64_t size) {
        nb::object byte = nb::steal(
            reinterpret_cast<PyObject *>(PyArray_DescrFromType(NPY_UINT8)));
        if (nb::object array = makeArray(byte, 1, &size))
          return array;
        throw std::bad_alloc();
      },
      "An array of bytes, aligned as results are.");
}
