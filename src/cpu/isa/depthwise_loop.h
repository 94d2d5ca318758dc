#pragma once

// Convolutions whose groups are narrower than a vector. Each lane belongs to one filter, and the
// input is staged so that the lane finds its own group's channels, with the padding written out.

#include "cpu/isa/epilogue.h"
#include "cpu/isa/lookahead.h"
#include "cpu/isa/windows.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

/// With a vector of filters and one of input, these sums fit 16 registers.
inline constexpr int depthwise_pixels = 14;

/// Lane i of the result is lane `picks[i]` of x.
WOOTZ_INLINE Floats permute(Floats x, Bits picks) {
#if defined(WOOTZ_AVX512)
  return _mm512_maskz_permutexvar_ps(-1, __m512i(picks), x);
#elif defined(WOOTZ_AVX2)
  return _mm256_permutevar8x32_ps(x, __m256i(picks));
#else
  const Bits bits = as_bits(x);
  return as_floats(Bits{bits[picks[0]], bits[picks[1]], bits[picks[2]], bits[picks[3]]});
#endif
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

/// Stages one row of the input: for each depth, a vector for each slot. A null row is padding.
template <class T>
WOOTZ_INLINE void stage_row(const DepthwiseLayout& layout, const DepthwiseTile& tile, const T* row,
                            Bits first_words, float* staged) {
  const ConvAxis axis = layout.axes[2];
  const auto [positions, slots] = layout.staged[2];
  const Index start = axis.origin + tile.first[2] * axis.stride;
  const Index count = tile.groups * layout.channels;
  const Index stride = tile.input.column_stride;
  const auto read = [=](Index slot) {
    const Index x = start + positions[slot];
    if (row == nullptr || !is_inside(axis, x)) return Floats{};
    return load_few_words(row + x * axis.input_stride, stride, count);
  };
  const Index depths = layout.depths;
  if (depths == 1 && layout.filters == 1) {
    for (Index slot = 0; slot < slots; ++slot) store(staged + slot * lanes, read(slot));
    return;
  }
  for (Index slot = 0; slot < slots; ++slot) {
    const Floats words = read(slot);
    Bits picks = first_words;
    for (Index depth = 0; depth < depths; ++depth, picks += 1) {
      store(staged + (depth * slots + slot) * lanes, permute(words, picks));
    }
  }
}

template <class T>
void stage_input(const DepthwiseLayout& layout, const DepthwiseTile& tile, const T* input,
                 float* staged) {
  Bits first_words{};
  for (Index group = 0, lane = 0; group < tile.groups; ++group) {
    for (Index i = 0; i < layout.filters; ++i) first_words[lane++] = group * layout.depths;
  }
  const auto position = [&](int i, Index slot) {
    const ConvAxis& axis = layout.axes[i];
    return axis.origin + tile.first[i] * axis.stride + layout.staged[i].positions[slot];
  };
  for (Index outer = 0; outer < layout.staged[0].slots; ++outer) {
    for (Index inner = 0; inner < layout.staged[1].slots; ++inner) {
      const Index z = position(0, outer);
      const Index y = position(1, inner);
      const T* row = is_inside(layout.axes[0], z) && is_inside(layout.axes[1], y)
                         ? input + z * layout.axes[0].input_stride + y * layout.axes[1].input_stride
                         : nullptr;
      stage_row(layout, tile, row, first_words, staged);
      staged += layout.depths * layout.staged[2].slots * lanes;
    }
  }
}

template <int Pixels>
[[gnu::noinline]] void multiply_lanes(const DepthwiseLayout& layout, const float* staged,
                                      const float* filters, float* sums) {
  Floats tile[Pixels] = {};
  for (Index term = 0; term < layout.terms; ++term) {
    const Floats filter = load(filters + term * lanes);
    const float* const words = staged + layout.term_offsets[term];
    WOOTZ_UNROLL
    for (int i = 0; i < Pixels; ++i)
      tile[i] = multiply_add(filter, load(words + i * lanes), tile[i]);
  }
  WOOTZ_UNROLL
  for (int i = 0; i < Pixels; ++i) store(sums + i * lanes, tile[i]);
}

inline void depthwise_loop(const DepthwiseLayout& layout, const DepthwiseTile& tile,
                           float* staged) {
  with_operand(tile.input, [&](const auto* input) { stage_input(layout, tile, input, staged); });
  const Index width = tile.outputs[2];
  const Index step = ceil_div(width, ceil_div(width, depthwise_pixels));
  const Index row_words = layout.depths * layout.staged[2].slots * lanes;
  alignas(line_bytes) float sums[depthwise_pixels * lanes];
  for (Index z = 0; z < tile.outputs[0]; ++z) {
    for (Index y = 0; y < tile.outputs[1]; ++y) {
      const float* const row = staged + (z * layout.staged[1].slots + y) * row_words;
      Epilogue epilogue = tile.epilogue;
      epilogue.out =
          epilogue.out.moved(z * layout.axes[0].out_stride + y * layout.axes[1].out_stride);
      for (Index x = 0; x < width; x += step) {
        const Index pixels = std::min(step, width - x);
        with_constant<depthwise_pixels>(pixels, [&](auto count) {
          multiply_lanes<decltype(count)::value>(layout, row + x * lanes, tile.packed_filters,
                                                 sums);
        });
        finish(epilogue.at(x, 0), {sums, lanes}, pixels, tile.groups * layout.filters);
      }
    }
  }
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
