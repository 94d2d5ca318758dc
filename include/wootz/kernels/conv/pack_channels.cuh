#pragma once

#include "wootz/kernels/conv/pack_params.h"
#include "wootz/kernels/loops/split_float.cuh"
#include "wootz/ptx/grid.cuh"

namespace wootz::kernels {

/// Stores the channels from `position` on of a packed row. `Config` has the `Source` and `Element`
/// types, and the `unit` of channels that a thread takes. With `splits_floats`, each 64 channels
/// are written as three blocks of FloatPieces.
template <class Config>
WOOTZ_DEVICE void store_unit(const typename Config::Source (&values)[Config::unit],
                             typename Config::Element* row, int64 position) {
  using Element = typename Config::Element;
  if constexpr (Config::splits_floats) {
    store_pieces([&](int i) { return ptx::to_float(values[i]); }, row, position);
  } else {
    Unit<Element, Config::unit> converted;
#pragma unroll
    for (int i = 0; i < Config::unit; ++i) {
      if constexpr (is_same<Element, typename Config::Source>) {
        converted.values[i] = values[i];
      } else {
        converted.values[i] = ptx::round_to<Element>(ptx::to_float(values[i]));
      }
    }
    constexpr int bytes = sizeof(converted);
    using Words = Choose<bytes == 16, uint4, Choose<bytes == 8, uint2, uint32>>;
    *reinterpret_cast<Words*>(row + position) = reinterpret_cast<const Words&>(converted);
  }
}

/// Copies images of any strides into dense rows of aligned runs of channels. With
/// `Config::adjacent_rows`, a thread's pixels are an aligned run in the source, so that it
/// transposes in its registers.
template <class Config>
class PackChannels {
  using Source = typename Config::Source;
  static constexpr int unit = Config::unit;
  static constexpr int rows = pack_thread_rows;

 public:
  using Params = PackChannelsParams;
  static constexpr int threads = pack_threads;
  struct Shared {};

  WOOTZ_DEVICE static void run(const Params& params) {
    const Tile tile = params.scheduler.tile(blockIdx.x);
    const uint32 column = (tile.column + (threadIdx.x & ((1 << params.lane_bits) - 1))) * unit;
    const uint32 group = column / params.padded;
    const int channel = column - group * params.padded;
    const Source* from = static_cast<const Source*>(params.from) +
                         tile.matrix * params.from_stride +
                         (int64{group} * params.channels + channel) * params.channel_stride;
    const auto row_of = [&](int item) {
      return tile.row + (Config::adjacent_rows
                             ? (threadIdx.x >> params.lane_bits) * rows + item
                             : (item * threads + threadIdx.x) >> params.lane_bits);
    };
    ptx::wait_for_prior_grids();
    if (group >= params.groups || row_of(0) >= params.row_count) return;

    constexpr int run = Config::adjacent_rows ? rows : 1;
    using Run = Unit<Source, run>;
    Source values[rows][unit];
#pragma unroll
    for (int item = 0; item < rows; item += run) {
      const Source* row = from + params.rows.offset(min(row_of(item), params.row_count - 1));
#pragma unroll
      for (int i = 0; i < unit; ++i) {
        const Run loaded = channel + i < params.channels
                               ? *reinterpret_cast<const Run*>(row + i * params.channel_stride)
                               : Run{};
#pragma unroll
        for (int j = 0; j < run; ++j) values[item + j][i] = loaded.values[j];
      }
    }
    auto* const image =
        static_cast<typename Config::Element*>(params.to) + tile.matrix * params.to_stride;
#pragma unroll
    for (int item = 0; item < rows; ++item) {
      if (row_of(item) >= params.row_count) break;
      store_unit<Config>(values[item], image,
                         row_of(item) * params.groups * params.padded + column);
    }
  }
};

}  // namespace wootz::kernels
