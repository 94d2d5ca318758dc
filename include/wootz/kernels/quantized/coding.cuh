#pragma once

#include "wootz/formats.h"
#include "wootz/kernels/quantized/params.h"
#include "wootz/ptx/math.cuh"

namespace wootz::kernels {

using detail::Code;

/// A format of quantized weights, and its values in float32. `unsigned char` scales are E8M0.
template <Code Kind, int Bits, int Group, class ScaleType, class BiasType, int GroupRows = 1>
struct Coding {
  using Scale = ScaleType;
  using Bias = BiasType;
  static constexpr Code code = Kind;
  static constexpr int bits = Bits;
  static constexpr int group = Group;
  static constexpr int group_rows = GroupRows;
  static constexpr uint32 mask = (1U << Bits) - 1;
  static constexpr bool has_bias = Kind == Code::natural;
  static constexpr bool has_factor = is_same<Scale, float8_e4m3fn>;

  /// As they are stored.
  struct Terms {
    Scale scale;
    Bias bias;
  };

  WOOTZ_DEVICE static Terms terms_at(const CodedArrays& arrays, const BatchPosition& at, int64 row,
                                     int64 group) {
    row = static_cast<uint64>(row) / GroupRows;
    Terms terms{*arrays.scales.at<Scale>(at.b, row, group), {}};
    if constexpr (has_bias) terms.bias = *arrays.biases.at<Bias>(at.c, row, group);
    return terms;
  }

  WOOTZ_DEVICE static float scale_value(Scale scale) {
    if constexpr (is_same<Scale, unsigned char>) {
      // The top bit of the fraction makes 2^-127 of 0, and NaN of 255.
      return __uint_as_float(uint32{scale} << 23 | (scale == 0 || scale == 255 ? 1U << 22 : 0));
    } else {
      return ptx::to_float(scale);
    }
  }

  /// Of the code in the low bits of `stream`, without the matrix's factor.
  WOOTZ_DEVICE static float value(uint32 stream, Terms terms) {
    const float scale = scale_value(terms.scale);
    if constexpr (Kind == Code::natural) {
      const float number = __uint_as_float((stream & mask) | 0x4b000000) - 0x1p23F;
      return fmaf(number, scale, ptx::to_float(terms.bias));
    } else if constexpr (Kind == Code::e2m1) {
      // Its fields are the lowest of a float32's exponent and the highest of its fraction.
      return __uint_as_float((stream & 8) << 28 | (stream & 7) << 22) * 0x1p126F * scale;
    } else {
      return ptx::to_float(float8_e4m3fn{static_cast<unsigned char>(stream)}) * scale;
    }
  }

  /// The bits of a row of `words` words from the code in `column` on: at least those of two codes,
  /// if it is even. `word(i)` reads the row.
  template <class Index, class Word>
  WOOTZ_DEVICE static uint32 stream_at(Index column, Index words, Word word) {
    const Index first = column * Bits / 32;
    const uint32 shift = column * Bits % 32;
    if constexpr (32 % Bits == 0) return word(first) >> shift;
    return __funnelshift_r(word(first), word(min(first + 1, words - 1)), shift);
  }
};

}  // namespace wootz::kernels
