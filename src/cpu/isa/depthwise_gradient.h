#pragma once

// The weight's gradient where the depthwise loop gives the result. Each lane sums the terms of one
// filter, so no sum crosses lanes. Words hold one element.

#include "cpu/isa/depthwise_staging.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

/// Some rows of a tile's input and of its result's gradient, both staged.
struct StagedBand {
  /// Neighbouring pixels have sums of their own, so that none waits for the last addition.
  static constexpr int chains = vector_registers == 32 ? 4 : 3;

  const float* input;
  const float* d_out;
  Index input_stride;
  Index d_out_stride;
  Index rows;
  Index width;

  /// Adds to the sums of a run of taps, which lie `tap_words` apart.
  template <int Taps, Picking How>
  [[gnu::noinline]] void add_run(Index slot, Bits first_words, Index depth, float* sums,
                                 Index tap_words) const {
    Floats partial[chains][Taps] = {};
    const auto add_pixels = [&]<int Pixels>(const float* words, const float* gradients)
        __attribute__((always_inline)) {
      Floats factors[Pixels];
      WOOTZ_UNROLL
      for (int i = 0; i < Pixels; ++i) factors[i] = in_register(load(gradients + i * lanes));
      WOOTZ_UNROLL
      for (int i = 0; i < Pixels + Taps - 1; ++i) {
        const Floats x = pick<How>(words + i * lanes, first_words, depth);
        WOOTZ_UNROLL
        for (int tap = 0; tap < Taps; ++tap) {
          if (i >= tap && i - tap < Pixels) partial[i - tap][tap] += factors[i - tap] * x;
        }
      }
    };
    for (Index row = 0; row < rows; ++row) {
      const float* words = input + row * input_stride + slot * lanes;
      const float* gradients = d_out + row * d_out_stride;
      Index left = width;
      for (; left >= chains; left -= chains, words += chains * lanes, gradients += chains * lanes) {
        add_pixels.template operator()<chains>(words, gradients);
      }
      if (left == 1) add_pixels.template operator()<1>(words, gradients);
      if (left == 2) add_pixels.template operator()<2>(words, gradients);
      if (left == 3) add_pixels.template operator()<3>(words, gradients);
    }
    WOOTZ_UNROLL
    for (int tap = 0; tap < Taps; ++tap) {
      WOOTZ_UNROLL
      for (int i = 1; i < chains; ++i) partial[0][tap] += partial[i][tap];
      store(sums + tap * tap_words, load(sums + tap * tap_words) + partial[0][tap]);
    }
  }

  template <int Taps, Picking How>
  WOOTZ_INLINE void add_runs(const DepthwiseLayout& layout, Bits first_words, float* sums) const {
    const Index tap_words = layout.tap_step * layout.depths * lanes;
    for (const TapRun* run = layout.runs[Taps - 1]; run != layout.runs[Taps]; ++run) {
      float* sum = sums + run->tap * layout.depths * lanes;
      for (Index depth = 0; depth < layout.depths; ++depth, sum += lanes)
        add_run<Taps, How>(run->slot, first_words, depth, sum, tap_words);
    }
  }
};

inline void add_depthwise_gradient(const DepthwiseSource& input, const DepthwiseSource& d_out,
                                   const DepthwiseTile& next, float* sums) {
  // A band stays in L1 while all taps pass over it.
  constexpr Index band_pixels = 128;
  stage(input);
  stage(d_out);
  const DepthwiseLayout& layout = input.layout;
  const Index* const outputs = input.tile.outputs;
  const Bits first_words = first_words_of(input);
  const TileLookahead lookahead(layout, next);
  const Index width = ceil_div(outputs[2], ceil_div(outputs[2], band_pixels));
  const Index height = band_pixels / width;
  for (Index z = 0; z < outputs[0]; ++z) {
    for (Index y = 0; y < outputs[1]; y += height) {
      for (Index x = 0; x < outputs[2]; x += width) {
        const StagedBand band{
            staged_row(input, z, y) + x * lanes, staged_row(d_out, z, y) + x * lanes,
            layout.staged[2].slots * lanes,      d_out.layout.staged[2].slots * lanes,
            std::min(height, outputs[1] - y),    std::min(width, outputs[2] - x)};
        for (Index row = 0; row < band.rows; ++row) {
          for (Index done = 0; done < band.width; done += line_words) {
            lookahead.fetch(z, y + row, x + done, std::min(line_words, band.width - done));
          }
        }
        static_assert(longest_tap_run == 3);
        with_picking(input, [&]<Picking How>() {
          band.add_runs<3, How>(layout, first_words, sums);
          band.add_runs<2, How>(layout, first_words, sums);
          band.add_runs<1, How>(layout, first_words, sums);
        });
      }
    }
  }
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
