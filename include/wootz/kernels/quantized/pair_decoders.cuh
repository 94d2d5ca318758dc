#pragma once

// Turn codes into pairs of 16-bit weights, two pairs at a time. A pair is two neighbours, so the
// activations keep their order and the weights their layout. Each comes with its place among the
// four pairs of 8 codes, and with a word: of 4 or 8 bits the one that holds it, and otherwise one
// that starts with it.
//
// A group's terms become `Prepared` words, which a lane may pass to others. Those make a decoder.

#include "wootz/kernels/quantized/coding.cuh"
#include "wootz/ptx/grid.cuh"

namespace wootz::kernels {

template <int Count>
struct Words {
  uint32 values[Count];
};

WOOTZ_DEVICE uint32 lane_in_quad() { return ptx::lane_index() % 4; }

/// Each weight is rounded once if the terms have the type T. Otherwise they are rounded too, after
/// the codes are centred on the one nearest to zero, so that nothing large cancels.
template <class Format, class T>
class NaturalDecoder {
  static constexpr bool is_bfloat = is_same<T, bfloat16>;
  static constexpr bool centres =
      !is_same<typename Format::Scale, T> || !is_same<typename Format::Bias, T>;
  // The low bits of a half count in steps of 1 from float16's 1024, and of 2^-133 from bfloat16's
  // 0.
  static constexpr uint32 origin = is_bfloat ? 0 : 0x64006400;
  static constexpr float per_step = is_bfloat ? 0x1p127F : 1;
  static constexpr float code_unit = is_bfloat ? 0x1p-6F : 1;
  // The second code of 4 bits stays in the upper half of its byte.
  static constexpr float second_ratio = Format::bits == 4 ? 1.0F / 16 : 1;

 public:
  using Prepared = Words<centres ? 2 : 1>;

  WOOTZ_DEVICE static Prepared prepare(typename Format::Terms terms) {
    const float scale = ptx::to_float(terms.scale);
    const float bias = ptx::to_float(terms.bias);
    if constexpr (centres) {
      const float centre = fminf(fmaxf(rintf(-bias * ptx::reciprocal(scale)), 0), Format::mask);
      const float unit = !is_bfloat && fabsf(scale) < 0x1p-13F ? 0x1p-10F : code_unit;
      return {{ptx::round_pair<T>(scale * ptx::reciprocal(unit), fmaf(centre, scale, bias)),
               ptx::round_pair<T>(unit, -centre * unit)}};
    } else if constexpr (is_bfloat) {
      return {{ptx::round_pair<T>(scale * (1 / code_unit), bias)}};
    } else {
      return {{terms.scale.bits | uint32{terms.bias.bits} << 16}};
    }
  }

  NaturalDecoder() = default;

  WOOTZ_DEVICE explicit NaturalDecoder(Prepared prepared)
      : terms_(prepared.values[0]),
        steps_(ptx::pair_of<T>(per_step, per_step * second_ratio)),
        shifts_(is_bfloat ? ptx::pair_of<T>(-0.0F, -0.0F)
                          : ptx::in_register(ptx::pair_of<T>(-1024, -1024 * second_ratio))) {
    if constexpr (centres && is_bfloat) {
      shifts_ = ptx::high_twice(prepared.values[1]);
    } else if constexpr (centres) {
      const uint32 unit = ptx::low_twice(prepared.values[1]);
      steps_ = ptx::multiply_pairs<T>(steps_, unit);
      shifts_ = ptx::fma_pairs<T>(shifts_, unit, ptx::high_twice(prepared.values[1]));
    }
  }

  WOOTZ_DEVICE Words<2> decode(uint32 first, uint32 second, uint32 first_place,
                               uint32 second_place) const {
    return {{decode(first, first_place), decode(second, second_place)}};
  }

 private:
  WOOTZ_DEVICE uint32 decode(uint32 word, uint32 place) const {
    const uint32 codes = ptx::fma_pairs<T>(spread(word, place), steps_, shifts_);
    return ptx::fma_pairs<T>(codes, ptx::low_twice(terms_), ptx::high_twice(terms_));
  }

  WOOTZ_DEVICE static uint32 spread(uint32 word, uint32 place) {
    if constexpr (Format::bits == 8) {
      return ptx::permute(word, origin, 0x5150 + place % 2 * 0x0202);
    } else if constexpr (Format::bits == 4) {
      return ptx::select_bits(0x00f0000f, ptx::permute(word, 0, place * 0x0101), origin);
    } else {
      const uint32 bytes = ptx::permute(word, word >> Format::bits, 0x0400);
      return ptx::select_bits(Format::mask * 0x10001, bytes, origin);
    }
  }

