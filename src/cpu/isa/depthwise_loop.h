#pragma once

// Convolutions whose groups are no wider than a vector. Each lane belongs to one filter, and picks
// its group's channels from a vector of the input. A tile's input is staged with its padding.

#include "cpu/isa/epilogue.h"
#include "cpu/isa/lookahead.h"
#include "cpu/isa/windows.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

/// The most pairs of pixels whose accumulators stay in registers.
inline constexpr int pixel_pairs = vector_registers == 32 ? 8 : 5;

/// Lane i of the result is lane `picks[i]` of x.
WOOTZ_INLINE Floats permute(Floats x, Bits picks) {
#if defined(WOOTZ_AVX512)
  return _mm512_maskz_permutexvar_ps(-1, __m512i(picks), x);
#elif defined(WOOTZ_AVX2)
  return _mm256_permutevar8x32_ps(x, __m256i(picks));
#elif defined(WOOTZ_NEON)
  const uint8x16_t bytes = vreinterpretq_u8_u32(picks * 0x04040404 + 0x03020100);
  return vreinterpretq_f32_u8(vqtbl1q_u8(vreinterpretq_u8_f32(x), bytes));
#else
  const Bits bits = as_bits(x);
  return as_floats(Bits{bits[picks[0]], bits[picks[1]], bits[picks[2]], bits[picks[3]]});
#endif
}

/// Keeps the compiler from loading a vector again for each of its uses.
WOOTZ_INLINE Floats in_register(Floats x) {
#if defined(WOOTZ_AVX512) || defined(WOOTZ_AVX2)
  asm("" : "+v"(x));
#endif
  return x;
}

inline void pack_filters(const Block& filters, Index count, Index k, float* packed) {
  with_operand(filters, [&]<class T>(const T* data) {
    for (Index word = 0; word < words_in(k); ++word) {
      store(packed + word * lanes, make_words([&](int i) {
              return load_some(data + (word * word_depth + i) * filters.column_stride,
                               filters.row_stride, count);
            }));
    }
  });
}

template <class T>
void stage_input(const DepthwiseLayout& layout, const DepthwiseTile& tile, const T* input,
                 float* staged) {
  const auto start = [&](int i) {
    return layout.axes[i].origin + tile.first[i] * layout.axes[i].stride;
  };
  const ConvAxis axis = layout.axes[2];
  const auto [positions, slots] = layout.staged[2];
  const Index first_x = start(2);
  const Index count = tile.groups * layout.channels;
  const Index stride = tile.input.column_stride;
  for (Index outer = 0; outer < layout.staged[0].slots; ++outer) {
    for (Index inner = 0; inner < layout.staged[1].slots; ++inner, staged += slots * lanes) {
      const Index z = start(0) + layout.staged[0].positions[outer];
      const Index y = start(1) + layout.staged[1].positions[inner];
      if (!is_inside(layout.axes[0], z) || !is_inside(layout.axes[1], y)) {
        for (Index slot = 0; slot < slots; ++slot) store(staged + slot * lanes, Floats{});
        continue;
      }
      const T* row = input + z * layout.axes[0].input_stride + y * layout.axes[1].input_stride;
      for (Index slot = 0; slot < slots; ++slot) {
        const Index x = first_x + positions[slot];
        store(staged + slot * lanes,
              is_inside(axis, x) ? load_few_words(row + x * axis.input_stride, stride, count)
                                 : Floats{});
      }
    }
  }
  store(staged, Floats{});  // For the second pixel of a row's last pair.
}

/// One register tile's operands.
struct LaneProduct {
  const DepthwiseLayout& layout;
  const float* staged;
  const float* filters;
  Bits first_words;  ///< For each lane, where its group starts in a vector of the input.

  template <int Taps, bool Permutes, int Pixels>
  WOOTZ_INLINE void add_runs(Floats (&accumulators)[Pixels]) const {
    const Index depths = Permutes ? layout.depths : 1;
    const Index tap_words = layout.tap_step * depths * lanes;
    for (const TapRun* run = layout.runs[Taps - 1]; run != layout.runs[Taps]; ++run) {
      const float* const words = staged + run->slot * lanes;
      const float* filter = filters + run->tap * depths * lanes;
      Bits picks = first_words;
      for (Index depth = 0; depth < depths; ++depth, filter += lanes, picks += 1) {
        Floats weights[Taps];
        WOOTZ_UNROLL
        for (int tap = 0; tap < Taps; ++tap) weights[tap] = load(filter + tap * tap_words);
#pragma GCC unroll 32
        for (int slot = 0; slot < Pixels + Taps - 1; ++slot) {
          const Floats x = in_register(Permutes ? permute(load(words + slot * lanes), picks)
                                                : load(words + slot * lanes));
          WOOTZ_UNROLL
          for (int tap = 0; tap < Taps; ++tap) {
            const int pixel = slot - tap;
            if (pixel >= 0 && pixel < Pixels)
              accumulators[pixel] = multiply_add(weights[tap], x, accumulators[pixel]);
          }
        }
      }
    }
  }

