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
#ifdef WOOTZ_X86
  asm("" : "+v"(x));
#endif
  return x;
}

/// How the lanes find their samples in a staged vector.
enum class Picking { own_lane, permuted, broadcast };

/// Calls `body<Picking>()`.
template <class Body>
WOOTZ_INLINE void with_picking(const DepthwiseSource& source, const Body& body) {
  const DepthwiseLayout& layout = source.layout;
  if (layout.depths == 1 && layout.filters == 1)
    return body.template operator()<Picking::own_lane>();
  if (source.tile.groups > 1) return body.template operator()<Picking::permuted>();
  body.template operator()<Picking::broadcast>();
}

/// Word `depth` of each lane's group, where those start at `first_words`.
template <Picking How>
WOOTZ_INLINE Floats pick(const float* vector, Bits first_words, Index depth) {
  if constexpr (How == Picking::broadcast) return in_register(broadcast(vector[depth]));
  const Floats x = load(vector);
  return in_register(
      How == Picking::permuted ? permute(x, first_words + static_cast<std::uint32_t>(depth)) : x);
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
      // The last square overlaps its neighbour, since a partial one is slow.
      const Index whole = count < lanes ? count : count / lanes * lanes;
      transpose_pixels(0, whole);
      if (whole < count) transpose_pixels(count - lanes, lanes);
    }
    return vectors_ + (first - first_) * lanes;
  }

 private:
  [[gnu::noinline]] void transpose_pixels(Index first, Index count) {
    transpose_lines(
        AcrossK<T>{first_ + first, channel_stride_, count, channels_},
        [to = vectors_ + first * lanes](Index pixel, Index) { return to + pixel * lanes; });
  }

  alignas(line_bytes) float vectors_[capacity * lanes];
  Index channel_stride_;
  Index channels_;
  const T* first_ = nullptr;
  const T* end_ = nullptr;
};

/// The sample at a position, or -1 if that holds a zero.
WOOTZ_INLINE Index sample_at(const ConvAxis& axis, Index position) {
  const Index shift = axis.spacing - 1;
  return (position & shift) == 0 && is_inside(axis, position >> shift) ? position >> shift : -1;
}

/// A row of slots takes `read(sample)` for the samples from `begin` to `end`. The others are
/// cleared, or else kept.
template <bool Clears, class Read>
[[gnu::noinline]] void stage_row(float* staged, const Index* samples, Index slots, Index begin,
                                 Index end, const Read read) {
#pragma GCC unroll 2
  for (Index slot = 0; slot < slots; ++slot, staged += lanes) {
    if (static_cast<std::uint64_t>(samples[slot] - begin) <
        static_cast<std::uint64_t>(end - begin)) {
      store(staged, read(samples[slot]));
    } else if (Clears) {
      store(staged, Floats{});
    }
  }
}

