#pragma once

#include "wootz/kernels/conv/params.h"
#include "wootz/kernels/fusion.cuh"
#include "wootz/ptx/grid.cuh"
#include "wootz/tile/mma_tile.cuh"

namespace wootz::kernels {

/// A convolution with one channel in each group, by plain multiply-adds. A thread has `width`
/// neighbouring channels of a `run` of outputs along the last axis, and reads through L1.
///
/// It takes `Config::taps` of a filter's row at a time. If those are several, they are the whole
/// row, without dilation and with a constant `stride`, and each sample is loaded once for them all.
template <class Config>
class Depthwise {
  using Source = typename Config::Source;
  using Fused = typename Config::Fused;
  using Out = typename Fused::Out;
  static constexpr int width = Config::width;
  static constexpr int run_length = Config::run;
  static constexpr int taps = Config::taps;
  static constexpr int span = (run_length - 1) * Config::stride + taps;
  static_assert(span <= 64 && (taps > 1 || Config::stride == 1));

  template <class T>
  using Channels = Choose<width == 2, tile::Pair<T>, T>;
  using Step = Choose<(taps > 1), int, int64>;
  using Sums = float[run_length][width];

 public:
  using Params = DepthwiseParams;
  static constexpr int threads = depthwise_threads;
  struct Shared {};

  WOOTZ_DEVICE static void run(const Params& params) {
    uint32 lane = blockIdx.x * threads + threadIdx.x;
    const bool has_work = lane < params.threads;
    Digits pixel = params.windows.pixels.split(params.lanes.divide(lane));
    pixel.at[2] *= run_length;
    const uint32 filter = lane * width;
    uint32 copy = filter;
    const uint32 channel = params.multiplier.divide(copy);
    const auto& [outer, middle, inner] = params.windows.axes;
    const TapRange planes = outer.inside(pixel.at[0]);
    const TapRange rows = middle.inside(pixel.at[1]);
    const Source* corner =
        static_cast<const Source*>(params.input) + pixel.outer * params.windows.image_stride +
        channel * params.channel_stride + outer.start(pixel.at[0]) * outer.sample_stride +
        (middle.start(pixel.at[1]) + rows.begin * middle.dilation) * middle.sample_stride;
    const int64 spacing = taps > 1 ? 1 : inner.stride;
    ptx::wait_for_prior_grids();
    if (!has_work) return;

    Sums sums = {};
#pragma unroll 1
    for (int tap = 0; tap < (taps > 1 ? 1 : inner.taps); ++tap) {
      const int64 first = inner.start(pixel.at[2]) + tap * inner.dilation;
      const uint64 inside = samples_inside(first, spacing, inner.samples);
#pragma unroll 1
      for (int plane = planes.begin; plane < planes.end; ++plane) {
        const Source* samples =
            corner + plane * outer.dilation * outer.sample_stride + first * inner.sample_stride;
        const float* weights =
            params.weights + filter +
            ((plane * middle.taps + rows.begin) * inner.taps + tap) * params.weight_pitch;
#pragma unroll 1
        for (int row = rows.begin; row < rows.end; ++row) {
          add_row(sums, samples, Step(spacing * inner.sample_stride), inside, weights,
                  int(params.weight_pitch));
          samples += middle.dilation * middle.sample_stride;
          weights += inner.taps * params.weight_pitch;
        }
      }
    }
    store(params.output, pixel, filter, sums);
  }

 private:
  /// A bit for each of the samples that a row of the filter meets.
  WOOTZ_DEVICE static uint64 samples_inside(int64 first, int64 spacing, int64 samples) {
    if constexpr (taps > 1) {
      const auto below = [&](int64 end) {
        return (uint64{1} << valid_count(end, first, span)) - 1;
      };
      return below(samples) & ~below(0);
    }
    uint64 bits = 0;
#pragma unroll
    for (int i = 0; i < span; ++i) bits |= uint64{uint64(first + i * spacing) < samples} << i;
    return bits;
  }

  template <class T>
  WOOTZ_DEVICE static void load(float (&to)[width], const T* from, bool valid) {
    const auto loaded = valid ? *reinterpret_cast<const Channels<T>*>(from) : Channels<T>{};
    if constexpr (width == 2) {
      to[0] = loaded.first();
      to[1] = loaded.second();
    } else {
      to[0] = ptx::to_float(loaded);
    }
  }

  WOOTZ_DEVICE static void add_row(Sums& sums, const Source* samples, Step step, uint64 inside,
                                   const float* weights, int pitch) {
    float values[span][width];
#pragma unroll
    for (int i = 0; i < span; ++i) {
      load(values[i], samples + int64{step} * i, (inside >> i & 1) != 0);
    }
#pragma unroll
    for (int tap = 0; tap < taps; ++tap) {
      float weight[width];
      load(weight, weights + int64{pitch} * tap, true);
#pragma unroll
      for (int index = 0; index < run_length * width; ++index) {
        const int i = index / width;
        const int j = index % width;
        sums[i][j] = fmaf(values[i * Config::stride + tap][j], weight[j], sums[i][j]);
      }
    }
  }

  WOOTZ_DEVICE static void store(const OutputParams& output, const Digits& pixel, uint32 filter,
                                 const Sums& sums) {
    float bias[width] = {};
    if constexpr (Fused::has_c) {
#pragma unroll
      for (int j = 0; j < width; ++j) {
        bias[j] = ptx::to_float(*output.c.at<typename Fused::C>(0, 0, filter + j));
      }
    }
    Out* to = output.out.at<Out>(0, 0, filter) + output.pixels.offset(pixel);
    const int count = output.pixels.radices.of[2].value - pixel.at[2];
#pragma unroll
    for (int i = 0; i < run_length; ++i, to += output.pixels.strides[3]) {
      if (i >= count) break;
      const auto result = [&](int j) { return Fused::finish(sums[i][j] + bias[j]); };
      if constexpr (width == 2) {
        *reinterpret_cast<tile::Pair<Out>*>(to) = tile::Pair<Out>::round(result(0), result(1));
      } else {
        *to = ptx::round_to<Out>(result(0));
      }
    }
  }
};

}  // namespace wootz::kernels
