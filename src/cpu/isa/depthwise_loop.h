#pragma once

// Convolutions whose groups are no wider than a vector. Each lane belongs to one filter, and picks
// its group's channels from a vector of the input.

#include "cpu/isa/depthwise_staging.h"
#include "cpu/isa/epilogue.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

/// The most pairs of pixels whose accumulators stay in registers.
inline constexpr int pixel_pairs = vector_registers == 32 ? 8 : 5;

inline void pack_filters(const Block& filters, Index count, Index k, float* packed) {
  with_operand(filters, [&]<class T>(const T* data) {
    const auto target = [=](Index word, Index /*filter*/) { return packed + word * lanes; };
    if (filters.column_stride == 1) {
      // Squares are whole, and would reach into the next vector's filters.
      alignas(line_bytes) float beyond[lanes];
      return transpose_lines(
          AlongK<T>{data, filters.row_stride, 1, count, k},
          [&](Index word, Index) { return word < words_in(k) ? target(word, 0) : beyond; });
    }
    for (Index word = 0; word < words_in(k); ++word) {
      store(target(word, 0), make_words([&](int i) {
              return load_some(data + (word * word_depth + i) * filters.column_stride,
                               filters.row_stride, count);
            }));
    }
  });
}

/// One register tile's operands.
struct LaneProduct {
  const DepthwiseLayout& layout;
  const float* staged;
  const float* filters;
  Bits first_words;  ///< For each lane, where its group starts in a vector of the input.
  Index top = 0;     ///< Where the windows start along the middle axis.

  template <int Taps, Picking How, int Pixels>
  WOOTZ_INLINE void add_runs(Floats (&accumulators)[Pixels]) const {
    const Index depths = How == Picking::own_lane ? 1 : layout.depths;
    const Index tap_words = layout.tap_step * depths * lanes;
    for (const TapRun* run = layout.runs[Taps - 1]; run != layout.runs[Taps]; ++run) {
      if (sample_at(layout.axes[1], top + run->reach[1]) < 0) continue;
      const float* const words = staged + run->slot * lanes;
      const float* filter = filters + run->tap * depths * lanes;
      for (Index depth = 0; depth < depths; ++depth, filter += lanes) {
        Floats weights[Taps];
        WOOTZ_UNROLL
        for (int tap = 0; tap < Taps; ++tap) weights[tap] = load(filter + tap * tap_words);
#pragma GCC unroll 32
        for (int slot = 0; slot < Pixels + Taps - 1; ++slot) {
          const Floats x = pick<How>(words + slot * lanes, first_words, depth);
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

  template <int Pixels, Picking How>
  [[gnu::noinline]] void multiply(float* results) const {
    static_assert(longest_tap_run == 3);
    Floats accumulators[Pixels] = {};
    add_runs<3, How>(accumulators);
    add_runs<2, How>(accumulators);
    add_runs<1, How>(accumulators);
    WOOTZ_UNROLL
    for (int i = 0; i < Pixels; ++i) store(results + i * lanes, accumulators[i]);
  }
};

/// Collects the results of pixels that are evenly spaced in the output, even across its rows.
class PendingPixels {
 public:
  PendingPixels(const Epilogue& epilogue, Index filters) : epilogue_(epilogue), filters_(filters) {}

  /// Room for the pixels from that offset on, and for one more.
  WOOTZ_INLINE float* append(Index offset, Index pixels) {
    if (offset != first_ + count_ * epilogue_.out.row_stride || count_ + pixels > strip_rows)
      flush();
    if (count_ == 0) first_ = offset;
    count_ += pixels;
    return results_ + (count_ - pixels) * lanes;
  }

  void flush() {
    Epilogue epilogue = epilogue_;
    epilogue.out = epilogue.out.moved(first_);
    finish(epilogue, {results_, lanes}, count_, filters_);
    count_ = 0;
  }

 private:
  alignas(line_bytes) float results_[(strip_rows + 1) * lanes];
  const Epilogue& epilogue_;
  Index filters_;
  Index first_ = 0;
  Index count_ = 0;
};

inline void depthwise_loop(const DepthwiseSource& input, const DepthwiseTile& next) {
  const DepthwiseLayout& layout = input.layout;
  const DepthwiseTile& tile = input.tile;
  stage(input);
  LaneProduct product{layout, input.staged, tile.packed_filters, first_words_of(input)};
  const TileLookahead lookahead(layout, next);
  const Index width = tile.outputs[2];
  const Index step = round_up(ceil_div(width, ceil_div(width, 2 * pixel_pairs)), 2);
  PendingPixels pending(tile.epilogue, tile.groups * layout.filters);
  for (Index z = 0; z < tile.outputs[0]; ++z) {
    for (Index y = 0; y < tile.outputs[1]; ++y) {
      const Index out_row = z * layout.axes[0].out_stride + y * layout.axes[1].out_stride;
      product.top = layout.axes[1].origin + (tile.first[1] + y) * layout.axes[1].stride;
      for (Index x = 0; x < width; x += step) {
        const Index pixels = std::min(step, width - x);
        lookahead.fetch(z, y, x, pixels);
        product.staged = staged_row(input, z, y) + x * lanes;
        float* const results = pending.append(out_row + x * layout.axes[2].out_stride, pixels);
        with_constant<pixel_pairs>(ceil_div(pixels, 2), [&](auto pairs) {
          constexpr int count = 2 * decltype(pairs)::value;
          with_picking(input, [&]<Picking How>() { product.multiply<count, How>(results); });
        });
      }
    }
  }
  pending.flush();
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
