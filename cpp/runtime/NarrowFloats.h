//===- NarrowFloats.h - Conversions of f16 and bf16 -------------*- C++ -*-===//
//
// LLVM's back end calls these where the CPU has no instruction. libgcc has
// those of f16 only from version 12, and those of bf16 from version 13.
//
//===----------------------------------------------------------------------===//

#ifndef LINFUSE_RUNTIME_NARROWFLOATS_H
#define LINFUSE_RUNTIME_NARROWFLOATS_H

#include <cstdint>
#include <utility>
#include <vector>

namespace linfuse::runtime {

/// Returns the name and the address of each conversion.
std::vector<std::pair<const char *, uintptr_t>> getNarrowFloatSymbols();

} // namespace linfuse::runtime

#endif // LINFUSE_RUNTIME_NARROWFLOATS_H
