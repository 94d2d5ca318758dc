#pragma once

// A decoder holds the scale and the bias of one group in registers, and turns `step` of its codes
// at a time into vectors. It reads the bytes of that step and no others.

#include "cpu/coded_kernels.h"
#include "cpu/isa/codes.h"
#include "cpu/isa/words.h"
#include "cpu/prefetch.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

/// A vector of words from the vectors `part(i)`, which follow each other along K.
template <class Part>
WOOTZ_INLINE Floats round_to_words(const Part& part) {
#ifdef WOOTZ_BFLOAT16_PAIRS
  return Floats(_mm512_cvtne2ps_pbh(part(1), part(0)));
#else
  return part(0);
#endif
}

template <Code Kind, int Width, int Step = 32>
class Decoder {
 public:
  static constexpr int step = Step;
  static constexpr int step_bytes = Step * Width / 8;
  static constexpr int groups = 1;  ///< How many scales it takes.

  /// Multiplying the sums by it saves multiplying each value.
  static constexpr float dot_unit = Kind == Code::e4m3 ? e4m3_unit : 1;

  Decoder() = default;
  WOOTZ_INLINE Decoder(const float* scale, const float* bias) : scale_(broadcast(*scale)) {
    if constexpr (Kind == Code::natural) bias_ = broadcast(*bias);
  }

  /// Vector `index` of the step.
  WOOTZ_INLINE Floats values(const Byte* bytes, int index) const {
    if constexpr (Kind == Code::e4m3) return scale_ * (e4m3_unit * load_small_e4m3(bytes, index));
#if defined(WOOTZ_AVX512) || defined(WOOTZ_AVX2)
    if constexpr (Width == 6 || (Width == 5 && lanes == 8)) {
      // No table holds these. The scale makes up for their place in the lane, to save a shift.
      const auto [bits, shifts] = place_codes<Width, step_bytes>(bytes, index);
      const Floats scale = scale_ * as_floats((127 - shifts) << 23);
      return to_floats(bits & (Bits{} + ((1 << Width) - 1)) << shifts) * scale + bias_;
    }
#endif
    const Bits codes = spread_codes<Width, step_bytes>(bytes, index);
    // A table does not depend on the step, so the compiler makes it once for the group.
#if defined(WOOTZ_AVX512)
    if constexpr (Width <= 4) return look_up(table(), codes);
    if constexpr (Width == 5) {
      return _mm512_permutex2var_ps(table(), __m512i(codes), scaled(lane_numbers(each_lane) + 16));
    }
#elif defined(WOOTZ_AVX2)
    if constexpr (Width <= 3) return _mm256_permutevar8x32_ps(table(), __m256i(codes));
    if constexpr (Kind == Code::e2m1) return look_up_signed(table(), codes);
#endif
    return scaled(codes);
  }

  /// The same in words, which rounds the values if those hold two.
  WOOTZ_INLINE Floats words(const Byte* bytes, int index) const {
#ifdef WOOTZ_BFLOAT16_PAIRS
    if constexpr (Width == 4) {
      const Bits pairs = pick_bytes<16>(bytes, lane_numbers(each_lane) * 0x01010101);
      return look_up_pairs(*this, _mm512_srlv_epi16(__m512i(pairs), _mm512_set1_epi32(4 << 16)));
    }
#endif
    return round_to_words([&](int i) { return values(bytes, word_depth * index + i); });
  }

  /// `words` in the order that `arrange_for_dots` gives to the other operand, over `dot_unit`.
  WOOTZ_INLINE Floats dot_words(const Byte* bytes, int index) const {
    if constexpr (Kind == Code::e4m3) {
      return round_to_words(
          [&](int i) { return scale_ * load_small_e4m3(bytes, word_depth * index + i); });
    }
#if defined(WOOTZ_BFLOAT16_PAIRS)
    if constexpr (Width == 4) return look_up_pairs(*this, nibbles_for_dots(bytes));
#elif defined(WOOTZ_AVX512)
    if constexpr (Width == 4) return look_up(table(), nibbles_for_dots(bytes + 8 * index));
#endif
    return words(bytes, index);
  }

#ifdef WOOTZ_BFLOAT16_PAIRS
  /// For 16-bit lanes of 4-bit codes. Where the bit above a code is set, it is one of `upper`.
  WOOTZ_INLINE Floats look_up_pairs(const Decoder& upper, __m512i codes) const {
    const __m512bh both = _mm512_cvtne2ps_pbh(upper.table(), table());
    return Floats(_mm512_permutexvar_epi16(codes, __m512i(both)));
  }
#endif

 private:
  WOOTZ_INLINE Floats scaled(Bits codes) const {
    if constexpr (Kind == Code::e2m1) return scale_ * e2m1_values(codes);
    const bool is_clean = Width == 8 && lanes > 4;
    return to_floats(is_clean ? codes : codes & ((1 << Width) - 1)) * scale_ + bias_;
  }

  WOOTZ_INLINE Floats table() const { return scaled(lane_numbers(each_lane)); }

  Floats scale_ = {};
  Floats bias_ = {};
};

/// For a step of E4M3 codes that each have their own scale.
struct ByteDecoder {
  static constexpr int step = 32;

