#pragma once

#include "wootz/kernels/conv/params.h"
#include "wootz/kernels/loops/fusion.cuh"
#include "wootz/ptx/grid.cuh"
#include "wootz/tile/mma_tile.cuh"

namespace wootz::kernels {

/// A convolution with one channel in each group, by plain multiply-adds. A thread has `width`
/// neighbouring channels of a `run` of outputs along the last axis, and reads through L1.
///
/// It takes `Config::taps` of a filter's row at a time. If those are several, they are the whole
/// row, without dilation and with a constant `stride`, and each sample is loaded once for them all.
/// With several `Config::rows`, it holds the whole filter, and walks down the image.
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
  using Accumulators = float[run_length][width];

  /// A thread's share of the problem.
  struct Work {
    Digits pixel;
    const Source* image;
    const float* weights;
    Out* out;
    int outputs;  ///< Of a row, from its first to the edge.
    float bias[width];
  };

  struct Samples {
    Channels<Source> at[span];
  };

 public:
  using Params = DepthwiseParams;
  static constexpr int threads = depthwise_threads;
  struct Shared {};

  WOOTZ_DEVICE static void run(const Params& params) {
    uint32 lane = blockIdx.x * threads + threadIdx.x;
    const bool has_work = lane < params.threads;
    Digits pixel = params.windows.pixels.split(params.lanes.divide(lane));
    pixel.at[1] *= params.walk;
    pixel.at[2] *= run_length;
    const uint32 filter = lane * width;
    uint32 copy = filter;
    const uint32 channel = params.multiplier.divide(copy);
    const OutputParams& output = params.output;
    const WindowAxis& outer = params.windows.axes[0];
    Work work{pixel,
              static_cast<const Source*>(params.input) + pixel.outer * params.windows.image_stride +
                  channel * params.channel_stride + outer.start(pixel.at[0]) * outer.sample_stride,
              params.weights + filter,
              output.out.at<Out>(0, 0, filter) + params.pixels.offset(pixel),
              static_cast<int>(params.pixels.radices.of[2].value - pixel.at[2])};
    ptx::wait_for_prior_grids();
    if (!has_work) return;
    if constexpr (Fused::has_c) {
#pragma unroll
      for (int j = 0; j < width; ++j) {
        work.bias[j] = ptx::to_float(*output.c.at<typename Fused::C>(0, 0, filter + j));
      }
    }
    if constexpr (Config::rows > 1) {
      walk(params, work);
    } else {
      sum_one_row(params, work);
    }
  }

 private:
  WOOTZ_DEVICE static void sum_one_row(const Params& params, const Work& work) {
    const auto& [outer, middle, inner] = params.windows.axes;
    const Digits& pixel = work.pixel;
    const TapRange planes = outer.inside(pixel.at[0]);
    const TapRange rows = middle.inside(pixel.at[1]);
    const Source* corner = work.image + (middle.start(pixel.at[1]) + rows.begin * middle.dilation) *
                                            middle.sample_stride;
    const int64 spacing = taps > 1 ? 1 : inner.stride;
    Accumulators accumulators;
    for_each_sum([&](int i, int j) { accumulators[i][j] = work.bias[j]; });
#pragma unroll 1
    for (int tap = 0; tap < (taps > 1 ? 1 : inner.taps); ++tap) {
      const int64 first = inner.start(pixel.at[2]) + tap * inner.dilation;
      const uint64 inside = samples_inside(first, spacing, inner.samples);
#pragma unroll 1
      for (int plane = planes.begin; plane < planes.end; ++plane) {
        const Source* from =
            corner + plane * outer.dilation * outer.sample_stride + first * inner.sample_stride;
        const float* weights =
            work.weights +
            ((plane * middle.taps + rows.begin) * inner.taps + tap) * params.weight_pitch;
#pragma unroll 1
        for (int row = rows.begin; row < rows.end; ++row) {
          const Samples samples = load(from, Step(spacing * inner.sample_stride), inside);
          add_row(accumulators, samples,
                  [&](int index) { return load_weight(params, weights, index); });
          from += middle.dilation * middle.sample_stride;
          weights += inner.taps * params.weight_pitch;
        }
      }
    }
    store(params, work, work.out, accumulators);
  }

