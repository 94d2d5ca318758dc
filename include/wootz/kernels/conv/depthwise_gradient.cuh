#pragma once

#include "wootz/kernels/conv/sample_rows.cuh"
#include "wootz/tile/shared_tile.cuh"

namespace wootz::kernels {

/// The parts of the gradient of a weight with one channel in each group. A thread keeps the sums of
/// `rows` by `taps` of `width` filters, and takes a `run` of outputs at a time, as in Depthwise.
/// Several rows or taps are all that the filter has along their axis.
///
/// With a `Source` of void every sample is 1, which gives the gradient of a bias.
template <class Config>
class DepthwiseGradient {
  using Source = typename Config::Source;
  using Gradient = typename Config::Gradient;
  static constexpr int width = Config::width;
  static constexpr int taps = Config::taps;
  static constexpr int count = Config::rows * taps * width;
  static constexpr int warps = depthwise_threads / 32;
  using Gradients = SampleRow<Gradient, width, Config::run>;

  /// Of the first of a thread's taps.
  struct Taps {
    int plane, row, column;
  };

 public:
  using Params = DepthwiseGradientParams;
  static constexpr int threads = depthwise_threads;
  struct Shared {
    float sums[warps][warps][32];
  };

  WOOTZ_DEVICE static void run(const Params& params) {
    const auto& [outer, middle, inner] = params.windows.axes;
    const Digits unit = params.tap_units.split(blockIdx.x);
    const Taps first{int(unit.at[0]), int(unit.at[1]), int(unit.at[2])};
    uint32 chunk = unit.outer;
    const uint32 split = params.chunks.divide(chunk);
    const uint32 lanes = 1 << params.lane_bits;
    const uint32 filter = (chunk * lanes + (threadIdx.x & (lanes - 1))) * width;
    const uint32 end =
        filter < params.filters ? min((split + 1) * params.split_runs, params.runs) : 0;
    ptx::wait_for_prior_grids();

    float sums[count] = {};
#pragma unroll 1
    for (uint32 index = split * params.split_runs + (threadIdx.x >> params.lane_bits); index < end;
         index += threads >> params.lane_bits) {
      Digits pixel = params.windows.pixels.split(index);
      pixel.at[2] *= Config::run;
      add_run(params, pixel, filter, first, sums);
    }
    const int first_tap = (first.plane * middle.taps + first.row) * inner.taps + first.column;
    float* const part = params.parts + split * params.part_stride + filter;
    add_up(params, sums, [&](int index, float sum) {
      const int tap = first_tap + index / width / taps * inner.taps + index / width % taps;
      if (filter < params.filters) part[tap * params.tap_stride + index % width] = sum;
    });
  }

 private:
  WOOTZ_DEVICE static void add_run(const Params& params, const Digits& pixel, uint32 filter,
                                   const Taps& first, float (&sums)[count]) {
    const int outputs = params.pixels.radices.of[2].value - pixel.at[2];
    const Gradients gradients =
        Gradients::load(static_cast<const Gradient*>(params.gradient) +
                            params.pixels.offset(pixel) + filter * params.filter_stride,
                        Config::adjacent_pixels ? 1 : params.pixels.strides[3],
                        (uint64{1} << min(outputs, Config::run)) - 1);
    if constexpr (is_same<Source, void>) {
#pragma unroll
      for (int i = 0; i < Config::run * width; ++i)
        sums[i % width] += gradients(i / width, i % width);
    } else {
      using Samples = SampleRow<Source, width, (Config::run - 1) * Config::stride + taps>;
      const auto& [outer, middle, inner] = params.windows.axes;
      const int64 plane = outer.start(pixel.at[0]) + first.plane * outer.dilation;
      if (uint64(plane) >= outer.samples) return;
      int64 row = middle.start(pixel.at[1]) + first.row * middle.dilation;
      const int64 column = inner.start(pixel.at[2]) + first.column * inner.dilation;
      const uint64 inside = taps > 1 ? Samples::inside(column, inner.samples)
                                     : Samples::inside(column, inner.stride, inner.samples);
      const int64 step = taps > 1 ? (Config::adjacent_pixels ? 1 : inner.sample_stride)
                                  : inner.stride * inner.sample_stride;
      const Source* from =
          static_cast<const Source*>(params.input) + pixel.outer * params.windows.image_stride +
          params.multiplier.divide(filter) * params.channel_stride + plane * outer.sample_stride +
          row * middle.sample_stride + column * inner.sample_stride;
      if (outputs >= Config::run) {
        add_rows<Samples, true>(middle, from, row, step, inside, gradients, outputs, sums);
      } else {
        add_rows<Samples, false>(middle, from, row, step, inside, gradients, outputs, sums);
      }
    }
  }

  /// Unless the run is `Whole`, the outputs past the edge are left out: they could meet infinities.
  template <class Samples, bool Whole, class T>
  WOOTZ_DEVICE static void add_rows(const WindowAxis& axis, const T* from, int64 row, int64 step,
                                    uint64 inside, const Gradients& gradients, int outputs,
                                    float (&sums)[count]) {
#pragma unroll
    for (int tap_row = 0; tap_row < Config::rows; ++tap_row) {
      const Samples samples = Samples::load(from, step, uint64(row) < axis.samples ? inside : 0);
      row += axis.dilation;
      from += axis.dilation * axis.sample_stride;
#pragma unroll
      for (int i = 0; i < Config::run; ++i) {
        if (!Whole && i >= outputs) continue;
#pragma unroll
        for (int index = 0; index < taps * width; ++index) {
          float& sum = sums[tap_row * taps * width + index];
          sum = fmaf(gradients(i, index % width),
                     samples(i * Config::stride + index / width, index % width), sum);
        }
      }
    }
  }

  /// Over the threads that share a filter. Each warp finishes one of every few sums.
  template <class Store>
  WOOTZ_DEVICE static void add_up(const Params& params, float (&sums)[count], Store store) {
    Shared& shared = tile::dynamic_shared<Shared>();
    const int warp = threadIdx.x / 32;
    const int lane = ptx::lane_index();
#pragma unroll
    for (int first = 0; first < count; first += warps) {
      __syncthreads();
#pragma unroll
      for (int i = 0; i < warps; ++i) {
        if (first + i < count) shared.sums[i][warp][lane] = sums[first + i];
      }
      __syncthreads();
      if (first + warp >= count) continue;
      float sum = 0.0F;
#pragma unroll
      for (int other = 0; other < warps; ++other) sum += shared.sums[warp][other][lane];
#pragma unroll 1
      for (int apart = 1 << params.lane_bits; apart < 32; apart *= 2) {
        sum += __shfl_xor_sync(~0U, sum, apart);
      }
      if (lane >> params.lane_bits == 0) store(first + warp, sum);
    }
  }
};

}  // namespace wootz::kernels
