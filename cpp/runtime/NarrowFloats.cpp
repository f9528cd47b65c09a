//===- NarrowFloats.cpp - Conversions of f16 and bf16 ---------------------===//
//
// A narrow float travels in the low bits of the register that a float would.
//
//===----------------------------------------------------------------------===//

#include "NarrowFloats.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#if defined(__x86_64__)
using Quad = __float128;
#else
using Quad = long double;
#endif

static constexpr uint32_t kSign = 1U << 31, kQuiet = 1 << 22;
static constexpr uint32_t kHalfSign = 1 << 15, kHalfInfinity = 0x7c00;
/// How many more fraction bits a float has than a half, and how much more bias.
static constexpr int kHalfShift = 13, kHalfRebias = 112;

template <typename To, typename From>
static To bitCast(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

/// Of two neighbouring floats, the odd one rounds again as `value` would.
template <typename Wide>
static uint32_t roundToOdd(Wide value) {
  auto nearest = float(value);
  auto bits = bitCast<uint32_t>(nearest);
  if (std::isnan(nearest))
    return bits | kQuiet;
  if (value < 0 ? nearest < value : nearest > value)
    --bits;
  return bits | (nearest != value);
}

/// Rounds to the nearest, and a tie to the even one.
static uint32_t shiftRounding(uint32_t bits, int count) {
  return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

template <typename Wide>
static float toBFloat16(Wide value) {
  uint32_t bits = roundToOdd(value);
  bool isNan = std::isnan(bitCast<float>(bits));
  return bitCast<float>(isNan ? bits >> 16 : shiftRounding(bits, 16));
}

template <typename Wide>
static float toHalf(Wide value) {
  uint32_t bits = roundToOdd(value), magnitude = bits & ~kSign, half;
  int exponent = int(magnitude >> 23) - kHalfRebias;
  if (std::isnan(bitCast<float>(bits)))
    half = magnitude >> kHalfShift & (kHalfSign - 1);
  else if (exponent > 0)
    half = std::min(shiftRounding(magnitude - (kHalfRebias << 23), kHalfShift),
                    kHalfInfinity);
  else
    half = shiftRounding((magnitude & 0x7fffff) | 0x800000,
                         std::min(kHalfShift + 1 - exponent, 31));
  return bitCast<float>(half | (bits & kSign) >> 16);
}

template <typename Wide>
static Wide fromHalf(float carrier) {
  auto half = bitCast<uint32_t>(carrier);
  uint32_t magnitude = half & (kHalfSign - 1), bits = magnitude << kHalfShift;
  if (magnitude >= kHalfInfinity)
    bits |= 0x7f800000 | (magnitude > kHalfInfinity ? kQuiet : 0);
  else if (magnitude >= 0x400)
    bits += kHalfRebias << 23;
  else
    bits = bitCast<uint32_t>(float(magnitude) * 0x1p-24F);
  return Wide(bitCast<float>(bits | (half & kHalfSign) << 16));
}

// Its name, its function, its result and its argument.
#define CONVERSIONS(X)                                                         \
  X(__extendhfsf2, fromHalf<float>, float, float)                              \
  X(__extendhfdf2, fromHalf<double>, double, float)                            \
  X(__extendhfxf2, fromHalf<long double>, long double, float)                  \
  X(__extendhftf2, fromHalf<Quad>, Quad, float)                                \
  X(__fixhfti, fromHalf<__int128_t>, __int128_t, float)                        \
  X(__fixunshfti, fromHalf<__uint128_t>, __uint128_t, float)                   \
  X(__floattihf, toHalf, float, __int128_t)                                    \
  X(__floatuntihf, toHalf, float, __uint128_t)                                 \
  X(__truncsfhf2, toHalf, float, float)                                        \
  X(__truncdfhf2, toHalf, float, double)                                       \
  X(__truncxfhf2, toHalf, float, long double)                                  \
  X(__trunctfhf2, toHalf, float, Quad)                                         \
  X(__truncsfbf2, toBFloat16, float, float)                                    \
  X(__truncdfbf2, toBFloat16, float, double)                                   \
  X(__truncxfbf2, toBFloat16, float, long double)                              \
  X(__trunctfbf2, toBFloat16, float, Quad)

// An exported library links them by name.
#define DEFINE(name, function, To, From)                                       \
  To convert##name(From value) asm(#name);                                     \
  To convert##name(From value) { return function(value); }
CONVERSIONS(DEFINE)

std::vector<std::pair<const char *, uintptr_t>>
linfuse::runtime::getNarrowFloatSymbols() {
#define LIST(name, ...) {#name, uintptr_t(&convert##name)},
  return {CONVERSIONS(LIST)};
}
