//===- Traits.h - Op traits, whichever compiler built MLIR ------*- C++ -*-===//

#ifndef LINFUSE_TRAITS_H
#define LINFUSE_TRAITS_H

#include "mlir/IR/Operation.h"
#include "llvm/Support/TypeName.h"

namespace mlir::linfuse {

/// Use this in place of `Operation::hasTrait`. MLIR identifies a trait by its
/// C++ name, which GCC and Clang spell differently, so that method is always
/// false in a plugin built by GCC for an MLIR built by Clang, such as Debian's.
template <template <typename> class Trait>
bool hasTrait(Operation *op) {
  struct Names : mlir::detail::FallbackTypeIDResolver {
    using FallbackTypeIDResolver::registerImplicitTypeID;
  };
  static const std::string name =
      (llvm::getTypeName<Trait<Operation>>().split('<').first + "<Empty>")
          .str();
  static const TypeID underClang = Names::registerImplicitTypeID(name);
  return op->hasTrait<Trait>() || op->getName().hasTrait(underClang);
}

} // namespace mlir::linfuse

#endif // LINFUSE_TRAITS_H
