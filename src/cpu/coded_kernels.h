#pragma once

// What the kernels know of quantized weights. Always inlined, like kernels.h.

#include "cpu/kernels.h"

namespace wootz::detail::cpu {

/// The corner of a matrix whose lines are streams of codes, in groups that share a scale.
struct CodedBlock {
  Code code = Code::natural;
  int bits = 0;
  int group = 0;
  float factor = 1.0F;  ///< Of every scale. It is 1 if there are biases.
  Block words = {};
  Block scales = {};
  Block biases = {};  ///< Null data unless the code is natural.

  [[gnu::always_inline]] Index groups_in(Index codes) const {
    return codes >> __builtin_ctz(group);
  }
  [[gnu::always_inline]] Index words_for(Index codes) const { return codes * bits / 32; }

  /// `position` counts codes, and is whole groups.
  [[gnu::always_inline]] CodedBlock at(Index line, Index position) const {
    return {code,
            bits,
            group,
            factor,
            words.at(line, words_for(position)),
            scales.at(line, groups_in(position)),
            biases.at(line, groups_in(position))};
  }
};

inline constexpr Index least_group = 16;

/// The dot loop decodes a column again for each of this many rows.
inline constexpr int coded_dot_rows = 4;
/// It widens the scales of this many codes of a column at a time.
inline constexpr Index most_dot_codes = 8192;

/// Each takes `lines` lines of `count` codes, which are whole groups.
struct CodingKernels {
  void (*quantize)(const Block& plain, const CodedBlock&, Index lines, Index count);
  void (*dequantize)(const Block& plain, const CodedBlock&, Index lines, Index count);
};

}  // namespace wootz::detail::cpu
