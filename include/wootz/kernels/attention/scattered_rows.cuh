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
  static constexpr int step = row_threads * vector;
  static constexpr int warp_rows = Tile::rows / Warps;
  static constexpr int pass_rows = 32 / row_threads;
  static constexpr int unrolled = Vectors ? warp_rows / pass_rows : 1;
  static_assert(32 % warp_rows == 0 && warp_rows % pass_rows == 0);

 public:
  WOOTZ_DEVICE static int lane_row() { return first_row() + ptx::lane_index() % warp_rows; }

  /// `lane_offset` is that row's, or `no_row`. Codes fill half of the tile, until `widen`.
  WOOTZ_DEVICE static void load(Tile& tile, const HeadArray& array, int64 lane_offset,
                                int first_column, int columns) {
    const int64 stride = Vectors ? 1 : array.column_stride;
    // Whole addresses cost fewest instructions for each row. No real one is negative.
    const Source* const first = static_cast<const Source*>(array.data) + first_column * stride;
    const int64 lane_address =
        lane_offset == no_row ? no_row : reinterpret_cast<int64>(first + lane_offset);
    const int columns_left = columns - first_column - column();
#pragma unroll unrolled
    for (int down = 0; down < warp_rows; down += pass_rows) {
      const int64 address = __shfl_sync(~0U, lane_address, down + ptx::lane_index() / row_threads);
      const Source* const from = reinterpret_cast<const Source*>(address) + column() * stride;
#pragma unroll
      for (int right = 0; right < Tile::columns; right += step) {
        if (!is_inside(right)) break;
        const bool is_row = static_cast<int>(address >> 32) >= 0;
        T* to = &landing(tile, down, right);
        if constexpr (Vectors) {
          ptx::copy_async_or_zero<16>(to, from + right, is_row && right < columns_left);
        } else {
          tile::Vector<T>::gather(from + right * stride, stride, is_row ? columns_left - right : 0)
              .store_shared(to);
        }
      }
    }
  }

  /// Turns codes that have landed into elements, in place. A thread reads only what it, or the same
  /// thread of other `Warps`, has copied.
  WOOTZ_DEVICE static void widen(Tile& tile) {
    if constexpr (has_codes) {
#pragma unroll
      for (int right = 0; right < Tile::columns; right += step) {
        uint4 codes[unrolled];
#pragma unroll
        for (int pass = 0; pass < unrolled; ++pass) {
          if (is_inside(right))
            codes[pass] = reinterpret_cast<uint4&>(landing(tile, pass * pass_rows, right));
        }
        __syncwarp();
        if (!is_inside(right)) continue;
#pragma unroll
        for (int pass = 0; pass < unrolled; ++pass) {
          // The threads of the second panel start with their second half, which has other banks.
          put_half(tile, pass * pass_rows, right, codes[pass], column() >= 64);
          put_half(tile, pass * pass_rows, right, codes[pass], column() < 64);
        }
      }
    }
  }

 private:
  WOOTZ_DEVICE static int first_row() { return threadIdx.x / 32 % Warps * warp_rows; }
  WOOTZ_DEVICE static int row() { return first_row() + ptx::lane_index() / row_threads; }
  WOOTZ_DEVICE static int column() { return threadIdx.x % row_threads * vector; }

  WOOTZ_DEVICE static bool is_inside(int right) {
    return right + step <= Tile::columns || column() + right < Tile::columns;
  }

  /// A line of codes stays whole, since cp.async is slow to scatter one.
  WOOTZ_DEVICE static T& landing(Tile& tile, int down, int right) {
    return tile(row(), has_codes ? column() / 2 : column(), down, right);
  }

  WOOTZ_DEVICE static void put_half(Tile& tile, int down, int right, uint4 codes, bool is_second) {
    const uint32 low = is_second ? codes.z : codes.x;
    const uint32 high = is_second ? codes.w : codes.y;
    ptx::store_shared(
        &tile(row(), column() + 8 * is_second, down, right),
        {widened(low, false), widened(low, true), widened(high, false), widened(high, true)});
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
