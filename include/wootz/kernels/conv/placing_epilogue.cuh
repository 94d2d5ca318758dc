#pragma once

#include "wootz/kernels/conv/placement.h"
#include "wootz/kernels/loops/addends.cuh"
#include "wootz/kernels/loops/fusion.cuh"

namespace wootz::kernels {

/// Which neighbours in a tile are aligned neighbours in memory, and are kept or cut together.
/// Quads are for 16-bit results.
enum class Runs { none, column_pairs, column_quads, row_quads };

/// The epilogue of a result whose rows and columns both lie anywhere, as with channels first or
/// with phases. It stores from the registers. Each lane works out one of every 32 rows and columns.
template <class MMA, class Fused, class Scheduler, Runs Adjacent>
class PlacingEpilogue {
  using Accumulators = typename MMA::Accumulators;
  using Out = typename Fused::Out;
  using Pair = tile::Pair<Out>;
  static constexpr int strips = Accumulators::rows / 16;
  static constexpr int bands = ceil_div(Accumulators::columns, 32);
  static_assert(Accumulators::columns % 16 == 0);

 public:
  using Addend = NoAddend;
  struct Staging {};

  WOOTZ_DEVICE PlacingEpilogue(const EpilogueParams& params, const Scheduler& scheduler,
                               const MMA& mma, Staging& /*staging*/)
      : output_(params.output), scheduler_(scheduler), mma_(mma) {}

  WOOTZ_DEVICE void start(const Tile& tile) {
    has_taps_ = 0;
#pragma unroll
    for (int band = 0; band < bands; ++band) {
      const Column column = lane_column(tile, band);
      has_taps_ |= uint32{placement().columns.has_taps(column)} << band;
      if constexpr (Fused::has_c) {
        biases_[band] = *output_.c.at<typename Fused::C>(0, 0, placement().filter_of(column));
      }
    }
  }

  WOOTZ_DEVICE void overlap(bool /*last_step*/) {}
  WOOTZ_DEVICE void add(Accumulators& /*accumulators*/) {}
  WOOTZ_DEVICE void close() {}

  WOOTZ_DEVICE void store(const Tile& tile, Accumulators& accumulators) {
    Place rows[strips][2];
    find_rows(tile, rows);
#pragma unroll
    for (int band = 0; band < bands; ++band) {
      // The branch also keeps the compiler from starting on all bands, and running out of
      // registers.
      if (band > 0 &&
          static_cast<uint32>(tile.column) + mma_.column() + 32 * band >= output_.columns)
        break;
      const bool exists = column_of(tile, band) < output_.columns;
      const int64 columns = packed(placement().of_column(lane_column(tile, band), exists));
      const uint32 has_taps = __ballot_sync(~0U, has_taps_ >> band & 1);
#pragma unroll
      for (int first = 0; first < 32; first += 16) {
        if (32 * band + first >= Accumulators::columns) break;
        auto sums = accumulators.template part<Accumulators::rows, 16>(0, 32 * band + first);
        sums.pin();
        finish(sums, band, first, has_taps);
        store_columns(sums.template cast<Out>(), rows, columns, first);
      }
    }
  }

  Addend addend;

 private:
  WOOTZ_DEVICE const Placement& placement() const { return scheduler_.placement; }

  WOOTZ_DEVICE uint32 column_of(const Tile& tile, int band) const {
    return static_cast<uint32>(tile.column) + mma_.column() + 32 * band + ptx::lane_index();
  }

  /// K is not split, so `part` counts the matrices.
  WOOTZ_DEVICE Column lane_column(const Tile& tile, int band) const {
    const auto columns = static_cast<uint32>(output_.columns);
    uint32 index = tile.part * columns + min(column_of(tile, band), columns - 1);
    ptx::pin_register(index);  // Or its digits would take registers all through the K loop.
    return placement().columns.split(index);
  }

  WOOTZ_DEVICE static int64 packed(Place place) { return place.offset * 256 + place.cuts; }

  WOOTZ_DEVICE static Place of_lane(int64 packed, int lane) {
    const int64 bits = __shfl_sync(~0U, packed, lane);
    return {bits >> 8, static_cast<uint32>(bits)};
  }

  /// Where a lane's quad starts, among the 16 rows or columns of two blocks.
  WOOTZ_DEVICE static int quad_start() { return tile::lane_column() + ptx::lane_index() % 2 * 6; }

