#pragma once

// Depthwise layers with one filter for each channel, and channels last. They do too little with a
// sample to pay for staging it, so vectors of channels are read where they lie.

#include "cpu/isa/depthwise_staging.h"
#include "cpu/isa/direct_results.h"
#include "cpu/isa/epilogue.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

/// Neighbouring outputs of a row, each with a register.
inline constexpr int block_pixels = vector_registers == 32 ? 16 : 8;
/// A pixel's vectors go in pairs, which share the work of finding them, and fill a cache line with
/// AVX2.
inline constexpr int paired_pixels = vector_registers == 32 ? 10 : 4;

WOOTZ_INLINE Index taps_of(const DepthwiseLayout& layout) {
  return layout.axes[0].taps * layout.axes[1].taps * layout.axes[2].taps;
}

/// Some outputs of a row, and the runs of taps that meet a sample there.
class PixelBlock {
 public:
  PixelBlock() = default;
  /// The runs are kept from `next` on.
  PixelBlock(const DepthwiseSource& source, const Index (&first)[3], Index count, PlacedRun* next)
      : pixels(count), step_(source.tile.input.row_stride) {
    const DepthwiseLayout& layout = source.layout;
    const ConvAxis* const axes = layout.axes;
    runs_[0] = next;
    for (int length = 1; length <= longest_tap_run; runs_[length++] = next) {
      for (const TapRun* run = layout.runs[length - 1]; run != layout.runs[length]; ++run) {
        Index at[3];
        for (int i = 0; i < 3; ++i)
          at[i] =
              axes[i].origin + (source.tile.first[i] + first[i]) * axes[i].stride + run->reach[i];
        if (!is_inside(axes[0], at[0]) || !is_inside(axes[1], at[1])) continue;
        Index begin = 0;
        Index end = pixels + length - 1;
        while (begin < end && at[2] + begin * axes[2].stride < 0) ++begin;
        while (begin < end && at[2] + (end - 1) * axes[2].stride >= axes[2].input) --end;
        if (begin == end) continue;
        at[2] += begin * axes[2].stride;
        *next++ = {at[0] * axes[0].input_stride + at[1] * axes[1].input_stride +
                       at[2] * axes[2].input_stride,
                   run->tap, (Index{1} << end) - (Index{1} << begin)};
      }
    }
  }

  /// For each run of `Taps` taps, calls `visit(tap, each_pixel)`. That in turn calls
  /// `body(pixel, samples)` with the samples that those taps read.
  template <int Taps, class T, class Read, class Visit>
  WOOTZ_INLINE void each_run(const T* input, const Read& read, const Visit& visit) const {
    for (const PlacedRun* run = runs_[Taps - 1]; run != runs_[Taps]; ++run) {
      visit(
          run->tap, [&](const auto& body) __attribute__((always_inline)) {
            const T* source = input + run->offset;
            const Index inside = run->inside;
            const auto sample = [&](int slot) __attribute__((always_inline)) {
              Floats x{};
              if ((inside >> slot & 1) != 0) [[likely]] {
                x = in_register(read(source));
                source += step_;
              }
              return x;
            };
            Floats samples[block_pixels + Taps - 1];
            WOOTZ_UNROLL
            for (int slot = 0; slot < Taps - 1; ++slot) samples[slot] = sample(slot);
            WOOTZ_UNROLL
            for (int pixel = 0; pixel < block_pixels; ++pixel) {
              if (pixel == pixels) break;
              samples[pixel + Taps - 1] = sample(pixel + Taps - 1);
              body(pixel, samples + pixel);
            }
          });
    }
  }

  /// The same, but `each_slot` calls `body(slot, sample)`, and only for slots that hold a sample.
  template <int Taps, int Pixels, class T, class Visit>
  WOOTZ_INLINE void each_run_by_slots(const T* input, const Visit& visit) const {
    for (const PlacedRun* run = runs_[Taps - 1]; run != runs_[Taps]; ++run) {
      visit(
          run->tap, [&](const auto& body) __attribute__((always_inline)) {
            const T* source = input + run->offset;
            const Index inside = run->inside;
#pragma GCC unroll 32
            for (int slot = 0; slot < Pixels + Taps - 1; ++slot) {
              if ((inside >> slot & 1) != 0) [[likely]] {
                body(slot, source);
                source += step_;
              } else if (inside >> slot == 0) {
                break;
              }
            }
          });
    }
  }

  Index pixels = 0;

 private:
  Index step_ = 0;
  const PlacedRun* runs_[longest_tap_run + 1] = {};
};

/// Calls `body(read)` with the way to load that many channels.
template <class T, class Body>
WOOTZ_INLINE void with_channels(Index count, const Body& body) {
  if (count >= lanes) return body([](const T* at) { return load(at); });
  body([count](const T* at) { return load_few(at, count); });
}

