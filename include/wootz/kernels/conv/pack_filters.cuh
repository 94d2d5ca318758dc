#pragma once

#include "wootz/kernels/conv/pack_channels.cuh"

namespace wootz::kernels {

/// Copies a weight of any strides into the columns of a convolution's product. A sample that a
/// phase meets with no tap gets zeros. `Config` is that of `store_unit`.
template <class Config>
class PackFilters {
  using Source = typename Config::Source;
  static constexpr int units = Config::unit == 1 ? 1 : pack_thread_rows;  ///< Of a thread.

 public:
  using Params = PackFiltersParams;
  static constexpr int threads = pack_threads;
  struct Shared {};

  WOOTZ_DEVICE static void run(const Params& params) {
    // With `lanes_apart`, a warp has two lanes of each run, and the others lie in other warps.
    const uint32 thread = threadIdx.x;
    const uint32 lane =
        params.lanes_apart ? thread / 64 * 2 + thread % 2 : thread & ((1 << params.lane_bits) - 1);
    uint64 rest = uint64{blockIdx.x} * (threads >> params.lane_bits) +
                  (params.lanes_apart ? thread / 2 % 32 : thread >> params.lane_bits);
    const auto next_digit = [&](uint32 extent) {
      const uint64 whole = rest;
      rest /= extent;
      return static_cast<uint32>(whole - rest * extent);
    };
    const uint32 first =
        next_digit(params.samples_first ? params.sample_count : params.column_count);
    const uint32 second =
        next_digit(params.samples_first ? params.column_count : params.sample_count);
    const uint32 sample = params.samples_first ? first : second;
    const uint32 index = params.samples_first ? second : first;
    const int step = Config::unit << params.lane_bits;
    const int position = static_cast<int>(rest) * step * units + lane * Config::unit;

    Column column = params.columns.split(index);
    const uint32 member = params.group_filters.divide(column.filter);
    const int channel = position - static_cast<int>(member) * params.channels;
    const Source* from = static_cast<const Source*>(params.from) +
                         (column.group * params.joined + member) * params.group_stride +
                         column.filter * params.filter_stride + channel * params.channel_stride;
    const Digits at = params.window.split(sample);
    uint32 channels = params.channels;
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      const PhaseAxis& axis = params.columns.axes[i];
      const int tap = axis.tap(column.phase[i], static_cast<int>(at.at[i]));
      if (tap < 0 || tap >= axis.taps) channels = 0;
      from += tap * params.tap_strides[i];
    }
    ptx::wait_for_prior_grids();

    Source values[units][Config::unit];
#pragma unroll
    for (int item = 0; item < units; ++item, from += step * params.channel_stride) {
      if (position + item * step >= params.padded) break;
#pragma unroll
      for (int i = 0; i < Config::unit; ++i) {
        values[item][i] = uint32(channel + item * step + i) < channels
                              ? from[i * params.channel_stride]
                              : Source{};
      }
    }
    auto* const run = static_cast<typename Config::Element*>(params.to) +
                      (index * params.to_column_stride + sample * params.to_sample_stride);
#pragma unroll
    for (int item = 0; item < units; ++item) {
      if (position + item * step < params.padded)
        store_unit<Config>(values[item], run, position + item * step);
    }
  }
};

}  // namespace wootz::kernels
