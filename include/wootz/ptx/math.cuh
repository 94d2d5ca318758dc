#pragma once

#include "wootz/ptx/types.h"

namespace wootz::ptx {

WOOTZ_DEVICE float to_float(float value) { return value; }

WOOTZ_DEVICE float to_float(bfloat16 value) { return __uint_as_float(uint32{value.bits} << 16); }

WOOTZ_DEVICE float to_float(float16 value) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value.bits));
  return result;
}

/// Cards before sm_89 have no instruction for it. Its fields are a float16's, with a bias of 8
/// less.
WOOTZ_DEVICE float to_float(float8_e4m3fn value) {
  const uint32 magnitude = value.bits == 0x7f || value.bits == 0xff ? 0xff : value.bits & 0x7f;
  return 256 * to_float(float16{static_cast<uint16>((value.bits & 0x80) << 8 | magnitude << 7)});
}

/// Rounds two values to nearest even, into one register with `low` at the lower address.
template <class T>
WOOTZ_DEVICE uint32 round_pair(float low, float high) {
  uint32 bits;
  if constexpr (is_same<T, bfloat16>) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  } else {
    static_assert(is_same<T, float16>);
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  }
  return bits;
}

template <class T>
WOOTZ_DEVICE T round_to(float value) {
  if constexpr (is_same<T, float>) {
    return value;
  } else {
    return T{static_cast<uint16>(round_pair<T>(value, 0.0F))};
  }
}

WOOTZ_DEVICE float round_to_tf32(float value) {
  uint32 bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  return __uint_as_float(bits);
}

/// Within two units in the last place. Subnormal results become zero.
WOOTZ_DEVICE float exp2(float value) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

WOOTZ_DEVICE float reciprocal(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

/// Unlike fmaxf, NaN if either is.
WOOTZ_DEVICE float max_or_nan(float x, float y) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
  return x;
}

/// Keeps the compiler from moving the making or the uses of a value across this point, and from
/// making it again in a loop.
WOOTZ_DEVICE void pin_register(float& value) { asm volatile("" : "+f"(value)::"memory"); }

WOOTZ_DEVICE void pin_register(int& value) { asm volatile("" : "+r"(value)); }
WOOTZ_DEVICE void pin_register(uint32& value) { asm volatile("" : "+r"(value)); }
WOOTZ_DEVICE void pin_register(int64& value) { asm volatile("" : "+l"(value)); }
WOOTZ_DEVICE void pin_register(uint64& value) { asm volatile("" : "+l"(value)); }

template <class T>
WOOTZ_DEVICE void pin_register(T*& value) {
  asm volatile("" : "+l"(value));
}

}  // namespace wootz::ptx
