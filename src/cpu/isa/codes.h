#pragma once

// From packed bits to the numbers that they mean, before any scale. A code is the low bits of its
// lane, whatever lies above them.

#include <algorithm>

#include "cpu/isa/elements.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

using Byte = std::uint8_t;
using Integers = std::int32_t __attribute__((vector_size(4 * lanes)));

/// For numbers below 2^31, whose conversion is one instruction everywhere.
WOOTZ_INLINE Floats to_floats(Bits x) { return __builtin_convertvector(Integers(x), Floats); }

#if defined(WOOTZ_AVX512)

WOOTZ_INLINE Bits load_widened(const Byte* source) {
  return Bits(_mm512_maskz_cvtepu8_epi32(-1, load_bytes<__m128i>(source)));
}

/// Each byte of `picks` chooses one of the `Size` bytes at `source`.
template <int Size>
WOOTZ_INLINE Bits pick_bytes(const Byte* source, Bits picks) {
  const __m512i copies = Size == 8 ? _mm512_set1_epi64(load_bytes<std::int64_t>(source))
                                   : _mm512_maskz_broadcast_i32x4(-1, load_bytes<__m128i>(source));
  return Bits(_mm512_shuffle_epi8(copies, __m512i(picks)));
}

WOOTZ_INLINE Floats look_up(Floats table, Bits codes) {
  return _mm512_maskz_permutexvar_ps(-1, __m512i(codes), table);
}

WOOTZ_INLINE Floats e2m1_values(Bits codes) {
  return look_up(Floats{0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6}, codes);
}

#elif defined(WOOTZ_AVX2)

WOOTZ_INLINE Bits load_widened(const Byte* source) {
  return Bits(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load_bytes<std::int64_t>(source))));
}

template <int Size>
WOOTZ_INLINE Bits pick_bytes(const Byte* source, Bits picks) {
  static_assert(Size == 8);
  const __m256i copies = _mm256_set1_epi64x(load_bytes<std::int64_t>(source));
  return Bits(_mm256_shuffle_epi8(copies, __m256i(picks)));
}

/// Code i is entry i of `magnitudes`, and code 8 + i is its negative. The shift that moves the sign
/// into place brings the other bits along, so the table holds them too, and they cancel.
WOOTZ_INLINE Floats look_up_signed(Floats magnitudes, Bits codes) {
  const Floats table = as_floats(as_bits(magnitudes) ^ lane_numbers(each_lane) << 28);
  return as_floats(as_bits(_mm256_permutevar8x32_ps(table, __m256i(codes))) ^ codes << 28);
}

WOOTZ_INLINE Floats e2m1_values(Bits codes) {
  return look_up_signed(Floats{0, 0.5, 1, 1.5, 2, 3, 4, 6}, codes);
}

#elif defined(WOOTZ_NEON)

