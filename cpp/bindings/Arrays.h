//===- Arrays.h - NumPy arrays for results ----------------------*- C++ -*-===//

#ifndef LINFUSE_BINDINGS_ARRAYS_H
#define LINFUSE_BINDINGS_ARRAYS_H

#include <nanobind/nanobind.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL linfuse_numpy
#include <numpy/arrayobject.h>

namespace linfuse::python {

/// Like `numpy.empty`, but a large array starts on a cache line, and takes the
/// pages of one that was freed lately. Returns null if it cannot be allocated.
nanobind::object makeArray(nanobind::handle dtype, int rank,
                           const int64_t *sizes);

inline PyArrayObject *asArray(nanobind::handle array) {
  return reinterpret_cast<PyArrayObject *>(array.ptr());
}

inline PyArray_Descr *asDescr(nanobind::handle dtype) {
  return reinterpret_cast<PyArray_Descr *>(dtype.ptr());
}

} // namespace linfuse::python

#endif // LINFUSE_BINDINGS_ARRAYS_H
