#pragma once

#include "wootz/kernels/conv/sample_rows.cuh"
#include "wootz/kernels/loops/fusion.cuh"

namespace wootz::kernels {

/// A convolution with one channel in each group, by plain multiply-adds. A thread has `width`
/// neighbouring channels of a `run` of outputs along the last axis, and reads through L1. Its
/// neighbours have the next channels or, if the layer is `planar`, the next runs.
///
/// It takes `Config::taps` of a filter's row at a time. If those are several, they are the whole
/// row, without dilation and with a constant `stride`, and each sample is loaded once for them all.
/// With several `Config::rows`, it holds the whole filter, and walks down the image. In a plane,
/// samples may be `loaded` several at a time, with a run's first at `skew` in its aligned unit.
///
/// If the input `is_spaced`, a row has samples only at every `spacing`th position, from `skipped`
/// after a run's first on. The origin of the last axis then counts samples.
template <class Config>
class Depthwise {
  using Source = typename Config::Source;
  using Fused = typename Config::Fused;
  using Out = typename Fused::Out;
  static constexpr int width = Config::width;
  static constexpr int run_length = Config::run;
  static constexpr int taps = Config::taps;
  static constexpr int positions = (run_length - 1) * Config::stride + taps;
  static_assert(taps > 1 || Config::stride * Config::spacing == 1);
  static_assert(run_length % Config::spacing == 0 && run_length % Config::stored == 0);

  using Samples = SampleRow<Source, width, ceil_div(positions - Config::skipped, Config::spacing)>;
  using StoredWeight = typename Config::Weight;
  using Weight = Channels<float, width>;
  using Accumulators = float[run_length][width];

  /// A thread's share of the problem.
  struct Work {
    Digits pixel;
    const Source* image;
    const StoredWeight* weights;
    Out* out;
    int outputs;  ///< Of a row, from its first to the edge.
    float bias[width];
  };

  /// The taps of an axis that meet samples, and the first of those.
  struct Meeting : TapRange {
    int64 sample;
  };

 public:
  using Params = DepthwiseParams;
  static constexpr int threads = depthwise_threads;
  struct Shared {};

