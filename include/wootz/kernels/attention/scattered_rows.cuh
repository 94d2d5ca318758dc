#pragma once

#include "wootz/kernels/attention/scheduler.cuh"
#include "wootz/tile/mma_tile.cuh"
#include "wootz/tile/shared_tile.cuh"

namespace wootz::kernels {

/// `Warps` neighbouring warps fill a tile whose rows lie anywhere. Each lane finds one of the rows
/// that its warp copies. With `Vectors`, rows are whole aligned vectors of the tile's type or of
/// 8-bit codes, and are copied asynchronously. Without, they may have any strides and type.
template <class Tile, int Warps, class Source, bool Vectors>
class ScatteredRows {
  using T = typename Tile::Element;
  static constexpr bool has_codes = Vectors && sizeof(Source) == 1;
  static constexpr int vector = has_codes ? 16 : Tile::vector;
  static constexpr int row_threads = Tile::columns / vector < 8 ? Tile::columns / vector : 8;
  static constexpr int warp_rows = Tile::rows / Warps;
  static constexpr int pass_rows = 32 / row_threads;
  static constexpr int unrolled = Vectors ? warp_rows / pass_rows : 1;
  static_assert(32 % warp_rows == 0 && warp_rows % pass_rows == 0);

 public:
  WOOTZ_DEVICE static int lane_row() { return first_row() + ptx::lane_index() % warp_rows; }

  /// `lane_offset` is that row's, or `no_row`. Codes fill half of their place, until `widen`.
  WOOTZ_DEVICE static void load(Tile& tile, const HeadArray& array, int64 lane_offset,
                                int first_column, int columns) {
    const int64 stride = Vectors ? 1 : array.column_stride;
    const Source* from =
        static_cast<const Source*>(array.data) + (first_column + column()) * stride;
    const int columns_left = columns - first_column - column();
#pragma unroll unrolled
    for (int down = 0; down < warp_rows; down += pass_rows) {
      const int64 offset = __shfl_sync(~0U, lane_offset, down + ptx::lane_index() / row_threads);
      each_vector([&](int right) {
        const int valid = offset == no_row ? 0 : columns_left - right;
        T* to = &tile(row(), own_column(), down, right);
        if constexpr (Vectors) {
          ptx::copy_async_or_zero<16>(to, from + offset + right, valid > 0);
        } else {
          tile::Vector<T>::gather(from + offset + right * stride, stride, valid).store_shared(to);
        }
      });
    }
  }

  /// Turns codes that have landed into elements. A thread reads only the place that it, or the same
  /// thread of another `Warps`, has filled.
  WOOTZ_DEVICE static void widen(Tile& tile) {
    if constexpr (has_codes) {
      each_vector([&](int right) {
        uint4 codes[unrolled];
#pragma unroll
        for (int pass = 0; pass < unrolled; ++pass) {
          codes[pass] =
              reinterpret_cast<uint4&>(tile(row(), own_column(), pass * pass_rows, right));
        }
#pragma unroll
        for (int pass = 0; pass < unrolled; ++pass) {
          const auto put = [&](int column, bool is_second) {
            const uint32 low = is_second ? codes[pass].z : codes[pass].x;
            const uint32 high = is_second ? codes[pass].w : codes[pass].y;
            ptx::store_shared(&tile(row(), column, pass * pass_rows, right),
                              {widened(low, false), widened(low, true), widened(high, false),
                               widened(high, true)});
          };
          put(own_column(), is_shifted());
          put(own_column() ^ 8, !is_shifted());
        }
      });
    }
  }

 private:
  WOOTZ_DEVICE static int first_row() { return threadIdx.x / 32 % Warps * warp_rows; }
  WOOTZ_DEVICE static int row() { return first_row() + ptx::lane_index() / row_threads; }
  WOOTZ_DEVICE static int column() { return threadIdx.x % row_threads * vector; }

  /// The codes of every other panel wait in the second half of their place, which has other banks.
  WOOTZ_DEVICE static bool is_shifted() { return has_codes && column() >= 64; }
  WOOTZ_DEVICE static int own_column() { return column() + (is_shifted() ? 8 : 0); }

  template <class Visit>
  WOOTZ_DEVICE static void each_vector(Visit visit) {
    constexpr int step = row_threads * vector;
#pragma unroll
    for (int right = 0; right < Tile::columns; right += step) {
      if (right + step <= Tile::columns || column() + right < Tile::columns) visit(right);
    }
  }

  /// The low or the high two of four codes.
  WOOTZ_DEVICE static uint32 widened(uint32 codes, bool high) {
    tile::Pair<float16> pair;
    if constexpr (ptx::has_float8) {
      pair.bits = ptx::convert_e4m3_pair(codes, high);
    } else {
      pair.bits = ptx::widen_e4m3_pair(ptx::permute(codes, 0, 0x3120), high);
    }
    return is_same<T, float16> ? pair.bits : tile::Pair<T>::round(pair.first(), pair.second()).bits;
  }
};

/// Of a tile's row in Q, or `no_row`.
template <class Config>
WOOTZ_DEVICE int64 query_offset(const StridedAttentionParams& params, const AttentionPlace& place,
                                int row) {
  const AttentionSchedule& schedule = params.attention.schedule;
  const auto [query, head] = place.locate<true>(schedule, row);
  return query < place.visibility<Config>(schedule).queries
             ? params.q.offset(place.batch, head, place.row_of<Config>(query))
             : no_row;
}

}  // namespace wootz::kernels
