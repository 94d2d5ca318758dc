#pragma once

#include "wootz/ptx/types.h"

namespace wootz::ptx {

#if __CUDA_ARCH__ >= 890
inline constexpr bool has_float8 = true;
#else
inline constexpr bool has_float8 = false;
#endif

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

/// The same for constants that T holds exactly, and that are normal numbers or zeros.
template <class T>
WOOTZ_DEVICE uint32 pair_of(float low, float high) {
  const auto half = [](uint32 bits) {
    const uint32 magnitude = bits & 0x7fffffff;
    if (is_same<T, bfloat16> || magnitude == 0) return bits >> 16;
    return (bits >> 16 & 0x8000) | (magnitude - (112U << 23)) >> 13;
  };
  return half(__float_as_uint(low)) | half(__float_as_uint(high)) << 16;
}

/// x * y + z in each half, rounded once. Subnormals are kept.
template <class T>
WOOTZ_DEVICE uint32 fma_pairs(uint32 x, uint32 y, uint32 z) {
  uint32 bits;
  if constexpr (is_same<T, bfloat16>) {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(bits) : "r"(x), "r"(y), "r"(z));
  } else {
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(bits) : "r"(x), "r"(y), "r"(z));
  }
  return bits;
}

template <class T>
WOOTZ_DEVICE uint32 multiply_pairs(uint32 x, uint32 y) {
  return fma_pairs<T>(x, y, 0x80008000);
}

// Written so, these cost nothing as operands of `fma_pairs`.

WOOTZ_DEVICE uint32 low_twice(uint32 pair) {
  asm("{\n .reg .b16 low, high;\n mov.b32 {low, high}, %0;\n mov.b32 %0, {low, low};\n}"
      : "+r"(pair));
  return pair;
}

WOOTZ_DEVICE uint32 high_twice(uint32 pair) {
  asm("{\n .reg .b16 low, high;\n mov.b32 {low, high}, %0;\n mov.b32 %0, {high, high};\n}"
      : "+r"(pair));
  return pair;
}

/// Each of the four low nibbles of `selectors` picks one of the eight bytes. With its top bit set,
/// it gets that byte's top bit eight times.
WOOTZ_DEVICE uint32 permute(uint32 low, uint32 high, uint32 selectors) {
  uint32 bytes;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(selectors));
  return bytes;
}

/// The bits of `x` where `mask` has ones, and else those of `y`, in one instruction.
WOOTZ_DEVICE uint32 select_bits(uint32 mask, uint32 x, uint32 y) {
  uint32 bits;
  asm("lop3.b32 %0, %1, %2, %3, 0xca;" : "=r"(bits) : "r"(mask), "r"(x), "r"(y));
  return bits;
}

/// To the nearest even, or to 448. It needs `has_float8`.
WOOTZ_DEVICE uint32 round_to_e4m3_pair(float low, float high) {
  uint16 bits;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(bits) : "f"(high), "f"(low));
  return bits;
}

/// The low or the high two of four E4M3 codes, as a pair of float16. It needs `has_float8`.
WOOTZ_DEVICE uint32 convert_e4m3_pair(uint32 codes, bool high) {
  uint32 bits;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;"
      : "=r"(bits)
      : "h"(static_cast<uint16>(high ? codes >> 16 : codes)));
  return bits;
}

/// The same for the even or the odd two, on any card.
WOOTZ_DEVICE uint32 widen_e4m3_pair(uint32 codes, bool odd) {
  const uint32 magnitudes = codes & 0x7f7f7f7f;
  const uint32 with_nans = magnitudes | ((magnitudes + 0x01010101) & 0x80808080);
  const uint32 fields = (odd ? with_nans >> 1 : with_nans << 7) & 0x7f807f80;
  const uint32 small = select_bits(0x80008000, odd ? codes : codes << 8, fields);
  return multiply_pairs<float16>(small, pair_of<float16>(256, 256));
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

/// Keeps a constant in a register, in a block of one axis. An instruction takes only one constant,
/// and the assembler would make the other anew for each use.
WOOTZ_DEVICE uint32 in_register(uint32 constant) { return constant + threadIdx.z; }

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