  WOOTZ_DEVICE static void run(const Params& params) {
    uint32 lane = blockIdx.x * threads + threadIdx.x;
    const bool has_work = lane < params.threads;
    Digits pixel = params.windows.pixels.split(Config::planar ? lane : params.lanes.divide(lane));
    if constexpr (Config::planar) {
      lane = pixel.outer;
      pixel.outer = params.lanes.divide(lane);
    }
    pixel.at[1] *= params.walk;
    pixel.at[2] *= run_length;
    const uint32 filter = lane * width;
    uint32 copy = filter;
    const uint32 channel = params.multiplier.divide(copy);
    const OutputParams& output = params.output;
    Work work{pixel,
              static_cast<const Source*>(params.input) + pixel.outer * params.windows.image_stride +
                  channel * params.channel_stride,
              static_cast<const StoredWeight*>(params.weights) + filter * params.filter_stride,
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
  WOOTZ_DEVICE static Meeting meet(const WindowAxis& axis, uint32 output, int spacing) {
    const int64 start = axis.start(output);
    if (spacing == 1) {
      const TapRange range = axis.inside(output);
      return {range, start + range.begin * axis.dilation};
    }
    const int64 sample = ceil_div<uint64>(max(start, int64{0}), spacing);
    const auto tap_of = [&](int64 position) { return valid_count(position, start, axis.taps); };
    return {{tap_of(sample * spacing), tap_of((axis.samples - 1) * spacing + 1)}, sample};
  }

  WOOTZ_DEVICE static Samples load_samples(const Source* from, const WindowAxis& inner,
                                           uint64 inside) {
    if constexpr (Config::loaded > 1) {
      return Samples::template load_units<Config::loaded, Config::skew>(from, inside);
    } else if constexpr (taps == 1) {
      return Samples::load(from, inner.stride * inner.sample_stride, inside);
    } else {
      return Samples::load(from, Config::adjacent_samples ? 1 : int(inner.sample_stride), inside);
    }
  }

  WOOTZ_DEVICE static void sum_one_row(const Params& params, const Work& work) {
    const auto& [outer, middle, inner] = params.windows.axes;
    const Digits& pixel = work.pixel;
    const int plane_step = Config::is_spaced ? params.spacings[0] : 1;
    const int row_step = Config::is_spaced ? params.spacings[1] : 1;
    const Meeting planes = meet(outer, pixel.at[0], plane_step);
    const Meeting rows = meet(middle, pixel.at[1], row_step);
    const Source* corner =
        work.image + planes.sample * outer.sample_stride + rows.sample * middle.sample_stride;
    Accumulators accumulators;
    for_each_sum([&](int i, int j) { accumulators[i][j] = work.bias[j]; });
#pragma unroll 1
    for (int tap = 0; tap < (taps > 1 ? 1 : inner.taps); ++tap) {
      const int64 first = inner.start(pixel.at[2] / Config::spacing) + tap * inner.dilation;
      const uint64 inside = taps > 1 ? Samples::inside(first, inner.samples)
                                     : Samples::inside(first, inner.stride, inner.samples);
      const Source* top = corner + first * inner.sample_stride;
#pragma unroll 1
      for (int plane = planes.begin; plane < planes.end; plane += plane_step) {
        const Source* from = top;
        top += outer.dilation * outer.sample_stride;
        const StoredWeight* weights =
            work.weights +
            ((plane * middle.taps + rows.begin) * inner.taps + tap) * params.weight_pitch;
#pragma unroll 1
        for (int row = rows.begin; row < rows.end; row += row_step) {
          const Samples samples = load_samples(from, inner, inside);
          add_row(accumulators, samples,
                  [&](int index) { return load_weight(params, weights, index); });
          from += middle.dilation * middle.sample_stride;
          weights += row_step * inner.taps * params.weight_pitch;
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
    Weight filter[Config::rows * taps];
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
    const auto inside = static_cast<uint32>(Samples::inside(first, inner.samples));
    // The steps in the padding above add nothing.
    int step = min(max(-top, 0) / row_stride, ages - 1);
    int row = top + step * row_stride;
    const Source* from = work.image + outer.start(work.pixel.at[0]) * outer.sample_stride +
                         row * middle.sample_stride + first * inner.sample_stride;
    Samples next[row_stride];
    const auto load_next = [&] {
#pragma unroll
      for (int i = 0; i < row_stride; ++i, from += middle.sample_stride) {
        next[i] = load_samples(from, inner, row + i >= 0 && row + i < end ? inside : 0);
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

  WOOTZ_DEVICE static Weight load_weight(const Params& params, const StoredWeight* first, int tap) {
    const StoredWeight* const at = first + int64{int(params.weight_pitch)} * tap;
    if constexpr (width == 1) {
      return ptx::to_float(*at);
    } else {
      return *reinterpret_cast<const Weight*>(at);
    }
  }

  template <class Weights>
  WOOTZ_DEVICE static void add_row(Accumulators& accumulators, const Samples& samples,
                                   Weights weights) {
#pragma unroll
    for (int tap = 0; tap < taps; ++tap) {
      const Weight weight = weights(tap);
      for_each_sum([&](int i, int j) {
        const int position = i * Config::stride + tap - Config::skipped;
        if (position < 0 || position % Config::spacing != 0) return;
        accumulators[i][j] = fmaf(samples(position / Config::spacing, j),
                                  channel_of<width>(weight, j), accumulators[i][j]);
      });
    }
  }

  /// With several `stored`, that many outputs of a row are an aligned run.
  WOOTZ_DEVICE static void store(const Params& params, const Work& work, Out* to,
                                 const Accumulators& accumulators) {
    constexpr int count = width * Config::stored;
#pragma unroll
    for (int i = 0; i < run_length; i += Config::stored) {
      const auto result = [&](int j) {
        return Fused::finish(accumulators[i + j / width][j % width]);
      };
      if constexpr (count > 1) {
        using Pairs = Unit<tile::Pair<Out>, count / 2>;
        Pairs run;
#pragma unroll
        for (int j = 0; j < count; j += 2)
          run.values[j / 2] = tile::Pair<Out>::round(result(j), result(j + 1));
        if (i < work.outputs) *reinterpret_cast<Pairs*>(to) = run;
      } else {
        if (i < work.outputs) *to = ptx::round_to<Out>(result(0));
      }
      to += Config::stored > 1 ? Config::stored : params.pixels.strides[3];
    }
  }
};

}  // namespace wootz::kernels