/// Calls `body<Taps>()` for each length of a run.
template <class Body>
WOOTZ_INLINE void each_run_length(const Body& body) {
  static_assert(longest_tap_run == 3);
  body.template operator()<3>();
  body.template operator()<2>();
  body.template operator()<1>();
}

/// Some vectors of channels, for the outputs of a block.
template <class T>
struct BlockChannels {
  const T* input;
  const float* filters;
  Index vector_words;  ///< Between the filters of neighbouring vectors.
  Index tap_words;     ///< Between the taps of a run.
  const float* bias;
  Block out;     ///< Of type T or float32, and contiguous.
  Index stored;  ///< The lanes of a lone vector that are stored.
};

template <int Vectors, class T, class Read>
[[gnu::noinline]] void convolve_block(const PixelBlock& given, const BlockChannels<T>& channels,
                                      const Read read) {
  constexpr int pixels = Vectors == 1 ? block_pixels : paired_pixels;
  const PixelBlock block = given;
  Floats sums[pixels][Vectors];
  WOOTZ_UNROLL
  for (int pixel = 0; pixel < pixels; ++pixel) {
    WOOTZ_UNROLL
    for (int v = 0; v < Vectors; ++v) sums[pixel][v] = load(channels.bias + v * lanes);
  }
  each_run_length([&]<int Taps>() __attribute__((always_inline)) {
    block.each_run_by_slots<Taps, pixels>(
        channels.input, [&](Index first_tap, const auto& each_slot) __attribute__((always_inline)) {
          Floats weights[Vectors][Taps];
          WOOTZ_UNROLL
          for (int i = 0; i < Vectors * Taps; ++i) {
            weights[i / Taps][i % Taps] =
                load(channels.filters + first_tap * lanes + i / Taps * channels.vector_words +
                     i % Taps * channels.tap_words);
          }
          each_slot([&](int slot, const T* sample) __attribute__((always_inline)) {
            WOOTZ_UNROLL
            for (int v = 0; v < Vectors; ++v) {
              const Floats x = in_register(read(sample + v * lanes));
              WOOTZ_UNROLL
              for (int tap = 0; tap < Taps; ++tap) {
                if (slot >= tap && slot - tap < pixels) sums[slot - tap][v] += weights[v][tap] * x;
              }
            }
          });
        });
  });
  const auto store_all = [&, stride = channels.out.row_stride,
                          stored = channels.stored ](auto* target) __attribute__((always_inline)) {
    WOOTZ_UNROLL
    for (int pixel = 0; pixel < pixels; ++pixel, target += stride) {
      if (pixel == block.pixels) break;
      Vectors == 1 ? store_first(target, stored, sums[pixel][0])
                   : store_two(target, sums[pixel][0], sums[pixel][Vectors - 1]);
    }
  };
  if (sizeof(T) == 4 || channels.out.dtype == DType::float32)
    return store_all(static_cast<float*>(channels.out.data));
  store_all(static_cast<T*>(channels.out.data));
}

template <class T, class Read>
[[gnu::noinline]] void add_block_gradient(const PixelBlock block, const T* input, const T* d_out,
                                          Index d_out_step, const Read read, Index tap_words,
                                          float* sums) {
  Floats gradients[block_pixels] = {};
  WOOTZ_UNROLL
  for (int pixel = 0; pixel < block_pixels; ++pixel) {
    if (pixel < block.pixels) gradients[pixel] = read(d_out + pixel * d_out_step);
  }
  each_run_length([&]<int Taps>() __attribute__((always_inline)) {
    block.each_run<Taps>(
        input, read, [&](Index first_tap, const auto& each_pixel) __attribute__((always_inline)) {
          // Neighbouring pixels have sums of their own, so that none waits for the last addition.
          constexpr int chains = vector_registers / 16;
          Floats partial[chains][Taps] = {};
          each_pixel([&](int pixel, const Floats* samples) __attribute__((always_inline)) {
            WOOTZ_UNROLL
            for (int tap = 0; tap < Taps; ++tap)
              partial[pixel % chains][tap] += gradients[pixel] * samples[tap];
          });
          WOOTZ_UNROLL
          for (int tap = 0; tap < Taps; ++tap) {
            float* const sum = sums + first_tap * lanes + tap * tap_words;
            store(sum, load(sum) + (chains > 1 ? partial[0][tap] + partial[chains - 1][tap]
                                               : partial[0][tap]));
          }
        });
  });
}

