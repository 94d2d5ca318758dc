#pragma once

// Loads and stores of the three element types as float32 vectors. Stores round to nearest even.

#include "cpu/isa/simd.h"

#ifdef WOOTZ_X86
#include <immintrin.h>
#elif defined(WOOTZ_NEON)
#include <arm_neon.h>
#endif

namespace wootz::detail::cpu::WOOTZ_ISA {

enum class Float16 : std::uint16_t {};
enum class BFloat16 : std::uint16_t {};

// GCC 12 splits a portable widening or narrowing of a wide vector into halves.
#if defined(WOOTZ_AVX512)

// The masked forms avoid false warnings in GCC 12's headers, and compile to the same instructions.
WOOTZ_INLINE Bits widen(Halves x) { return Bits(_mm512_maskz_cvtepu16_epi32(-1, __m256i(x))); }
WOOTZ_INLINE Halves narrow(Bits x) { return Halves(_mm512_maskz_cvtepi32_epi16(-1, __m512i(x))); }
WOOTZ_INLINE Floats from_float16(Halves x) { return _mm512_maskz_cvtph_ps(-1, __m256i(x)); }
WOOTZ_INLINE Halves to_float16(Floats x) {
  return Halves(_mm512_maskz_cvtps_ph(-1, x, _MM_FROUND_TO_NEAREST_INT));
}

#elif defined(WOOTZ_AVX2)

WOOTZ_INLINE Bits widen(Halves x) { return Bits(_mm256_cvtepu16_epi32(__m128i(x))); }
WOOTZ_INLINE Halves narrow(Bits x) {
  return Halves(_mm_packus_epi32(_mm256_castsi256_si128(__m256i(x)),
                                 _mm256_extracti128_si256(__m256i(x), 1)));
}
WOOTZ_INLINE Floats from_float16(Halves x) { return _mm256_cvtph_ps(__m128i(x)); }
WOOTZ_INLINE Halves to_float16(Floats x) {
  return Halves(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

#elif defined(WOOTZ_NEON)

WOOTZ_INLINE Bits widen(Halves x) { return vmovl_u16(x); }
WOOTZ_INLINE Halves narrow(Bits x) { return vmovn_u32(x); }
WOOTZ_INLINE Floats from_float16(Halves x) { return vcvt_f32_f16(vreinterpret_f16_u16(x)); }
WOOTZ_INLINE Halves to_float16(Floats x) { return vreinterpret_u16_f16(vcvt_f16_f32(x)); }

#else

WOOTZ_INLINE Bits widen(Halves x) { return __builtin_convertvector(x, Bits); }
WOOTZ_INLINE Halves narrow(Bits x) { return __builtin_convertvector(x, Halves); }

inline constexpr std::uint32_t exponent_shift = (127 - 15) << 23;

// The last bit of 0.5 is worth 2^-24, as is that of a float16 subnormal.
WOOTZ_INLINE Floats from_float16(Halves x) {
  const Bits magnitude = widen(x) & 0x7FFF;
  const Bits normal = (magnitude << 13) + exponent_shift;
  const Bits subnormal = as_bits(as_floats(magnitude | as_bits(broadcast(0.5F))) - 0.5F);
  const Bits finite = magnitude < 0x0400 ? subnormal : normal;
  return as_floats((magnitude < 0x7C00 ? finite : normal | 0x7F800000) | (widen(x) & 0x8000) << 16);
}

WOOTZ_INLINE Halves to_float16(Floats x) {
  const Floats magnitude = absolute(x);
  const Bits bits = as_bits(magnitude);
  const Bits normal = (bits - exponent_shift + 0x0FFF + (bits >> 13 & 1)) >> 13;
  const Bits subnormal = as_bits(magnitude + 0.5F) & 0x7FFF;
  const Bits finite = magnitude < 0x1p-14F ? subnormal : normal;
  const Bits special = bits > 0x7F800000 ? Bits{} + 0x7E00 : Bits{} + 0x7C00;
  return narrow((magnitude < 0x1p16F ? finite : special) | (as_bits(x) >> 16 & 0x8000));
}

#endif

/// x * y + z, where the compiler must not choose which of two products to fuse.
WOOTZ_INLINE Floats fused(Floats x, Floats y, Floats z) {
#if defined(WOOTZ_AVX512)
  return _mm512_fmadd_ps(x, y, z);
#elif defined(WOOTZ_AVX2)
  return _mm256_fmadd_ps(x, y, z);
#elif defined(WOOTZ_NEON)
  return vfmaq_f32(z, x, y);
#else
  return x * y + z;
#endif
}

WOOTZ_INLINE Floats load(const float* source) { return load_bytes<Floats>(source); }
WOOTZ_INLINE Floats load(const Float16* source) { return from_float16(load_bytes<Halves>(source)); }
WOOTZ_INLINE Floats load(const BFloat16* source) {
  return as_floats(widen(load_bytes<Halves>(source)) << 16);
}

/// In the low half of each lane.
WOOTZ_INLINE Bits to_bfloat16(Floats x) {
  const Bits bits = as_bits(x);
  const Bits rounded = bits + 0x7FFF + (bits >> 16 & 1);
  // Rounding could carry a NaN's payload into its sign, and truncation could leave an infinity.
  // NOLINTNEXTLINE(misc-redundant-expression)
  return (x == x ? rounded : bits | 0x00400000) >> 16;
}

WOOTZ_INLINE void store(float* target, Floats x) { store_bytes(target, x); }
WOOTZ_INLINE void store(Float16* target, Floats x) { store_bytes(target, to_float16(x)); }
#ifdef WOOTZ_BFLOAT16_PAIRS
// This flushes subnormal numbers, as the products do.
WOOTZ_INLINE void store(BFloat16* target, Floats x) { store_bytes(target, _mm512_cvtneps_pbh(x)); }
#else
WOOTZ_INLINE void store(BFloat16* target, Floats x) { store_bytes(target, narrow(to_bfloat16(x))); }
#endif

template <class T>
WOOTZ_INLINE void store_two(T* target, Floats x, Floats y) {
#ifdef WOOTZ_BFLOAT16_PAIRS
  if constexpr (std::is_same_v<T, BFloat16>) return store_bytes(target, _mm512_cvtne2ps_pbh(y, x));
#endif
  store(target, x);
  store(target + lanes, y);
}

#if defined(WOOTZ_AVX512)

using LaneMask = std::uint16_t;
template <class T>
inline constexpr bool has_masked_loads = true;

/// The lanes of the mask, and zeros. Nothing else is read.
template <class T>
WOOTZ_INLINE Floats load_lanes(const T* source, LaneMask mask) {
  if constexpr (sizeof(T) == 4) {
    return _mm512_maskz_loadu_ps(mask, source);
  } else {
    const __m256i elements = _mm256_maskz_loadu_epi16(mask, source);
    return load(reinterpret_cast<const T*>(&elements));
  }
}

/// The same for the first 1 to `lanes` lanes.
template <class T>
WOOTZ_INLINE Floats load_few(const T* source, Index count) {
  return load_lanes(source, (1 << count) - 1);
}

#elif defined(WOOTZ_AVX2)

using LaneMask = Bits;
template <class T>
inline constexpr bool has_masked_loads = sizeof(T) == 4;

WOOTZ_INLINE Floats load_lanes(const float* source, LaneMask mask) {
  return _mm256_maskload_ps(source, __m256i(mask));
}

WOOTZ_INLINE Floats load_few(const float* source, Index count) {
  alignas(line_bytes) static constexpr std::int32_t masks[2 * lanes] = {-1, -1, -1, -1,
                                                                        -1, -1, -1, -1};
  return load_lanes(source, load_bytes<LaneMask>(masks + lanes - count));
}

#else

template <class T>
inline constexpr bool has_masked_loads = false;

#endif

/// An element's bits.
template <class T>
using BitsOf = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint16_t>;

/// From an element in the low bits of each lane.
template <class T>
WOOTZ_INLINE Floats from_bits(Bits bits) {
  if constexpr (std::is_same_v<T, Float16>) return from_float16(narrow(bits));
  return as_floats(bits << (32 - 8 * sizeof(T)));
}

/// A vector of elements that lie `stride` apart. Nothing else is read.
template <class T, int... Lane>
WOOTZ_INLINE Floats load_spaced(const T* source, Index stride,
                                std::integer_sequence<int, Lane...> /*lanes*/) {
#ifdef WOOTZ_AVX512
  if (stride == 2) {
    if constexpr (sizeof(T) == 2) {
      return from_bits<T>(Bits(_mm512_maskz_loadu_epi16(0x55555555, source)));
    } else {
      return __builtin_shufflevector(Floats(_mm512_maskz_loadu_ps(0x5555, source)),
                                     Floats(_mm512_maskz_loadu_ps(0x5555, source + lanes)),
                                     (2 * Lane)...);
    }
  }
#endif
  if constexpr (sizeof(T) == 4) {
    return Floats{source[Lane * stride]...};
  } else {
    return from_bits<T>(widen(Halves{static_cast<std::uint16_t>(source[Lane * stride])...}));
  }
}

/// The first `count` lanes from elements `stride` apart, and zeros. Nothing else is read.
template <class T>
[[gnu::noinline]] Floats load_some(const T* source, Index stride, Index count) {
  if (stride == 1 && count >= lanes) return load(source);
  if constexpr (has_masked_loads<T>) {
    if (stride == 1 && count > 0) return load_few(source, count);
  }
  if (stride == 0 && count >= lanes) return from_bits<T>(Bits{} + load_bytes<BitsOf<T>>(source));
  if (count >= lanes) return load_spaced(source, stride, each_lane);
  // Built in a register: a vector load would have to wait for the stores of its elements.
  Bits bits{};
  Bits distance = lane_numbers(each_lane);
  for (Index lane = 0; lane < count; ++lane, distance -= 1) {
    bits = distance == 0 ? Bits{} + load_bytes<BitsOf<T>>(source + lane * stride) : bits;
  }
  return from_bits<T>(bits);
}

#ifndef WOOTZ_AVX512
template <class T>
WOOTZ_INLINE Floats load_few(const T* source, Index count) {
  return count == lanes ? load(source) : load_some(source, 1, count);
}
#endif

/// Stores the first `count` lanes, `stride` apart. Nothing else is written.
template <class T>
WOOTZ_INLINE void store_few(T* target, Index stride, Index count, Floats x) {
  T elements[lanes];
  store(elements, x);
#ifdef WOOTZ_AVX512
  if (stride == 1 && count > 0 && count < lanes) {
    const auto mask = static_cast<std::uint16_t>((1 << count) - 1);
    if constexpr (sizeof(T) == 4)
      return _mm512_mask_storeu_ps(target, mask, x);
    else
      return _mm256_mask_storeu_epi16(target, mask, load_bytes<__m256i>(elements));
  }
  if ((stride == 2 || stride == 4) && count > 0) {
    const int shift = stride / 2;
    const std::uint64_t every = stride == 2 ? 0x5555555555555555 : 0x1111111111111111;
    std::uint64_t mask = every >> (64 - ((count < lanes ? count : lanes) << shift));
    // Widening puts 16-bit elements a stride of 2 apart.
    constexpr int per_vector = 64 / sizeof(T);
    const int spread = sizeof(T) == 4 ? shift : shift - 1;
    const auto words = __m512i(sizeof(T) == 4 ? as_bits(x) : widen(load_bytes<Halves>(elements)));
    for (Bits picks = lane_numbers(each_lane); mask != 0;
         picks += lanes, mask >>= per_vector, target += per_vector) {
      const __m512i piece = _mm512_maskz_permutexvar_epi32(-1, __m512i(picks >> spread), words);
      sizeof(T) == 4 ? _mm512_mask_storeu_epi32(target, mask, piece)
                     : _mm512_mask_storeu_epi16(target, mask, piece);
    }
    return;
  }
#endif
  WOOTZ_UNROLL
  for (int lane = 0; lane < lanes; ++lane) {
    if (lane >= count) break;
    target[lane * stride] = elements[lane];
  }
}

/// `store_few` for where it is rare.
template <class T>
[[gnu::noinline]] void store_some(T* target, Index stride, Index count, Floats x) {
  store_few(target, stride, count, x);
}

/// Calls `body` with the block's data as a pointer to its element type.
template <class Body>
WOOTZ_INLINE void with_elements(const Block& block, const Body& body) {
  if (block.dtype == DType::float32) return body(static_cast<float*>(block.data));
  if (block.dtype == DType::float16) return body(static_cast<Float16*>(block.data));
  body(static_cast<BFloat16*>(block.data));
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
