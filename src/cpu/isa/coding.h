#pragma once

// quantize and dequantize. The scales of a piece of a line are worked out side by side, one group
// in each lane.

#include "cpu/isa/decode_lines.h"
#include "cpu/isa/epilogue.h"
#include "cpu/isa/pack.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

/// To the nearest integer, with ties to even.
WOOTZ_INLINE Floats round_to_integer(Floats x) {
  const Floats magnitude = absolute(x);
  const Floats rounded = magnitude < 0x1p23F ? (magnitude + 0x1p23F) - 0x1p23F : magnitude;
  return as_floats(as_bits(rounded) | (as_bits(x) & 0x80000000));
}

using Bytes = Byte __attribute__((vector_size(lanes)));

/// For numbers below 256.
WOOTZ_INLINE Bytes low_bytes(Bits x) {
#ifdef WOOTZ_AVX512
  return Bytes(_mm512_maskz_cvtepi32_epi8(-1, __m512i(x)));
#else
  return __builtin_convertvector(narrow(x), Bytes);
#endif
}

/// A float of a few bits, without infinities.
struct Minifloat {
  int width, fraction_bits, least_exponent;
  float largest;

  /// The nearest code, with ties to even. NaN gets the largest magnitude.
  WOOTZ_INLINE Bits encode(Floats x) const {
    const Floats magnitude = absolute(x) < largest ? absolute(x) : broadcast(largest);
    const Bits least = Bits{} + (least_exponent + 127);
    const Bits own = as_bits(magnitude) >> 23;
    const Bits exponent = own > least ? own : least;
    // The last bit of this number is worth one code, so adding it rounds.
    const Bits anchor = (exponent + (23 - fraction_bits)) << 23;
    const Bits steps = as_bits(magnitude + as_floats(anchor)) - anchor;
    return (steps + ((exponent - least) << fraction_bits)) | as_bits(x) >> 31 << (width - 1);
  }
};

inline constexpr Minifloat e2m1_format{4, 1, 0, 6};
inline constexpr Minifloat e4m3_format{8, 3, -6, 448};

/// Quantizes up to `lanes` groups at a time. A group that holds a NaN gets a scale of NaN.
class GroupEncoder {
 public:
  explicit GroupEncoder(const CodedBlock& format)
      : size_(format.group),
        bits_(format.bits),
        is_affine_(format.code == Code::natural),
        floats_(format.code == Code::e2m1 ? e2m1_format : e4m3_format) {}

  void encode(const Block& plain, const CodedBlock& out, Index groups) {
    pack_rows(plain, 1, groups * size_, values_, 0);
    find_ranges(groups);
    is_affine_ ? choose_affine(out, groups) : choose_scales(out, groups);
    find_codes(groups);
    pack_codes(out, groups * size_);
  }

 private:
  static constexpr Index most_codes = lanes * 128;

  void find_ranges(Index groups) {
    // NOLINTNEXTLINE(misc-redundant-expression)
    const auto lower = [](Floats x, Floats y) { return (y < x) | (y != y) ? y : x; };
    const auto higher = [](Floats x, Floats y) { return y > x ? y : x; };
    Floats lows{};
    Floats highs{};
    for (Index group = 0; group < groups; ++group) {
      const float* const values = values_ + group * size_;
      Floats low = load(values);
      Floats high = low;
      for (Index i = lanes; i < size_; i += lanes) {
        low = lower(low, load(values + i));
        high = higher(high, load(values + i));
      }
      const auto is_own = lane_numbers(each_lane) == static_cast<std::uint32_t>(group);
      lows = is_own ? across_lanes(low, lower, each_lane) : lows;
      highs = is_own ? across_lanes(high, higher, each_lane) : highs;
    }
    low_ = lows;
    high_ = highs;
  }

  void choose_affine(const CodedBlock& out, Index groups) {
    const Floats even = (high_ - low_) / static_cast<float>((1 << bits_) - 1);
    const Floats size = even < 1e-7F ? broadcast(1e-7F) : even;
    const auto edge_is_low = absolute(low_) > absolute(high_);
    const Floats edge = edge_is_low ? low_ : high_;
    const Floats step = edge_is_low ? size : -size;
    const Floats steps = round_to_integer(edge / step);
    store(scales_, steps != 0 ? edge / steps : step);
    store(biases_, steps != 0 ? edge : Floats{});
    store_accumulators(out.scales, {scales_, 0}, 1, groups);
    store_accumulators(out.biases, {biases_, 0}, 1, groups);
  }