/// Brings what is new in the next block into L1, in the order of its addresses if pixels are dense.
class BlockLookahead {
 public:
  /// For the first block of a row.
  BlockLookahead(const DepthwiseSource& source, Index z, Index y, Index pixels) {
    const Index first[] = {z, y, 0};
    const DepthwiseTile& tile = source.tile;
    const ConvAxis* const axes = source.layout.axes;
    Index input = 0;
    Index out = 0;
    for (int i = 0; i < 3; ++i) {
      const ConvAxis& axis = axes[i];
      const Index new_taps = i == 2 ? axis.taps : std::min(axis.stride, axis.taps);
      const Index at = axis.origin + (tile.first[i] + first[i]) * axis.stride +
                       (axis.taps - new_taps) * axis.dilation;
      input += clamped(at, 0, axis.input) * axis.input_stride;
      out += first[i] * axis.out_stride;
    }
    input_ = {static_cast<const char*>(tile.input.moved(input).data),
              axes[1].input_stride * tile.input.element_bytes(),
              pixels * lanes * std::min<Index>(axes[2].stride, 2) * tile.input.element_bytes()};
    out_ = {static_cast<const char*>(tile.epilogue.out.moved(out).data), 0,
            pixels * lanes * tile.epilogue.out.element_bytes()};
    has_two_rows_ = axes[1].stride > 1 && axes[1].taps > 1;
  }

  WOOTZ_INLINE BlockLookahead at(const DepthwiseTile& tile, Index x) const {
    BlockLookahead moved = *this;
    moved.input_.position += x * tile.input.row_stride * tile.input.element_bytes();
    moved.out_.position += x * tile.epilogue.out.row_stride * tile.epilogue.out.element_bytes();
    return moved;
  }

  /// The share of that many vectors of channels.
  WOOTZ_INLINE void fetch(Index vectors) {
    const Index input_bytes = vectors * input_.step_bytes;
    const Index out_bytes = vectors * out_.step_bytes;
    for (Index done = 0; done < input_bytes; done += line_bytes) {
      __builtin_prefetch(input_.position + done);
      if (has_two_rows_) __builtin_prefetch(input_.position + input_.row_bytes + done);
    }
    for (Index done = 0; done < out_bytes; done += line_bytes)
      __builtin_prefetch(out_.position + done);
    input_.position += input_bytes;
    out_.position += out_bytes;
  }

 private:
  Lookahead input_{};
  Lookahead out_{};
  bool has_two_rows_;
};

/// The blocks of a tile. Where a row meets no padding above or below, its first, inner and last
/// blocks differ from those of other such rows only in where they start.
class TileBlocks {
 public:
  TileBlocks(const DepthwiseSource& source, Index width) : source_(source), width_(width) {}

  WOOTZ_INLINE void start_row(Index z, Index y) {
    first_[0] = z;
    first_[1] = y;
    is_inner_row_ = holds(0, 1) && holds(1, 1);
    row_start_ = is_inner_row_ ? start(0) * source_.layout.axes[0].input_stride +
                                     start(1) * source_.layout.axes[1].input_stride
                               : 0;
  }

  /// The block of the row at `x`. Its runs count from `offset` in the tile's input.
  WOOTZ_INLINE const PixelBlock& at(Index x, Index& offset) {
    first_[2] = x;
    const Index left = source_.tile.outputs[2] - x;
    const Index kind = !is_inner_row_     ? other
                       : x == 0           ? leftmost
                       : left <= width_   ? rightmost
                       : holds(2, width_) ? inner
                                          : other;
    const Index place = row_start_ + (kind == inner ? x * source_.tile.input.row_stride : 0);
    if (kind == other || blocks_[kind].pixels == 0) {
      auto* const runs = reinterpret_cast<PlacedRun*>(source_.staged);
      blocks_[kind] = PixelBlock(source_, first_, std::min(width_, left),
                                 runs + kind * taps_of(source_.layout));
      places_[kind] = place;
    }
    offset = place - places_[kind];
    return blocks_[kind];
  }

 private:
  enum Kind { leftmost, inner, rightmost, other };
  static_assert(other < listed_blocks);

  WOOTZ_INLINE Index start(int i) const {
    const ConvAxis& axis = source_.layout.axes[i];
    return axis.origin + (source_.tile.first[i] + first_[i]) * axis.stride;
  }

  WOOTZ_INLINE bool holds(int i, Index outputs) const {
    const ConvAxis& axis = source_.layout.axes[i];
    return start(i) >= 0 && holds_window(axis, start(i) + (outputs - 1) * axis.stride);
  }

  const DepthwiseSource& source_;
  Index width_;
  Index first_[3] = {};
  bool is_inner_row_ = false;
  Index row_start_ = 0;
  PixelBlock blocks_[listed_blocks];
  Index places_[listed_blocks] = {};
};