  /// Each step loads the rows of samples that output row `step` is the first to see, and adds them
  /// to all outputs that see them. `open[age]` is the output row that started `age` steps before.
  WOOTZ_DEVICE static void walk(const Params& params, const Work& work) {
    constexpr int row_stride = Config::stride;
    constexpr int ages = ceil_div(Config::rows, row_stride);
    const auto& [outer, middle, inner] = params.windows.axes;
    Channels<float> filter[Config::rows * taps];
#pragma unroll
    for (int i = 0; i < Config::rows * taps; ++i) filter[i] = load_weight(params, work.weights, i);
    Accumulators open[ages];
#pragma unroll
    for (Accumulators& accumulators : open)
      for_each_sum([&](int i, int j) { accumulators[i][j] = work.bias[j]; });

    const int outputs = min(params.walk, int(params.pixels.radices.of[1].value - work.pixel.at[1]));
    const auto top = static_cast<int>(middle.start(work.pixel.at[1]));
    const int end = min(top + (outputs - 1) * row_stride + Config::rows, int(middle.samples));
    const int64 first = inner.start(work.pixel.at[2]);
    const auto inside = static_cast<uint32>(samples_inside(first, 1, inner.samples));
    // The steps in the padding above add nothing.
    int step = min(max(-top, 0) / row_stride, ages - 1);
    int row = top + step * row_stride;
    const Source* from = work.image + row * middle.sample_stride + first * inner.sample_stride;
    Samples next[row_stride];
    const auto load_next = [&] {
#pragma unroll
      for (int i = 0; i < row_stride; ++i, from += middle.sample_stride) {
        next[i] = load(from, Step(inner.sample_stride), row + i >= 0 && row + i < end ? inside : 0);
      }
    };
    Out* to = work.out;
    const auto age = [&] {
#pragma unroll
      for (int older = ages - 1; older >= 0; --older) {
        for_each_sum([&](int i, int j) {
          open[older][i][j] = older > 0 ? open[older - 1][i][j] : work.bias[j];
        });
      }
    };
    const auto finish_oldest = [&] {
      if (++step < ages) return;
      store(params, work, to, open[ages - 1]);
      to += params.pixels.strides[2];
    };
    load_next();
#pragma unroll 1
    while (row < end) {
      Samples samples[row_stride];
#pragma unroll
      for (int i = 0; i < row_stride; ++i) samples[i] = next[i];
      row += row_stride;
      load_next();
      age();
#pragma unroll
      for (int i = 0; i < row_stride; ++i) {
#pragma unroll
        for (int tap_row = i + (Config::rows - 1 - i) / row_stride * row_stride; tap_row >= 0;
             tap_row -= row_stride) {
          add_row(open[tap_row / row_stride], samples[i],
                  [&](int index) { return filter[tap_row * taps + index]; });
        }
      }
      finish_oldest();
    }
#pragma unroll 1
    while (step < outputs + ages - 1) {
      age();
      finish_oldest();
    }
  }

  template <class Visit>
  WOOTZ_DEVICE static void for_each_sum(Visit visit) {
#pragma unroll
    for (int index = 0; index < run_length * width; ++index) visit(index / width, index % width);
  }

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

  template <class Loaded>
  WOOTZ_DEVICE static float channel_of(const Loaded& loaded, int j) {
    if constexpr (width == 2) {
      return j == 0 ? loaded.first() : loaded.second();
    } else {
      return ptx::to_float(loaded);
    }
  }

  WOOTZ_DEVICE static Samples load(const Source* from, Step step, uint64 inside) {
    Samples samples;
#pragma unroll
    for (int i = 0; i < span; ++i) {
      const auto* at = reinterpret_cast<const Channels<Source>*>(from + int64{step} * i);
      samples.at[i] = (inside >> i & 1) != 0 ? *at : Channels<Source>{};
    }
    return samples;
  }

  WOOTZ_DEVICE static Channels<float> load_weight(const Params& params, const float* first,
                                                  int tap) {
    return *reinterpret_cast<const Channels<float>*>(first + int64{int(params.weight_pitch)} * tap);
  }

  template <class Weights>
  WOOTZ_DEVICE static void add_row(Accumulators& accumulators, const Samples& samples,
                                   Weights weights) {
#pragma unroll
    for (int tap = 0; tap < taps; ++tap) {
      const Channels<float> weight = weights(tap);
      for_each_sum([&](int i, int j) {
        accumulators[i][j] = fmaf(channel_of(samples.at[i * Config::stride + tap], j),
                                  channel_of(weight, j), accumulators[i][j]);
      });
    }
  }

  WOOTZ_DEVICE static void store(const Params& params, const Work& work, Out* to,
                                 const Accumulators& accumulators) {
#pragma unroll
    for (int i = 0; i < run_length; ++i, to += params.pixels.strides[3]) {
      const auto result = [&](int j) { return Fused::finish(accumulators[i][j]); };
      if constexpr (width == 2) {
        const auto pair = tile::Pair<Out>::round(result(0), result(1));
        if (i < work.outputs) *reinterpret_cast<tile::Pair<Out>*>(to) = pair;
      } else {
        if (i < work.outputs) *to = ptx::round_to<Out>(result(0));
      }
    }
  }
};

}  // namespace wootz::kernels
