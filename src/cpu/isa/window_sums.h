#pragma once

// The weight's gradient of a first layer. A row of A is one tap of one channel for many pixels, and
// copying it would take longer than its products. So its samples are broadcast from the image.

#include "cpu/isa/unfold.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

/// Each has its offset in a register.
inline constexpr int summed_steps = 9;
inline constexpr int summed_vectors = vector_registers / 16;

/// A tap of a channel, which can step on to the next.
class WindowStep {
 public:
  WindowStep(const Windows& windows, Index step) : windows_(windows) {
    if (!windows.along_pixels) channel_ = step % windows.channels;
    if (!windows.along_pixels) step /= windows.channels;
    for (int i = 2; i >= 0; step /= windows.axes[i--].taps) tap_[i] = step % windows.axes[i].taps;
    if (windows.along_pixels) channel_ = step;
  }

  WOOTZ_INLINE Index reach(int i) const { return tap_[i] * windows_.axes[i].dilation; }
  WOOTZ_INLINE Index channel_offset() const { return channel_ * windows_.channel_stride; }

  WOOTZ_INLINE void advance() {
    if (!windows_.along_pixels && ++channel_ < windows_.channels) return;
    if (!windows_.along_pixels) channel_ = 0;
    for (int i = 2; i >= 0; tap_[i--] = 0) {
      if (++tap_[i] < windows_.axes[i].taps) return;
    }
    ++channel_;
  }

 private:
  const Windows& windows_;
  Index channel_ = 0;
  Index tap_[3] = {};
};

/// Neighbouring steps, and the rows of accumulators that sum their products.
class StepSums {
 public:
  /// Takes `count` steps from `next`.
  StepSums(const Windows& windows, WindowStep& next, Index count, Accumulators sums)
      : windows_(windows), count_(count), sums_(sums) {
    const ConvAxis& x = windows.axes[2];
    for (Step& step : std::span(steps_, count)) {
      const Index reach = next.reach(2);
      step = {{next.reach(0), next.reach(1), reach},
              next.channel_offset(),
              first_reaching(x, reach, 0),
              first_reaching(x, reach, x.input)};
      next.advance();
    }
  }

  /// Adds the products of `count` pixels of a row, and of some columns of their rows of B.
  template <int Vectors>
  [[gnu::noinline]] void add_row(const float* image, const Pixel& pixel, Index count,
                                 InPlaceB<float> b, Index column, Lookahead ahead) const {
    const auto& [z, y, x] = windows_.axes;
    const Index first = pixel.place[2];
    // Most pixels meet a sample with every step that meets the image at all.
    Index begin = first;
    Index end = first + count;
    for (const Step& step : std::span(steps_, count_)) {
      begin = std::max(begin, step.begin);
      end = std::min(end, step.end);
    }
    if (begin >= end) begin = end = first;
    const float* samples[summed_steps];
    float* sums[summed_steps];
    int taken = 0;
    for (Index i = 0; i < count_; ++i) {
      const Step& step = steps_[i];
      const Index at_z = pixel.start(0) + step.reach[0];
      const Index at_y = pixel.start(1) + step.reach[1];
      if (!is_inside(z, at_z) || !is_inside(y, at_y)) continue;
      const float* const row =
          image + step.channel_offset + at_z * z.input_stride + at_y * y.input_stride;
      const auto sample = [&](Index output) {
        return row + (x.origin + output * x.stride + step.reach[2]) * x.input_stride;
      };
      float* const sum = sums_.at(i, column).data;
      const auto add_each = [&](Index from, Index to) __attribute__((always_inline)) {
        for (Index output = std::max(from, step.begin); output < std::min(to, step.end); ++output) {
          const float* const words = b.data + (output - first) * b.k_stride;
          WOOTZ_UNROLL
          for (int v = 0; v < Vectors * lanes; v += lanes)
            store(sum + v, multiply_add(sample(output), load(words + v), load(sum + v)));
        }
      };
      add_each(first, begin);
      add_each(end, first + count);
      if (begin == end) continue;
      samples[taken] = sample(begin);
      sums[taken++] = sum;
    }
    if (taken == 0) return;
    add_together<Vectors>(samples, sums, taken, end - begin,
                          {b.data + (begin - first) * b.k_stride, b.k_stride}, ahead);
  }