  template <int Pixels, bool Permutes>
  [[gnu::noinline]] void multiply(float* results) const {
    static_assert(longest_tap_run == 3);
    Floats accumulators[Pixels] = {};
    add_runs<3, Permutes>(accumulators);
    add_runs<2, Permutes>(accumulators);
    add_runs<1, Permutes>(accumulators);
    WOOTZ_UNROLL
    for (int i = 0; i < Pixels; ++i) store(results + i * lanes, accumulators[i]);
  }
};

/// Brings a tile's pixels into L2. They lie a pixel's channels apart, in rows that are too short
/// for the hardware to predict.
class TileLookahead {
 public:
  TileLookahead(const DepthwiseLayout& layout, const DepthwiseTile& tile)
      : layout_(layout), tile_(tile) {}

  /// The outputs from (z, y, x) on, and the inputs between the middles of their windows.
  WOOTZ_INLINE void fetch(Index z, Index y, Index x, Index pixels) const {
    const ConvAxis* axes = layout_.axes;
    const Block& out = tile_.epilogue.out;
    fetch_row(out.moved(z * axes[0].out_stride + y * axes[1].out_stride).at(x, 0), pixels);
    const Block input = tile_.input.moved(middle(0, z) + middle(1, y) + middle(2, x));
    for (Index row = 0; row < std::min(axes[1].stride, axes[1].taps); ++row) {
      for (Index column = 0; column < std::min(axes[2].stride, axes[2].taps); ++column) {
        fetch_row(input.moved(row * axes[1].input_stride + column * axes[2].input_stride), pixels);
      }
    }
  }

 private:
  WOOTZ_INLINE Index middle(int i, Index output) const {
    const ConvAxis& axis = layout_.axes[i];
    const Index start = axis.origin + (tile_.first[i] + output) * axis.stride;
    return clamped(start + axis.taps / 2 * axis.dilation, 0, axis.input - 1) * axis.input_stride;
  }

  WOOTZ_INLINE static void fetch_row(const Block& row, Index pixels) {
    Lookahead lines = Lookahead::along(row, 0);
    for (; pixels > 0; --pixels, lines.position += lines.row_bytes) prefetch_to_l2(lines.position);
  }

  const DepthwiseLayout& layout_;
  const DepthwiseTile& tile_;
};

inline void depthwise_loop(const DepthwiseLayout& layout, const DepthwiseTile& tile,
                           const DepthwiseTile& next, float* staged) {
  with_operand(tile.input, [&](const auto* input) { stage_input(layout, tile, input, staged); });
  LaneProduct product{layout, staged, tile.packed_filters, {}};
  for (Index group = 0, lane = 0; group < tile.groups; ++group) {
    for (Index i = 0; i < layout.filters; ++i) product.first_words[lane++] = group * layout.depths;
  }
  const bool permutes = layout.depths > 1 || layout.filters > 1;
  const TileLookahead lookahead(layout, next);
  const Index width = tile.outputs[2];
  const Index step = round_up(ceil_div(width, ceil_div(width, 2 * pixel_pairs)), 2);
  alignas(line_bytes) float accumulators[2 * pixel_pairs * lanes];
  for (Index z = 0; z < tile.outputs[0]; ++z) {
    for (Index y = 0; y < tile.outputs[1]; ++y) {
      const Index row = (z * layout.staged[1].slots + y) * layout.staged[2].slots;
      Epilogue epilogue = tile.epilogue;
      epilogue.out =
          epilogue.out.moved(z * layout.axes[0].out_stride + y * layout.axes[1].out_stride);
      for (Index x = 0; x < width; x += step) {
        const Index pixels = std::min(step, width - x);
        lookahead.fetch(z, y, x, pixels);
        product.staged = staged + (row + x) * lanes;
        with_constant<pixel_pairs>(ceil_div(pixels, 2), [&](auto pairs) {
          constexpr int count = 2 * decltype(pairs)::value;
          permutes ? product.multiply<count, true>(accumulators)
                   : product.multiply<count, false>(accumulators);
        });
        finish_by_rows(epilogue.at(x, 0), {accumulators, lanes}, pixels,
                       tile.groups * layout.filters);
      }
    }
  }
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
