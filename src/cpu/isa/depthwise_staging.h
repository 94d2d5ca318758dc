#pragma once

// The input of a depthwise tile, staged with its padding as a vector of channels for each slot.

#include "cpu/isa/pack.h"
#include "cpu/isa/windows.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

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

/// For each lane, where its group starts in a staged vector.
inline Bits first_words_of(const DepthwiseSource& source) {
  Bits first_words{};
  for (Index group = 0, lane = 0; group < source.tile.groups; ++group) {
    for (Index i = 0; i < source.layout.filters; ++i)
      first_words[lane++] = group * source.layout.depths;
  }
  return first_words;
}

/// Where the first output of a row reads its first tap.
WOOTZ_INLINE const float* staged_row(const DepthwiseSource& source, Index z, Index y) {
  const StagedAxis* const staged = source.layout.staged;
  return source.staged + (z * staged[1].slots + y) * staged[2].slots * lanes;
}

/// Pixels that are neighbours in memory, transposed from their planes into vectors of channels.
template <class T>
class TransposedPixels {
 public:
  static constexpr Index capacity = 256;

  TransposedPixels(Index channel_stride, Index channels)
      : channel_stride_(channel_stride), channels_(channels) {}

  /// The vectors of the pixels from `first` to `end`. It may read on up to `limit`, for later
  /// calls.
  WOOTZ_INLINE const float* of(const T* first, const T* end, const T* limit) {
    if (first_ == nullptr || first < first_ || end > end_) {
      const Index count = std::min<Index>(limit - first, Index{capacity});
      first_ = first;
      end_ = first + count;
      transpose_lines(AcrossK<T>{first, channel_stride_, count, channels_},
                      [this](Index pixel, Index) { return vectors_ + pixel * lanes; });
    }
    return vectors_ + (first - first_) * lanes;
  }

 private:
  alignas(line_bytes) float vectors_[capacity * lanes];
  Index channel_stride_;
  Index channels_;
  const T* first_ = nullptr;
  const T* end_ = nullptr;
};

template <class T>
void stage(const DepthwiseLayout& layout, const DepthwiseTile& tile, const T* input,
           float* staged) {
  const auto start = [&](int i) {
    return layout.axes[i].origin + tile.first[i] * layout.axes[i].stride;
  };
  const auto end = [&](int i) {
    const ConvAxis& axis = layout.axes[i];
    return clamped(
        start(i) + (tile.outputs[i] - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1, 0,
        axis.input);
  };
  const ConvAxis axis = layout.axes[2];
  const Index* const positions = layout.staged[2].positions;
  const Index slots = layout.staged[2].slots;
  const Index first_x = start(2);
  const Index begin_x = clamped(first_x, 0, axis.input);
  const Index end_x = end(2);
  const Index count = tile.groups * layout.channels;
  const Index stride = tile.input.column_stride;
  const bool transposes = axis.input_stride == 1 && stride != 1;
  const bool rows_continue = layout.axes[1].input_stride == axis.input &&
                             2 * (end_x - begin_x) > axis.input && layout.axes[1].dilation == 1 &&
                             layout.axes[1].stride == 1;
  TransposedPixels<T> transposed(stride, count);

  const auto stage_row = [&](const T* row, Index y) {
    if (!transposes) {
      for (Index slot = 0; slot < slots; ++slot) {
        const Index x = first_x + positions[slot];
        store(staged + slot * lanes,
              is_inside(axis, x) ? load_few_words(row + x * axis.input_stride, stride, count)
                                 : Floats{});
      }
      return;
    }
    const T* const limit = row + end_x + (rows_continue ? (end(1) - 1 - y) * axis.input : 0);
    for (Index from = begin_x; from < end_x; from += transposed.capacity) {
      const Index to = std::min(from + transposed.capacity, end_x);
      const float* const vectors = transposed.of(row + from, row + to, limit);
      for (Index slot = 0; slot < slots; ++slot) {
        const Index x = first_x + positions[slot];
        if (x >= from && x < to) {
          store(staged + slot * lanes, load(vectors + (x - from) * lanes));
        } else if (from == begin_x) {
          store(staged + slot * lanes, Floats{});
        }
      }
    }
  };
  for (Index outer = 0; outer < layout.staged[0].slots; ++outer) {
    for (Index inner = 0; inner < layout.staged[1].slots; ++inner, staged += slots * lanes) {
      const Index z = start(0) + layout.staged[0].positions[outer];
      const Index y = start(1) + layout.staged[1].positions[inner];
      if (z >= 0 && z < end(0) && y >= 0 && y < end(1) && begin_x < end_x) {
        stage_row(input + z * layout.axes[0].input_stride + y * layout.axes[1].input_stride, y);
      } else {
        for (Index slot = 0; slot < slots; ++slot) store(staged + slot * lanes, Floats{});
      }
    }
  }
  store(staged, Floats{});  // For the second pixel of a row's last pair.
}

inline void stage(const DepthwiseSource& source) {
  with_operand(source.tile.input,
               [&](const auto* input) { stage(source.layout, source.tile, input, source.staged); });
}

/// Brings a tile's pixels into L2. They lie in pieces that are too short for the hardware to
/// predict.
class TileLookahead {
 public:
  TileLookahead(const DepthwiseLayout& layout, const DepthwiseTile& tile)
      : layout_(layout), tile_(tile) {}

  /// The outputs from (z, y, x) on, and the inputs between the middles of their windows.
  WOOTZ_INLINE void fetch(Index z, Index y, Index x, Index pixels) const {
    const ConvAxis* axes = layout_.axes;
    const Block& out = tile_.epilogue.out;
    fetch_row(out.moved(z * axes[0].out_stride + y * axes[1].out_stride).at(x, 0), pixels,
              layout_.filters);
    const Block input = tile_.input.moved(middle(0, z) + middle(1, y) + middle(2, x));
    for (Index row = 0; row < std::min(axes[1].stride, axes[1].taps); ++row) {
      for (Index column = 0; column < std::min(axes[2].stride, axes[2].taps); ++column) {
        fetch_row(input.moved(row * axes[1].input_stride + column * axes[2].input_stride), pixels,
                  layout_.channels);
      }
    }
  }

 private:
  WOOTZ_INLINE Index middle(int i, Index output) const {
    const ConvAxis& axis = layout_.axes[i];
    const Index start = axis.origin + (tile_.first[i] + output) * axis.stride;
    return clamped(start + axis.taps / 2 * axis.dilation, 0, axis.input - 1) * axis.input_stride;
  }

  WOOTZ_INLINE void fetch_row(const Block& row, Index pixels, Index channels) const {
    const bool by_channels = row.column_stride > 1 && row.row_stride <= 2;
    Lookahead lines = Lookahead::along(by_channels ? row.transposed() : row, 0);
    for (Index left = by_channels ? tile_.groups * channels : pixels; left > 0; --left) {
      prefetch_to_l2(lines.position);
      lines.position += lines.row_bytes;
    }
  }

  const DepthwiseLayout& layout_;
  const DepthwiseTile& tile_;
};

}  // namespace wootz::detail::cpu::WOOTZ_ISA