template <class T>
void stage(const DepthwiseLayout& layout, const DepthwiseTile& tile, const T* input,
           float* staged) {
  const ConvAxis* const axes = layout.axes;
  const Index slots = layout.staged[2].slots;
  Index starts[3];
  Index ends[3];  // Of the samples that the tile reads.
  for (int i = 0; i < 3; ++i) {
    starts[i] = axes[i].origin + tile.first[i] * axes[i].stride;
    const Index last = starts[i] + (tile.outputs[i] - 1) * axes[i].stride + axes[i].reach();
    ends[i] = clamped((last >> (axes[i].spacing - 1)) + 1, 0, axes[i].input);
  }
  const auto sample_of = [&](int i, Index slot) {
    const Index sample = sample_at(axes[i], starts[i] + layout.staged[i].positions[slot]);
    return sample < ends[i] ? sample : -1;
  };
  float* const last_vector =
      staged + layout.staged[0].slots * layout.staged[1].slots * slots * lanes;
  store(last_vector, Floats{});  // For the second pixel of a row's last pair.
  auto* const samples = reinterpret_cast<Index*>(last_vector + lanes);
  for (Index slot = 0; slot < slots; ++slot) samples[slot] = sample_of(2, slot);

  const Index begin = clamped(starts[2] >> (axes[2].spacing - 1), 0, ends[2]);
  const Index end = ends[2];
  const Index count = tile.groups * layout.channels;
  const Index stride = tile.input.column_stride;
  const Index step = axes[2].input_stride;
  TransposedPixels<T> transposed(stride, count);
  // With a stride or a dilation, rows are not staged in their order. They can still be transposed
  // together if all fit.
  const Index top = clamped(starts[1] >> (axes[1].spacing - 1), 0, ends[1]);
  const bool rows_fit = axes[2].input <= transposed.capacity &&
                        (ends[1] - top) * axes[2].input <= transposed.capacity;
  const bool rows_continue = axes[1].input_stride == axes[2].input &&
                             2 * (end - begin) > axes[2].input &&
                             (rows_fit || (axes[1].dilation == 1 && axes[1].stride == 1));
  for (Index outer = 0; outer < layout.staged[0].slots; ++outer) {
    for (Index inner = 0; inner < layout.staged[1].slots; ++inner, staged += slots * lanes) {
      const Index z = sample_of(0, outer);
      const Index y = sample_of(1, inner);
      if (z < 0 || y < 0 || begin == end) {
        for (Index slot = 0; slot < slots; ++slot) store(staged + slot * lanes, Floats{});
        continue;
      }
      const T* const row = input + z * axes[0].input_stride + y * axes[1].input_stride;
      if (stride == 1 && count == vector_elements) {
        stage_row<true>(staged, samples, slots, 0, end,
                        [=](Index x) { return load_words(row + x * step); });
      } else if (stride == 1 || step != 1) {
        stage_row<true>(staged, samples, slots, 0, end,
                        [=](Index x) { return load_few_words(row + x * step, stride, count); });
      } else {
        const T* const limit = row + end + (rows_continue ? (ends[1] - 1 - y) * axes[2].input : 0);
        if (rows_continue && rows_fit)
          transposed.of(row - (y - top) * axes[2].input + begin, limit, limit);
        for (Index from = begin; from < end; from += transposed.capacity) {
          const Index to = std::min(from + transposed.capacity, end);
          const float* const vectors = transposed.of(row + from, row + to, limit);
          const auto read = [=](Index x) { return load(vectors + (x - from) * lanes); };
          from == begin ? stage_row<true>(staged, samples, slots, from, to, read)
                        : stage_row<false>(staged, samples, slots, from, to, read);
        }
      }
    }
  }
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
      : layout_(layout),
        tile_(tile),
        is_idle_(has_small_planes(tile.input) && has_small_planes(tile.epilogue.out)) {}

  /// The outputs from (z, y, x) on, and the inputs between the middles of their windows.
  WOOTZ_INLINE void fetch(Index z, Index y, Index x, Index pixels) const {
    if (is_idle_) return;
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
  /// Those of one tile after another are a single stream.
  WOOTZ_INLINE static bool has_small_planes(const Block& block) {
    constexpr Index page_bytes = 4096;
    return block.column_stride > block.row_stride &&
           block.column_stride * block.element_bytes() < page_bytes;
  }

  WOOTZ_INLINE Index middle(int i, Index output) const {
    const ConvAxis& axis = layout_.axes[i];
    const Index start = axis.origin + (tile_.first[i] + output) * axis.stride;
    return clamped((start + axis.taps / 2 * axis.dilation) >> (axis.spacing - 1), 0,
                   axis.input - 1) *
           axis.input_stride;
  }

  WOOTZ_INLINE void fetch_row(const Block& row, Index pixels, Index channels) const {
    const bool by_channels = row.column_stride > 1 && row.row_stride <= 2;
    // Short rows of a plane share a cache line, which the first of them fetches.
    const Index skew = reinterpret_cast<std::uintptr_t>(row.data) % line_bytes;
    if (by_channels && skew >= pixels * row.row_stride * row.element_bytes()) return;
    Lookahead lines = Lookahead::along(by_channels ? row.transposed() : row, 0);
    for (Index left = by_channels ? tile_.groups * channels : pixels; left > 0; --left) {
      prefetch_to_l2(lines.position);
      lines.position += lines.row_bytes;
    }
  }

  const DepthwiseLayout& layout_;
  const DepthwiseTile& tile_;
  bool is_idle_;
};

}  // namespace wootz::detail::cpu::WOOTZ_ISA
