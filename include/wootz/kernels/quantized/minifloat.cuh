#pragma once

#include "wootz/ptx/math.cuh"

namespace wootz::kernels {

/// The code of the small float nearest to `x`, with ties to even, or of its `largest`.
template <int FractionBits, int Bias, int Bits>
WOOTZ_DEVICE uint32 nearest_minifloat(float x, float largest) {
  constexpr uint32 sign = 1U << (Bits - 1);
  if (x != x) return sign - 1;
  const float magnitude = fminf(fabsf(x), largest);
  const int exponent = max(static_cast<int>(__float_as_uint(magnitude) >> 23) - 127, 1 - Bias);
  const int steps =
      __float2int_rn(magnitude * __int_as_float((127 + FractionBits - exponent) << 23));
  return (steps + ((exponent + Bias - 1) << FractionBits)) | (__float_as_int(x) < 0 ? sign : 0);
}

/// The E4M3 codes of two values, with `low` in the lower byte.
WOOTZ_DEVICE uint32 nearest_e4m3_pair(float low, float high) {
  if constexpr (ptx::has_float8) return ptx::round_to_e4m3_pair(low, high);
  return nearest_minifloat<3, 7, 8>(low, 448) | nearest_minifloat<3, 7, 8>(high, 448) << 8;
}

}  // namespace wootz::kernels