  WOOTZ_INLINE Floats words(const Byte* bytes, int index) const {
    return round_to_words([&](int i) {
      const int vector = word_depth * index + i;
      return load(scales + vector * lanes) * (e4m3_unit * load_small_e4m3(bytes, vector));
    });
  }

  const float* scales;
};

/// Calls `body<Decoder>()` with the decoder of the block's format.
template <class Body>
WOOTZ_INLINE void with_decoder(const CodedBlock& block, const Body& body) {
  if (block.code == Code::e4m3) return body.template operator()<Decoder<Code::e4m3, 8>>();
  if (block.group == least_group) return body.template operator()<Decoder<Code::e2m1, 4, 16>>();
  if (block.code == Code::e2m1) return body.template operator()<Decoder<Code::e2m1, 4>>();
  if (block.bits == 2) return body.template operator()<Decoder<Code::natural, 2>>();
  if (block.bits == 3) return body.template operator()<Decoder<Code::natural, 3>>();
  if (block.bits == 4) return body.template operator()<Decoder<Code::natural, 4>>();
  if (block.bits == 5) return body.template operator()<Decoder<Code::natural, 5>>();
  if (block.bits == 6) return body.template operator()<Decoder<Code::natural, 6>>();
  body.template operator()<Decoder<Code::natural, 8>>();
}

/// The scales and biases of some lines as float32, line after line.
struct GroupTable {
  const float* scales;
  const float* biases;

  template <class D>
  WOOTZ_INLINE D decoder(Index group) const {
    return {scales + group, biases + group};
  }
};

/// Stores `read(source, stride, count)` for each vector of a block, without gaps between its
/// lines, and prefetches as many lines as follow. It may write a vector past the end.
template <class T, class Read>
WOOTZ_INLINE void widen_lines(const Block block, Index lines, Index length, float* target,
                              const Read read) {
  const Index ahead = lines * block.row_stride;
  if (block.row_stride == length * block.column_stride) {
    length *= lines;
    lines = 1;
  }
  const Index whole = block.column_stride == 1 ? length & -lanes : 0;
  for (Index line = 0; line < lines; ++line, target += length) {
    const T* const source = static_cast<const T*>(block.data) + line * block.row_stride;
    Index i = 0;
    for (; i < whole; i += lanes) {
      prefetch_to_l2(source + i + ahead);
      store(target + i, read(source + i, 1, lanes));
    }
    for (; i < length; i += lanes) {
      const T* const first = source + i * block.column_stride;
      prefetch_to_l2(first + ahead);
      store(target + i, read(first, block.column_stride, std::min<Index>(lanes, length - i)));
    }
  }
}

[[gnu::noinline]] inline void widen_floats(const Block& block, Index lines, Index length,
                                           float* target) {
  with_elements(block, [&]<class T>(const T* /*data*/) {
    widen_lines<T>(block, lines, length, target, [](const T* source, Index stride, Index count) {
      if (stride != 1) return load_some(source, stride, count);
      return count == lanes ? load(source) : load_few(source, count);
    });
  });
}

/// For the scales of the float modes.
[[gnu::noinline]] inline void widen_bytes(const Block& block, float factor, Index lines,
                                          Index length, float* target) {
  const bool is_e8m0 = block.dtype == DType::uint8;
  widen_lines<Byte>(block, lines, length, target,
                    [=](const Byte* source, Index stride, Index count) {
                      const Bits codes = load_some_bytes(source, stride, count);
                      return is_e8m0 ? e8m0_values(codes) : factor * e4m3_values(codes);
                    });
}

/// For float scales, which neighbouring lines may share.
[[gnu::noinline]] inline void widen_shared(const CodedBlock& block, Index lines, Index length,
                                           float* target) {
  if (block.group_lines == 1) return widen_floats(block.scales, lines, length, target);
  for (Index line = 0; line < lines;) {
    const CodedBlock first = block.at(line, 0);
    const Index end = std::min<Index>(lines, line + block.group_lines - first.first_line);
    // A vector at a time, from the last, so that what it spills into the next line is overwritten.
    for (Index i = (length - 1) & -lanes; i >= 0; i -= lanes) {
      alignas(line_bytes) float scales[lanes];
      widen_floats(first.scales.at(0, i), 1, std::min<Index>(lanes, length - i), scales);
      for (Index copy = line; copy < end; ++copy) store(target + copy * length + i, load(scales));
    }
    line = end;
  }
}

template <Index Groups>
class GroupStorage {
 public:
  WOOTZ_INLINE GroupTable filled(const CodedBlock& block, Index lines, Index groups) {
    if (block.code == Code::natural) {
      widen_floats(block.scales, lines, groups, scales_);
      widen_floats(block.biases, lines, groups, biases_);
    } else if (block.has_bytes()) {
      widen_shared(block, lines, groups, scales_);
    } else {
      widen_bytes(block.scales, block.factor, lines, groups, scales_);
    }
    return {scales_, biases_};
  }

 private:
  alignas(line_bytes) float scales_[Groups + lanes];
  alignas(line_bytes) float biases_[Groups + lanes];
};

}  // namespace wootz::detail::cpu::WOOTZ_ISA