  void choose_scales(const CodedBlock& out, Index groups) {
    const Floats largest = absolute(high_) > absolute(low_) ? absolute(high_) : absolute(low_);
    const Floats wanted = largest / floats_.largest;
    const auto is_nan = as_bits(largest) > 0x7F800000;
    Bits codes;
    if (out.scales.dtype == DType::uint8) {
      const Bits rounded_up = wanted > 0x1p-127F ? (as_bits(wanted) + 0x7FFFFF) >> 23 : Bits{};
      codes = is_nan ? Bits{} + 255 : largest == 0 ? Bits{} + 127 : rounded_up;
      store(scales_, e8m0_values(codes));
    } else {
      const Bits nearest = largest == 0 ? Bits{} : e4m3_format.encode(wanted / out.factor);
      codes = is_nan ? Bits{} + 127 : nearest;
      store(scales_, out.factor * e4m3_values(codes));
    }
    auto* const bytes = static_cast<Byte*>(out.scales.data);
    for (Index i = 0; i < groups; ++i) bytes[i * out.scales.column_stride] = codes[i];
  }

  void find_codes(Index groups) {
    const Floats highest = broadcast(static_cast<float>((1 << bits_) - 1));
    const Minifloat floats = floats_;
    const Index size = size_;
    const auto each_vector = [&](Index group, const auto& encode) {
      for (Index i = group * size; i < (group + 1) * size; i += lanes) {
        store_bytes(codes_ + i, low_bytes(encode(load(values_ + i))));
      }
    };
    for (Index group = 0; group < groups; ++group) {
      const float scale = scales_[group];
      if (!is_affine_) {
        each_vector(group,
                    [&](Floats x) { return scale != 0 ? floats.encode(x / scale) : Bits{}; });
        continue;
      }
      const float bias = biases_[group];
      each_vector(group, [&](Floats x) {
        const Floats steps = (x - bias) / scale;
        const Floats positive = steps > 0 ? steps : Floats{};
        return as_bits((positive < highest ? positive : highest) + 0x1p23F) & 255;
      });
    }
  }

  /// Closes the gaps between neighbours three times, which leaves eight codes in `bits_` bytes.
  void pack_codes(const CodedBlock& out, Index count) {
    using Eights = std::uint64_t __attribute__((vector_size(4 * lanes)));
    const int bits = bits_;
    Byte* target = packed_;
    for (Index i = 0; i < count; i += sizeof(Eights)) {
      auto x = load_bytes<Eights>(codes_ + i);
      x = (x & 0x00FF00FF00FF00FF) | (x & 0xFF00FF00FF00FF00) >> (8 - bits);
      x = (x & 0x0000FFFF0000FFFF) | (x & 0xFFFF0000FFFF0000) >> (16 - 2 * bits);
      x = (x & 0x00000000FFFFFFFF) | (x & 0xFFFFFFFF00000000) >> (32 - 4 * bits);
      WOOTZ_UNROLL
      for (int lane = 0; lane < lanes / 2; ++lane, target += bits) store_bytes(target, x[lane]);
    }
    auto* const words = static_cast<std::uint32_t*>(out.words.data);
    const Index stride = out.words.column_stride;
    const Index length = out.words_for(count);
    if (stride == 1) {
      __builtin_memcpy(words, packed_, length * sizeof *words);
      return;
    }
    for (Index i = 0; i < length; ++i) {
      words[i * stride] = load_bytes<std::uint32_t>(packed_ + i * sizeof *words);
    }
  }

  alignas(line_bytes) float values_[most_codes];
  Byte codes_[most_codes] = {};
  Byte packed_[most_codes];
  Floats low_, high_;
  float scales_[lanes], biases_[lanes];
  Index size_;
  int bits_;
  bool is_affine_;
  Minifloat floats_;
};

inline void quantize_lines(const Block& plain, const CodedBlock& out, Index lines, Index count) {
  GroupEncoder encoder(out);
  const Index piece = Index{lanes} * out.group;
  for (Index line = 0; line < lines; ++line) {
    for (Index first = 0; first < count; first += piece) {
      encoder.encode(plain.at(line, first), out.at(line, first),
                     out.groups_in(std::min(piece, count - first)));
    }
  }
}

inline void dequantize_lines(const Block& plain, const CodedBlock& block, Index lines,
                             Index count) {
  each_decoded_patch(block, lines, count, [&](const Decoded& patch, Index row, Index column) {
    finish({plain.at(row, column)}, {patch.data, patch.stride}, patch.lines, patch.count);
  });
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
