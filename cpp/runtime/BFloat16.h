//===- BFloat16.h - Rounding to bfloat16 ------------------------*- C++ -*-===//
//
// LLVM's back end calls these, and libgcc has them only from version 13. A
// bfloat16 is returned in the low bits of the register that a float would be.
//
//===----------------------------------------------------------------------===//

#ifndef LINFUSE_RUNTIME_BFLOAT16_H
#define LINFUSE_RUNTIME_BFLOAT16_H

namespace linfuse::runtime {

float roundFloatToBFloat16(float value);
float roundDoubleToBFloat16(double value);

} // namespace linfuse::runtime

#endif // LINFUSE_RUNTIME_BFLOAT16_H
