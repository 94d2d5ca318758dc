#pragma once

// What a 32-bit word of an operand holds, and how vectors of words are multiplied. Words travel
// as floats, but only the functions here do arithmetic on them.

#include "cpu/isa/elements.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

#ifdef WOOTZ_AMX
/// The words along K that the micro-kernel takes at once.
inline constexpr int step_words = lanes;
/// Hides the stride of the vector kernels, whose blocks are shallower.
inline constexpr Index packed_a_stride = max_amx_block_words + line_words;
#else
inline constexpr int step_words = 1;
#endif

#ifdef WOOTZ_BFLOAT16_PAIRS

inline constexpr int word_depth = 2;
using WordElement = BFloat16;

WOOTZ_INLINE Floats multiply_add(Floats a, Floats b, Floats sum) {
  return _mm512_dpbf16_ps(sum, __m512bh(a), __m512bh(b));
}

/// With one word of `a` in all lanes. GCC would spend an instruction on the broadcast.
WOOTZ_INLINE Floats multiply_add(const float* a, Floats b, Floats sum) {
  asm("vdpbf16ps %2%{1to16%}, %1, %0" : "+v"(sum) : "v"(b), "m"(*a));
  return sum;
}

WOOTZ_INLINE Floats load_words(const BFloat16* source) { return load_bytes<Floats>(source); }

template <class Step>
WOOTZ_INLINE Floats make_words(const Step& step) {
  return as_floats(as_bits(step(0)) >> 16 | as_bits(step(1)));
}

WOOTZ_INLINE Floats scaled_words(Floats words, float scale) {
  const Floats elements[] = {as_floats(as_bits(words) << 16),
                             as_floats(as_bits(words) & 0xFFFF0000)};
  return make_words([&](int i) { return as_floats(to_bfloat16(scale * elements[i]) << 16); });
}

WOOTZ_INLINE void store_in_words(float* words, Index first, Floats elements) {
  store(reinterpret_cast<BFloat16*>(words) + first, elements);
}

template <class Body>
WOOTZ_INLINE void with_operand(const Block& block, const Body& body) {
  body(static_cast<BFloat16*>(block.data));
}

#else

inline constexpr int word_depth = 1;
using WordElement = float;

WOOTZ_INLINE Floats multiply_add(Floats a, Floats b, Floats sum) { return a * b + sum; }
WOOTZ_INLINE Floats multiply_add(const float* a, Floats b, Floats sum) {
  return broadcast(*a) * b + sum;
}

/// A vector of words from elements that are contiguous along K.
template <class T>
WOOTZ_INLINE Floats load_words(const T* source) {
  return load(source);
}

/// A vector of words whose element `i` along K comes from the float32 vector `step(i)`.
template <class Step>
WOOTZ_INLINE Floats make_words(const Step& step) {
  return step(0);
}

WOOTZ_INLINE Floats scaled_words(Floats words, float scale) { return scale * words; }

/// Stores elements that follow each other along K, from element `first` of a row of words on.
WOOTZ_INLINE void store_in_words(float* words, Index first, Floats elements) {
  store(words + first, elements);
}

/// `with_elements`, for the types that words can hold.
template <class Body>
WOOTZ_INLINE void with_operand(const Block& block, const Body& body) {
  with_elements(block, body);
}

#endif

/// Multiplies the elements of `count` words, rounded up to whole vectors, by `scale`.
inline void scale_words(float* words, Index count, float scale) {
  for (Index word = 0; word < count; word += lanes) {
    store(words + word, scaled_words(load(words + word), scale));
  }
}

WOOTZ_INLINE Index words_in(Index k) { return ceil_div(k, word_depth); }

/// `load_words` for `count` elements `stride` apart, padded with zeros.
template <class T>
WOOTZ_INLINE Floats load_some_words(const T* source, Index stride, Index count) {
#ifdef WOOTZ_BFLOAT16_PAIRS
  if (stride == 1 && count > 0) {
    const Index missing = count < 2 * lanes ? 2 * lanes - count : 0;
    return Floats(_mm512_maskz_loadu_epi16(~std::uint32_t{0} >> missing, source));
  }
  if (count >= 2 * lanes) {
    const Floats low = load_some(source, stride, lanes);
    const Floats high = load_some(source + lanes * stride, stride, lanes);
    const Bits upper_halves = lane_numbers(each_lane) * 0x00040004 + 0x00030001;
    return Floats(_mm512_permutex2var_epi16(__m512i(low), __m512i(upper_halves), __m512i(high)));
  }
#endif
  return make_words([&](int i) {
    return load_some(source + i * stride, word_depth * stride, words_in(count - i));
  });
}

/// `load_some_words` for at most a vector of elements, where short runs are the usual case.
template <class T>
WOOTZ_INLINE Floats load_few_words(const T* source, Index stride, Index count) {
#ifndef WOOTZ_BFLOAT16_PAIRS
  if (stride == 1) return load_few(source, count);
#else
  const auto mask = static_cast<std::uint32_t>((std::uint64_t{1} << count) - 1);
  // A load waits for the next cache line even if all its lanes there are masked.
  if (stride == 1 && count <= lanes) {
    const __m256i half = _mm256_maskz_loadu_epi16(mask, source);
    return Floats(_mm512_maskz_inserti64x4(-1, __m512i{}, half, 0));
  }
  if (stride == 1) return Floats(_mm512_maskz_loadu_epi16(mask, source));
#endif
  return load_some_words(source, stride, count);
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
