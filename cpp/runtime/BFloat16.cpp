//===- BFloat16.cpp - Rounding to bfloat16 --------------------------------===//

#include "BFloat16.h"

#include <cmath>
#include <cstdint>
#include <cstring>

template <typename To, typename From>
static To bitCast(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

float linfuse::runtime::roundFloatToBFloat16(float value) {
  constexpr uint32_t kQuiet = 1 << 22, kBelowHalf = 0x7fff;
  auto bits = bitCast<uint32_t>(value);
  bits =
      std::isnan(value) ? bits | kQuiet : bits + kBelowHalf + (bits >> 16 & 1);
  return bitCast<float>(bits >> 16);
}

float linfuse::runtime::roundDoubleToBFloat16(double value) {
  // Of two neighbouring floats, the odd one rounds again as `value` would.
  auto nearest = float(value);
  auto bits = bitCast<uint32_t>(nearest);
  if (std::fabs(nearest) > std::fabs(value))
    --bits;
  return roundFloatToBFloat16(bitCast<float>(bits | (nearest != value)));
}