 private:
  struct Step {
    Index reach[3];
    Index channel_offset;
    Index begin, end;  ///< The outputs of a row at which it meets no padding at the sides.
  };

  template <int Vectors>
  [[gnu::noinline]] void add_together(const float* const* samples, float* const* sums, int steps,
                                      Index pixels, InPlaceB<float> b, Lookahead ahead) const {
    const auto& [z, y, x] = windows_.axes;
    const Index stride = std::min(x.stride, x.input) * x.input_stride;
    const Index below = std::min(y.stride, y.input) * y.input_stride;
    Index offsets[summed_steps];
    WOOTZ_UNROLL
    for (int i = 0; i < summed_steps; ++i) offsets[i] = i < steps ? samples[i] - samples[0] : 0;
    Floats partial[summed_steps][Vectors] = {};
    const float* const end = b.data + pixels * b.k_stride;
    for (const float* sample = samples[0]; b.data != end; b.data += b.k_stride, sample += stride) {
      ahead.fetch<1>();
      prefetch_to_l2(sample + below + offsets[summed_steps / 2]);
      prefetch_to_l2(sample + below + offsets[summed_steps - 1]);
      Floats words[Vectors];
      WOOTZ_UNROLL
      for (int v = 0; v < Vectors; ++v) words[v] = load(b.data + v * lanes);
      WOOTZ_UNROLL
      for (int i = 0; i < summed_steps * Vectors; ++i) {
        Floats& sum = partial[i / Vectors][i % Vectors];
        sum = multiply_add(sample + offsets[i / Vectors], words[i % Vectors], sum);
      }
    }
    WOOTZ_UNROLL
    for (int i = 0; i < summed_steps; ++i) {
      WOOTZ_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        if (i < steps) store(sums[i] + v * lanes, load(sums[i] + v * lanes) + partial[i][v]);
      }
    }
  }

  const Windows& windows_;
  Index count_;
  Accumulators sums_;
  Step steps_[summed_steps];
};

/// Adds the products of `rows` rows of the tile and the block of B that starts at `first_k`.
inline void sum_windows(const Tile& tile, Index first_row, Index rows, Index first_k, Index k,
                        InPlaceB<float> b, Accumulators sums) {
  const Windows& windows = *tile.conv->a;
  const Pixel first_pixel(windows, tile.conv->first_k + first_k);
  WindowStep next(windows, tile.conv->first_row + first_row);
  // Each pass over the block fetches its share of the next.
  constexpr Index width = summed_vectors * lanes;
  const Index passes = ceil_div(tile.m, summed_steps) * ceil_div(tile.n, width);
  Lookahead ahead = Lookahead::idle(b.data);
  if (!unfolds_b(tile) && tile.b.column_stride == 1) {
    const Index pass = first_row / summed_steps * ceil_div(tile.n, width);
    ahead = Lookahead::along(tile.b.at(first_k + k + k * pass / passes, 0),
                             ceil_div(tile.b.row_stride * tile.b.element_bytes(), passes));
  }
  for (Index row = 0; row < rows; row += summed_steps) {
    const StepSums steps(windows, next, std::min<Index>(summed_steps, rows - row), sums.at(row, 0));
    Pixel pixel = first_pixel;
    for (Index done = 0, count = 0; done < k; done += count, pixel.advance(count)) {
      count = std::min(k - done, pixel.left_in_row());
      const float* const image =
          static_cast<const float*>(tile.a.data) + pixel.image * windows.image_stride;
      for (Index column = 0; column < tile.n; column += width) {
        with_constant<summed_vectors>(ceil_div(tile.n - column, lanes), [&](auto vectors) {
          steps.add_row<decltype(vectors)::value>(image, pixel, count,
                                                  {b.data + done * b.k_stride + column, b.k_stride},
                                                  column, ahead);
        });
        ahead.position += count * ahead.step_bytes;
      }
    }
  }
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
