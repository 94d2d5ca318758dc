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
  Block biases = {};    ///< Null data unless the code is natural.
  int group_lines = 1;  ///< How many lines share their scales. A power of two.
  int first_line = 0;   ///< Among those.
  bool packs_k = true;  ///< Whether the lines run along the K of a product.

  /// Whether each word is one code. Then the scales are floats, the last group may be short, and
  /// lines across K may have groups of 1.
  [[gnu::always_inline]] bool has_bytes() const { return words.dtype == DType::float8_e4m3fn; }
  [[gnu::always_inline]] Index groups_in(Index codes) const {
    return codes >> __builtin_ctz(group);
  }
  [[gnu::always_inline]] Index groups_for(Index codes) const {
    return groups_in(codes + group - 1);
  }
  [[gnu::always_inline]] Index words_for(Index codes) const {
    return has_bytes() ? codes : codes * bits / 32;
  }

  /// `position` counts codes, and is whole groups.
  [[gnu::always_inline]] CodedBlock at(Index line, Index position) const {
    return {code,
            bits,
            group,
            factor,
            words.at(line, words_for(position)),
            scales.at((first_line + line) >> __builtin_ctz(group_lines), groups_in(position)),
            biases.at(line, groups_in(position)),
            group_lines,
            static_cast<int>((first_line + line) & (group_lines - 1)),
            packs_k};
  }
};

inline constexpr Index least_group = 16;

/// The dot loop decodes a column again for each of this many rows.
inline constexpr int coded_dot_rows = 4;
/// It widens the scales of this many codes of a column at a time.
inline constexpr Index most_dot_codes = 8192;

/// A part of a matrix of `quantize_fp8`, and of its results.
struct Fp8Patch {
  Block x, codes, scales;
  Index rows, columns;
  Index block_rows, block_columns;
  Index ahead;  ///< Elements of `x` to the next patch.
};

/// In a patch whose blocks are one column wide.
inline constexpr Index most_fp8_columns = 1024;
/// Codes that are stored transposed fill a cache line with this many rows.
inline constexpr Index fp8_transposed_rows = line_bytes;

struct CodingKernels {
  // These two take `lines` lines of `count` codes, which are whole groups.
  void (*quantize)(const Block& plain, const CodedBlock&, Index lines, Index count);
  void (*dequantize)(const Block& plain, const CodedBlock&, Index lines, Index count);
  /// For a patch of whole blocks.
  void (*quantize_fp8)(const Fp8Patch&);
  /// The largest finite magnitude in a part of a block.
  float (*measure_fp8_part)(const Fp8Patch&);
  /// Writes the codes of a part, given the largest magnitude of its block, and returns the scale.
  float (*encode_fp8_part)(Fp8Patch, float largest);
};

}  // namespace wootz::detail::cpu