  uint32 terms_;
  uint32 steps_;
  uint32 shifts_;
};

/// `permute` looks up four codes at once, as 12 plus twice their values. Those bytes then become
/// the low ones of a number whose steps are 1.
template <class Format, class T>
class E2M1Decoder {
  static constexpr bool is_bfloat = is_same<T, bfloat16>;
  static constexpr float value_of_zero = ((is_bfloat ? 128 : 1024) + 12) / 2.0F;
  // Its multiples are exact, so one instruction both shifts and scales.
  static constexpr bool has_exact_scale = is_bfloat && !Format::has_factor;

 public:
  using Prepared = Words<1>;

  WOOTZ_DEVICE static Prepared prepare(typename Format::Terms terms) {
    if constexpr (has_exact_scale) {
      // The byte of NaN gives opposite infinities, and that of 2^-127 is flushed.
      const float scale = __uint_as_float(uint32{terms.scale} << 23);
      return {{ptx::round_pair<T>(scale / 2, -value_of_zero * scale)}};
    } else {
      return {{ptx::round_pair<T>(Format::scale_value(terms.scale), 0)}};
    }
  }

  E2M1Decoder() = default;
  WOOTZ_DEVICE explicit E2M1Decoder(Prepared prepared) : terms_(prepared.values[0]) {}

  WOOTZ_DEVICE Words<2> decode(uint32 first, uint32 second, uint32 first_place,
                               uint32 second_place) const {
    const uint32 codes = ptx::permute(first, second, 0x40 + first_place + second_place * 0x10);
    // A code with its top bit set gets the top bit of its entry in all eight, which is 0.
    const uint32 bytes = ptx::permute(ptx::in_register(0x0f0e0d0c), 0x18141210, codes) +
                         ptx::permute(ptx::in_register(0x090a0b0c), 0x00040608, codes ^ 0x8888);
    constexpr uint32 high_byte = is_bfloat ? 0x43 : 0x64;
    return {{scaled(ptx::permute(bytes, high_byte, 0x4140)),
             scaled(ptx::permute(bytes, high_byte, 0x4342))}};
  }

 private:
  WOOTZ_DEVICE uint32 scaled(uint32 numbers) const {
    if constexpr (has_exact_scale)
      return ptx::fma_pairs<T>(numbers, ptx::low_twice(terms_), ptx::high_twice(terms_));
    const uint32 values =
        ptx::fma_pairs<T>(numbers, ptx::pair_of<T>(0.5F, 0.5F),
                          ptx::in_register(ptx::pair_of<T>(-value_of_zero, -value_of_zero)));
    return ptx::multiply_pairs<T>(values, ptx::low_twice(terms_));
  }

  uint32 terms_;
};

/// The fields of a code are moved to those of T, whose exponent has a larger bias.
template <class Format, class T>
class E4M3Decoder {
  static constexpr bool is_bfloat = is_same<T, bfloat16>;

 public:
  using Prepared = Words<1>;

  WOOTZ_DEVICE static Prepared prepare(typename Format::Terms terms) {
    const float scale = Format::scale_value(terms.scale);
    const bool is_tiny = !is_bfloat && fabsf(scale) < 0x1p-14F;
    const float rebias = is_bfloat ? 0x1p120F : 256;
    return {{ptx::round_pair<T>(is_tiny ? 1 : rebias, is_tiny ? scale * rebias : scale)}};
  }

  E4M3Decoder() = default;
  WOOTZ_DEVICE explicit E4M3Decoder(Prepared prepared) : terms_(prepared.values[0]) {}

  WOOTZ_DEVICE Words<2> decode(uint32 first, uint32 second, uint32 first_place,
                               uint32 second_place) const {
    return {{decode(first, first_place), decode(second, second_place)}};
  }

 private:
  WOOTZ_DEVICE uint32 decode(uint32 word, uint32 place) const {
    const uint32 extended = ptx::permute(word, 0, 0x9180 + place % 2 * 0x2222);
    const uint32 small = is_bfloat ? extended << 4 & 0x87f087f0 : extended << 7 & 0xbf80bf80;
    const uint32 values = ptx::multiply_pairs<T>(small, ptx::low_twice(terms_));
    // The code of NaN has become 480. It alone overflows, and infinity times zero is NaN.
    constexpr float overflowing = is_bfloat ? 0x1.2p119F : 0x1.2p15F;
    const uint32 large = ptx::multiply_pairs<T>(is_bfloat ? values : small,
                                                ptx::pair_of<T>(overflowing, overflowing));
    return ptx::multiply_pairs<T>(ptx::fma_pairs<T>(large, 0, values), ptx::high_twice(terms_));
  }

  uint32 terms_;
};

template <class Format, class T>
using PairDecoder =
    Choose<Format::code == Code::natural, NaturalDecoder<Format, T>,
           Choose<Format::code == Code::e2m1, E2M1Decoder<Format, T>, E4M3Decoder<Format, T>>>;

}  // namespace wootz::kernels
