#pragma once

#include "wootz/kernels/conv/params.h"
#include "wootz/kernels/loops/split_float.cuh"
#include "wootz/ptx/grid.cuh"

namespace wootz::kernels {

/// Copies images or filters of any strides into dense rows of aligned runs of channels. `Config`
/// has the `Source` and `Element` types, and the `unit` of elements that a thread takes at a time.
/// With `splits_floats`, each 64 channels are written as three blocks of FloatPieces.
template <class Config>
class PackChannels {
  using Source = typename Config::Source;
  using Element = typename Config::Element;
  static constexpr int unit = Config::unit;

  struct alignas(unit * sizeof(Element)) Unit {
    Element values[unit];
  };

 public:
  using Params = PackParams;
  static constexpr int threads = pack_threads;
  struct Shared {};

  WOOTZ_DEVICE static void run(const Params& params) {
    const Tile tile = params.scheduler.tile(blockIdx.x);
    const uint32 column = (tile.column + (threadIdx.x & ((1 << params.lane_bits) - 1))) * unit;
    const uint32 group = column / params.padded;
    const int shift = tile.matrix / params.filters % params.joined * params.channels;
    const int channel = column - group * params.padded - shift;
    const Source* from = static_cast<const Source*>(params.from) +
                         tile.matrix * params.from_stride +
                         (int64{group} * params.channels + channel) * params.channel_stride;
    const auto row_of = [&](int item) {
      return tile.row + ((item * threads + threadIdx.x) >> params.lane_bits);
    };
    ptx::wait_for_prior_grids();
    if (group >= params.groups) return;

    Source values[pack_thread_rows][unit];
#pragma unroll
    for (int item = 0; item < pack_thread_rows; ++item) {
      const Source* row = from + params.rows.offset(min(row_of(item), params.row_count - 1));
#pragma unroll
      for (int i = 0; i < unit; ++i) {
        values[item][i] =
            uint32(channel + i) < params.channels ? row[i * params.channel_stride] : Source{};
      }
    }
#pragma unroll
    for (int item = 0; item < pack_thread_rows; ++item) {
      if (row_of(item) >= params.row_count) break;
      store(values[item], static_cast<Element*>(params.to) + tile.matrix * params.to_stride,
            row_of(item) * params.groups * params.padded + column);
    }
  }

 private:
  WOOTZ_DEVICE static void store(const Source (&values)[unit], Element* matrix, int64 position) {
    if constexpr (Config::splits_floats) {
      store_pieces([&](int i) { return ptx::to_float(values[i]); }, matrix, position);
    } else {
      Unit converted;
#pragma unroll
      for (int i = 0; i < unit; ++i) {
        converted.values[i] = ptx::round_to<Element>(ptx::to_float(values[i]));
      }
      using Words = Choose<sizeof(Unit) == 16, uint4, uint2>;
      *reinterpret_cast<Words*>(matrix + position) = reinterpret_cast<const Words&>(converted);
    }
  }
};

}  // namespace wootz::kernels
