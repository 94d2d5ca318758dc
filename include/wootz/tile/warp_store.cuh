#pragma once

#include "wootz/ptx/grid.cuh"
#include "wootz/tile/shared_tile.cuh"

namespace wootz::tile {

/// One warp copies the first `rows` rows of a small SharedTile to contiguous rows in global memory.
template <class Tile>
class WarpStore {
  using T = typename Tile::Element;
  static constexpr int vector = Tile::vector;
  static constexpr int row_lanes = Tile::columns / vector;
  static_assert(Tile::panels == 1 && Tile::rows * row_lanes % 32 == 0);

 public:
  WOOTZ_DEVICE WarpStore(T* origin, int64 row_stride, int rows)
      : origin_(origin), row_stride_(row_stride), rows_(rows) {}

  /// For rows that start at multiples of 16 bytes, and `columns` that fill whole vectors.
  WOOTZ_DEVICE void aligned(const Tile& tile, int columns) const {
    for_each_row([&](int row, T* to) {
      if (column() < columns) Vector<T>::load(&tile(row, column())).store_global(to + column());
    });
  }

  /// For whole rows at any address: the aligned vectors inside each, then its two ragged ends.
  WOOTZ_DEVICE void unaligned(const Tile& tile) const {
    for_each_row([&](int row, T* to) {
      const int head_bytes = -static_cast<uint32>(reinterpret_cast<uint64>(to)) % 16;
      const int head = head_bytes / sizeof(T);
      if (column() + vector < Tile::columns) {
        Vector<T>::load_shifted(&tile(row, column()), &tile(row, column() + vector), head_bytes)
            .store_global(to + head + column());
      }
#pragma unroll
      for (int first = 0; first < vector; first += row_lanes) {
        const int end = first + column() / vector;
        const int at = end < head ? end : Tile::columns - vector + end;
        if (end < vector) to[at] = tile(row, at);
      }
    });
  }

  /// For any address and any `columns`.
  WOOTZ_DEVICE void elements(const Tile& tile, int columns) const {
#pragma unroll 4
    for (int index = ptx::lane_index(); index < rows_ * Tile::columns; index += 32) {
      const uint32 row = static_cast<uint32>(index) / Tile::columns;
      const int at = static_cast<uint32>(index) % Tile::columns;
      if (at < columns) origin_[row * row_stride_ + at] = tile(row, at);
    }
  }

 private:
  WOOTZ_DEVICE static int column() { return ptx::lane_index() % row_lanes * vector; }

  template <class Visit>
  WOOTZ_DEVICE void for_each_row(Visit visit) const {
#pragma unroll 2
    for (int first = 0; first < Tile::rows; first += 32 / row_lanes) {
      const int row = first + ptx::lane_index() / row_lanes;
      if (row < rows_) visit(row, origin_ + row * row_stride_);
    }
  }

  T* origin_;
  int64 row_stride_;
  int rows_;
};

}  // namespace wootz::tile
