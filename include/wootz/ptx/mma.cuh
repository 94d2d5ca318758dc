#pragma once

#include "wootz/ptx/types.h"

namespace wootz::ptx {

// On sm_90 the assembler would widen the operands, and less well than BlockMMA does.
#if __CUDA_ARCH__ >= 890 && __CUDA_ARCH__ != 900
inline constexpr bool has_float8_mma = true;
#else
inline constexpr bool has_float8_mma = false;
#endif

#define WOOTZ_MMA(shape, type)                                               \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type                \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(d0), "+f"(d1), "+f"(d2), "+f"(d3)                               \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

/// One warp adds a 16x8 product that is 32 bytes deep. `float` operands are TF32, and 8-bit ones
/// need sm_89.
template <class T>
WOOTZ_DEVICE void mma(float& d0, float& d1, float& d2, float& d3, const uint32 (&a)[4],
                      const uint32 (&b)[2]) {
  if constexpr (is_same<T, bfloat16>) {
    WOOTZ_MMA("m16n8k16", "bf16");
  } else if constexpr (is_same<T, float16>) {
    WOOTZ_MMA("m16n8k16", "f16");
  } else if constexpr (is_same<T, float8_e4m3fn>) {
    WOOTZ_MMA("m16n8k32", "e4m3");
  } else {
    WOOTZ_MMA("m16n8k8", "tf32");
  }
}

#undef WOOTZ_MMA

}  // namespace wootz::ptx