  WOOTZ_DEVICE void find_rows(const Tile& tile, Place (&rows)[strips][2]) const {
    const int lane = ptx::lane_index();
    int64 own = 0;
#pragma unroll
    for (int strip = 0; strip < strips; ++strip) {
      if (strip % 2 == 0) {
        const uint32 row = static_cast<uint32>(tile.row) + mma_.row() +
                           (strip + lane / 16) * MMA::strip_pitch + lane % 16;
        own = packed(Placement::of_row(scheduler_.pixel(row, MMA::warps * Accumulators::rows),
                                       scheduler_.out));
      }
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int row = Adjacent == Runs::row_quads ? quad_start() : 8 * half + tile::lane_row();
        rows[strip][half] = of_lane(own, strip % 2 * 16 + row);
      }
    }
  }

  template <class Sums>
  WOOTZ_DEVICE void finish(Sums& sums, int band, int first, uint32 has_taps) const {
#pragma unroll
    for (int index = 0; index < 4; ++index) {
      const int lane = first + index / 2 * 8 + tile::lane_column() + index % 2;
      float bias = 0.0F;
      if constexpr (Fused::has_c) bias = __shfl_sync(~0U, ptx::to_float(biases_[band]), lane);
#pragma unroll
      for (auto& row : sums.pairs) {
        float& sum = index % 2 == 0 ? row[index / 2].x : row[index / 2].y;
        // A phase without taps has multiplied by zeros, which makes NaN of an infinity.
        if ((has_taps >> lane & 1) == 0) sum = 0.0F;
        sum = Fused::finish(Fused::has_c ? sum + bias : sum);
      }
    }
  }

  /// Those 16 columns of a band that start with `first`.
  template <class Values>
  WOOTZ_DEVICE void store_columns(const Values& values, const Place (&rows)[strips][2],
                                  int64 columns, int first) const {
    if constexpr (Adjacent == Runs::column_quads) {
      const Place column = of_lane(columns, first + quad_start());
#pragma unroll
      for (int i = 0; i < 2 * strips; ++i) {
        store_quad(rows[i / 2][i % 2], column, values.pairs[i][0].bits, values.pairs[i][1].bits);
      }
    } else if constexpr (Adjacent == Runs::row_quads) {
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        const Place column = of_lane(columns, first + 8 * j + tile::lane_row());
#pragma unroll
        for (int strip = 0; strip < strips; ++strip) {
          store_quad(rows[strip][0], column, ptx::transpose_block(values.pairs[2 * strip][j].bits),
                     ptx::transpose_block(values.pairs[2 * strip + 1][j].bits));
        }
      }
    } else {
      constexpr int run = Adjacent == Runs::column_pairs ? 2 : 1;
#pragma unroll
      for (int index = 0; index < 4; index += run) {
        const Place column =
            of_lane(columns, first + index / 2 * 8 + tile::lane_column() + index % 2);
#pragma unroll
        for (int i = 0; i < 2 * strips; ++i) {
          const Place& row = rows[i / 2][i % 2];
          const Pair pair = values.pairs[i][index / 2];
          if constexpr (run == 2) {
            if (meet(row, column)) *reinterpret_cast<Pair*>(at(row, column)) = pair;
          } else if constexpr (sizeof(Out) == 2) {
            if (meet(row, column)) *at(row, column) = {uint16(pair.bits >> index % 2 * 16)};
          } else {
            if (meet(row, column)) *at(row, column) = index % 2 == 0 ? pair.x : pair.y;
          }
        }
      }
    }
  }

  /// An even lane takes its neighbour's pair of the `first` block, and gives that of the `second`.
  /// Four lanes then fill a sector of 32 bytes.
  WOOTZ_DEVICE void store_quad(Place row, Place column, uint32 first, uint32 second) const {
    const bool is_odd = ptx::lane_index() % 2 != 0;
    const uint32 taken = __shfl_xor_sync(~0U, is_odd ? first : second, 1);
    ptx::store_global_if(meet(row, column), at(row, column), is_odd ? taken : first,
                         is_odd ? second : taken);
  }

  WOOTZ_DEVICE static bool meet(Place row, Place column) {
    return (row.cuts & column.cuts & 255) == 0;
  }

  WOOTZ_DEVICE Out* at(Place row, Place column) const {
    return static_cast<Out*>(output_.out.data) + row.offset + column.offset;
  }

  const OutputParams& output_;
  const Scheduler& scheduler_;
  MMA mma_;
  uint32 has_taps_;  ///< A bit for this lane's column of each band.
  Choose<Fused::has_c, typename Fused::C, float> biases_[bands];
};

}  // namespace wootz::kernels
