//===- Gil.h - Taking Python's lock back ------------------------*- C++ -*-===//

#ifndef LINFUSE_BINDINGS_GIL_H
#define LINFUSE_BINDINGS_GIL_H

#include <Python.h>
#include <unistd.h>

namespace linfuse::python {

/// Once Python is exiting, up to 3.13 it ends a thread that wants the GIL by
/// unwinding its stack, which C++ does not survive. So wait, as 3.14 does.
inline void takeGil(PyThreadState *state) {
  try {
    PyEval_RestoreThread(state);
  } catch (...) {
    while (true)
      pause();
  }
}

} // namespace linfuse::python

#endif // LINFUSE_BINDINGS_GIL_H
