//===- ErasedOps.h - Ops that Python may still point to ---------*- C++ -*-===//

#ifndef LINFUSE_ERASEDOPS_H
#define LINFUSE_ERASEDOPS_H

#include "mlir-c/IR.h"

namespace mlir::linfuse {

/// Keeps erased ops in memory, out of their program and using none of its
/// values. It has to be destroyed before their context is.
class ErasedOps {
public:
  ErasedOps();
  ErasedOps(const ErasedOps &) = delete;
  ErasedOps &operator=(const ErasedOps &) = delete;
  ~ErasedOps();

  /// Takes an op whose results have no uses out of its block.
  void add(MlirOperation op);
  /// Whether `op`, or an op around it, has been added.
  bool holds(MlirOperation op) const;

private:
  MlirBlock block;
};

} // namespace mlir::linfuse

#endif // LINFUSE_ERASEDOPS_H