WOOTZ_INLINE Floats e2m1_values(Bits codes) {
  // The top byte of each lane becomes twice its value, and the others pick the first zero.
  const int8x16_t doubled{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
  const int8x16_t bytes = vqtbl1q_s8(doubled, vreinterpretq_u8_u32(codes << 24 & 0x0F000000));
  return vcvtq_n_f32_s32(vreinterpretq_s32_s8(bytes), 25);
}

#else

WOOTZ_INLINE Floats e2m1_values(Bits codes) {
  static constexpr float table[] = {0,    0.5,  1,  1.5,  2,  3,  4,  6,
                                    -0.0, -0.5, -1, -1.5, -2, -3, -4, -6};
  codes &= 15;
  return Floats{table[codes[0]], table[codes[1]], table[codes[2]], table[codes[3]]};
}

#endif

inline constexpr float e4m3_unit = 256;

/// Gives float16 bits, in units of `e4m3_unit`, for E4M3 codes that are sign-extended to 16 bits.
/// The second copy of the sign cancels, unless the carry of a NaN's ones reaches it.
template <class Vector>
WOOTZ_INLINE Vector e4m3_to_float16(Vector extended) {
  const Vector shifted = extended << 7;
  return shifted ^ ((shifted + 0x80) & 0x4000);
}

/// In units of `e4m3_unit`.
WOOTZ_INLINE Floats small_e4m3_values(Bits codes) {
  const auto extended = Bits(Integers(codes << 24) >> 24);
  return from_float16(narrow(e4m3_to_float16(extended) & 0xFFFF));
}

WOOTZ_INLINE Floats e4m3_values(Bits codes) { return e4m3_unit * small_e4m3_values(codes); }

/// 2^(code - 127). The lowest is subnormal and the highest NaN, both by the first bit of the
/// fraction.
WOOTZ_INLINE Floats e8m0_values(Bits codes) {
  codes &= 255;
  return as_floats(codes - 1 < 254 ? codes << 23 : codes << 23 | 0x00400000);
}

/// Codes that still lie `shifts` bits up in their lanes.
struct PlacedCodes {
  Bits bits, shifts;
};

/// Vector `index` of the codes in `Size` bytes. Nothing else is read.
template <int Width, int Size>
WOOTZ_INLINE PlacedCodes place_codes(const Byte* bytes, int index) {
  constexpr int span = (lanes * Width + 7) / 8;
  constexpr int window = span <= 4 ? 4 : span <= 8 ? 8 : 16;
  const int start = std::min(index * lanes * Width / 8, Size - window);
  const Bits firsts = lane_numbers(each_lane) * Width + (index * lanes * Width - 8 * start);
#if defined(WOOTZ_AVX512) || defined(WOOTZ_AVX2)
  if constexpr (Width == 8) return {load_widened(bytes + index * lanes), Bits{}};
  if constexpr (window > 4) {
    return {pick_bytes<window>(bytes + start, firsts / 8 * 0x0101 + 0x0100), firsts % 8};
  }
#endif
  return {Bits{} + load_bytes<std::uint32_t>(bytes + start), firsts};
}

template <int Width, int Size>
WOOTZ_INLINE Bits spread_codes(const Byte* bytes, int index) {
  const auto [bits, shifts] = place_codes<Width, Size>(bytes, index);
  return bits >> shifts;
}

// The order along K is free if both operands agree. So the 4-bit codes of a vector of words stay
// in the lanes where a broadcast puts them, which saves a shuffle, and A is arranged to match.
#if defined(WOOTZ_BFLOAT16_PAIRS)

WOOTZ_INLINE __m512i nibbles_for_dots(const Byte* bytes) {
  const __m512i copies = _mm512_maskz_broadcast_i32x4(-1, load_bytes<__m128i>(bytes));
  return _mm512_srlv_epi16(copies, __m512i(lane_numbers(each_lane) / 4 * 0x00040004));
}

WOOTZ_INLINE Floats arrange_for_dots(Floats words) {
  const Bits first = lane_numbers(each_lane) % 4 * 8 + lane_numbers(each_lane) / 4;
  return Floats(_mm512_permutexvar_epi16(__m512i(first | (first + 4) << 16), __m512i(words)));
}

#elif defined(WOOTZ_AVX512)

WOOTZ_INLINE Bits nibbles_for_dots(const Byte* bytes) {
  return Bits(_mm512_set1_epi64(load_bytes<std::int64_t>(bytes))) >>
         lane_numbers(each_lane) / 2 * 4;
}

WOOTZ_INLINE Floats arrange_for_dots(Floats words) {
  return look_up(words, lane_numbers(each_lane) % 2 * 8 + lane_numbers(each_lane) / 2);
}

#endif

/// The first 1 to `lanes` lanes from bytes `stride` apart, and zeros. Nothing else is read.
WOOTZ_INLINE Bits load_some_bytes(const Byte* source, Index stride, Index count) {
#ifdef WOOTZ_AVX512
  if (stride == 1 && count < lanes) {
    const __m128i bytes = _mm_maskz_loadu_epi8((1 << count) - 1, source);
    return load_widened(reinterpret_cast<const Byte*>(&bytes));
  }
#endif
  if (stride == 1 && count == lanes) return spread_codes<8, lanes>(source, 0);
  Bits bytes{};
  for (Index lane = 0; lane < count; ++lane) bytes[lane] = source[lane * stride];
  return bytes;
}

/// Vector `index` of an even number of vectors of E4M3 codes, in units of `e4m3_unit`.
WOOTZ_INLINE Floats load_small_e4m3(const Byte* bytes, int index) {
#if defined(WOOTZ_AVX512) || defined(WOOTZ_AVX2)
  // Two vectors share the work on 16-bit lanes.
  using TwoHalves = std::uint16_t __attribute__((vector_size(4 * lanes)));
  const Byte* const pair = bytes + index / 2 * 2 * lanes;
#ifdef WOOTZ_AVX512
  const auto both =
      __m512i(e4m3_to_float16(TwoHalves(_mm512_cvtepi8_epi16(load_bytes<__m256i>(pair)))));
  const __m256i half =
      index % 2 == 0 ? load_bytes<__m256i>(&both) : _mm512_maskz_extracti64x4_epi64(-1, both, 1);
#else
  const auto both =
      __m256i(e4m3_to_float16(TwoHalves(_mm256_cvtepi8_epi16(load_bytes<__m128i>(pair)))));
  const __m128i half =
      index % 2 == 0 ? _mm256_castsi256_si128(both) : _mm256_extracti128_si256(both, 1);
#endif
  return from_float16(Halves(half));
#else
  return small_e4m3_values(spread_codes<8, lanes>(bytes + index * lanes, 0));
#endif
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