/// Calls `body(block, input, epilogue, lookahead)` for the blocks of a tile, with the epilogue at
/// each.
template <class Body>
WOOTZ_INLINE void each_pixel_block(const DepthwiseSource& source, Index most_pixels,
                                   const Body& body) {
  const DepthwiseTile& tile = source.tile;
  const ConvAxis* const axes = source.layout.axes;
  // Pixels that lie a large power of two apart share a few sets of L1.
  const Index step_bytes = tile.input.row_stride * tile.input.element_bytes();
  const bool is_crowded = axes[2].stride > 1 && step_bytes % 2048 == 0;
  const Index most = is_crowded ? std::min<Index>(most_pixels, 8) : most_pixels;
  const Index width = ceil_div(tile.outputs[2], ceil_div(tile.outputs[2], most));
  TileBlocks blocks(source, width);
  Epilogue epilogue = tile.epilogue;
  for (Index z = 0; z < tile.outputs[0]; ++z) {
    BlockLookahead row(source, z, 0, width);
    for (Index y = 0; y < tile.outputs[1]; ++y) {
      const BlockLookahead next_row(source, z, y + 1, width);
      const Block out = tile.epilogue.out.moved(z * axes[0].out_stride + y * axes[1].out_stride);
      blocks.start_row(z, y);
      for (Index x = 0; x < tile.outputs[2]; x += width) {
        Index offset = 0;
        const PixelBlock& block = blocks.at(x, offset);
        epilogue.out.data = out.at(x, 0).data;
        const bool ends_row = x + width >= tile.outputs[2] && axes[1].output > 1;
        BlockLookahead lookahead = ends_row ? next_row : row.at(tile, x + width);
        with_operand(
            tile.input, [&](const auto* input) __attribute__((always_inline)) {
              body(block, input + offset, epilogue, lookahead);
            });
      }
      row = next_row;
    }
  }
}

inline void convolve_in_place(const DepthwiseSource& source) {
  constexpr Index pair = 2 * lanes;
  constexpr Index band = 4 * lanes;
  const DepthwiseTile& tile = source.tile;
  const Index taps = taps_of(source.layout);
  const Block& bias = tile.epilogue.c;
  const DType out_type = tile.epilogue.out.dtype;
  const bool is_direct = (out_type == tile.input.dtype || out_type == DType::float32) &&
                         tile.epilogue.activation == Activation::none;
  alignas(line_bytes) float addends[pair] = {};
  Index biased = -1;  // The first channel of `addends`.
  alignas(line_bytes) float results[block_pixels * band];
  const Index most_pixels = tile.groups >= pair ? paired_pixels : block_pixels;
  each_pixel_block(
      source, most_pixels,
      [&]<class T>(const PixelBlock& block, const T* input, const Epilogue& epilogue,
                   BlockLookahead& lookahead) __attribute__((always_inline)) {
        for (Index first = 0, count = 0; first < tile.groups; first += count) {
          const Index left = tile.groups - first;
          count = left >= pair ? pair : std::min<Index>(left, lanes);
          lookahead.fetch(ceil_div(count, lanes));
          const bool has_addends = bias.data == nullptr || std::exchange(biased, first) == first;
          for (Index done = 0; is_direct && !has_addends && done < count; done += lanes) {
            with_elements(bias.at(0, first + done), [&](const auto* data) {
              store(addends + done, bias.column_stride == 1 && count >= lanes
                                        ? load(data)
                                        : load_some(data, bias.column_stride, count - done));
            });
          }
          const Index waiting = first & (band - 1);
          const BlockChannels<T> channels{input + first,
                                          tile.packed_filters + first * taps,
                                          taps * lanes,
                                          source.layout.tap_step * lanes,
                                          addends,
                                          is_direct
                                              ? epilogue.out.moved(first)
                                              : Block{results + waiting, DType::float32, band, 1},
                                          is_direct ? count : lanes};
          if (count < pair) {
            with_channels<T>(count,
                             [&](const auto& read) { convolve_block<1>(block, channels, read); });
          } else {
            convolve_block<2>(block, channels, [](const T* at) { return load(at); });
          }
          if (!is_direct && (count == left || waiting + count == band))
            finish_by_rows(epilogue.at(0, first - waiting), {results, band}, block.pixels,
                           waiting + count);
        }
      });
}

/// The result's gradient has the input's type.
inline void add_gradient_in_place(const DepthwiseSource& source, float* sums) {
  const DepthwiseLayout& layout = source.layout;
  const Index taps = taps_of(layout);
  each_pixel_block(source, block_pixels,
                   [&]<class T>(const PixelBlock& block, const T* input, const Epilogue& epilogue,
                                BlockLookahead& lookahead) {
                     const T* const d_out = static_cast<const T*>(epilogue.out.data);
                     for (Index channel = 0; channel < source.tile.groups; channel += lanes) {
                       lookahead.fetch(1);
                       with_channels<T>(source.tile.groups - channel, [&](const auto& read) {
                         add_block_gradient(block, input + channel, d_out + channel,
                                            epilogue.out.row_stride, read, layout.tap_step * lanes,
                                            sums + channel * taps);
                       });
                     }
                   });
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
