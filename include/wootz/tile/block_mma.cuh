#pragma once

#include "wootz/tile/mma_tile.cuh"
#include "wootz/tile/shared_tile.cuh"

namespace wootz::tile {

/// How a BlockMMA multiplies float32 tiles. 16-bit tiles always use the tensor cores.
enum class FloatProducts { fma, tf32 };

/// The product of two OperandTiles, shared out among a grid of warps. Each warp keeps the sums of
/// its own rectangle. It runs on sm_80 and later.
template <class TileA, class TileB, int WarpRows, int WarpColumns,
          FloatProducts Products = FloatProducts::fma>
class BlockMMA {
 public:
  using Element = typename TileA::Element;
  using Sums = MMATile<float, TileA::extent / WarpRows, TileB::extent / WarpColumns>;
  static constexpr int warps = WarpRows * WarpColumns;
  /// Rows from one 16-row strip of `Sums` to the next.
  static constexpr int strip_pitch = 16;
  static_assert(is_same<Element, typename TileB::Element> && TileA::depth == TileB::depth);

  WOOTZ_DEVICE explicit BlockMMA(int warp)
      : row_(warp / WarpColumns * Sums::rows), column_(warp % WarpColumns * Sums::columns) {}

  /// Where this warp's sums start in the block's tile.
  WOOTZ_DEVICE int row() const { return row_; }
  WOOTZ_DEVICE int column() const { return column_; }

  /// sums = a @ b, added to the old sums if `add`.
  WOOTZ_DEVICE void multiply(Sums& sums, const TileA& a, const TileB& b, bool add) const {
    if (!add) sums.fill(0.0F);
    if constexpr (sizeof(Element) == 2) {
      multiply_halves(sums, a, b);
    } else if constexpr (Products == FloatProducts::tf32) {
      multiply_tf32(sums, a, b);
    } else {
      multiply_floats(sums, a, b);
    }
  }

  /// Nothing is ever in flight. This lets one K step serve both this and WarpgroupMMA.
  template <int Pending>
  WOOTZ_DEVICE void wait(Sums& /*sums*/) const {}

 private:
  WOOTZ_DEVICE void multiply_halves(Sums& sums, const TileA& a, const TileB& b) const {
#pragma unroll
    for (int k = 0; k < TileA::depth; k += 16) {
      MMATile<Element, Sums::rows, 16> a_slice;
      MMATile<Element, Sums::columns, 16> b_slice;
      a_slice.template load<Side::a>(a, row_, k);
      b_slice.template load<Side::b>(b, column_, k);
      mma(sums, a_slice, b_slice);
    }
  }

  WOOTZ_DEVICE void multiply_tf32(Sums& sums, const TileA& a, const TileB& b) const {
#pragma unroll
    for (int depth = 0; depth < TileA::depth; depth += 8) {
      const int k = depth + ptx::lane_index() % 4;
      const auto from_a = [&](int i, int dk) {
        return ptx::round_to_tf32(a.at(row_ + 8 * i + lane_row(), k + dk));
      };
      const auto from_b = [&](int j, int dk) {
        return ptx::round_to_tf32(b.at(column_ + 8 * j + lane_row(), k + dk));
      };
      Sums::for_each_block([&](int i, int j) {
        if (i % 2 != 0) return;
        Pair<float>& top = sums.pairs[i][j];
        Pair<float>& bottom = sums.pairs[i + 1][j];
        ptx::mma<float>(top.x, top.y, bottom.x, bottom.y,
                        {from_a(i, 0), from_a(i + 1, 0), from_a(i, 4), from_a(i + 1, 4)},
                        {from_b(j, 0), from_b(j, 4)});
      });
    }
  }

  template <class Tile>
  WOOTZ_DEVICE static Vector<float> four_along_k(const Tile& tile, int mn, int k) {
    if constexpr (Tile::k_major) {
      return Vector<float>::load(&tile.at(mn, k));
    } else {
      return {{tile.at(mn, k), tile.at(mn, k + 1), tile.at(mn, k + 2), tile.at(mn, k + 3)}};
    }
  }

  WOOTZ_DEVICE void multiply_floats(Sums& sums, const TileA& a, const TileB& b) const {
#pragma unroll 2
    for (int k = 0; k < TileA::depth; k += 4) {
      Sums::for_each_block([&](int i, int j) {
        const auto a_row = four_along_k(a, row_ + 8 * i + lane_row(), k);
        const auto b_left = four_along_k(b, column_ + 8 * j + lane_column(), k);
        const auto b_right = four_along_k(b, column_ + 8 * j + lane_column() + 1, k);
        Pair<float>& pair = sums.pairs[i][j];
#pragma unroll
        for (int step = 0; step < 4; ++step) {
          pair.x = fmaf(a_row.values[step], b_left.values[step], pair.x);
          pair.y = fmaf(a_row.values[step], b_right.values[step], pair.y);
        }
      });
    }
  }

  int row_;
  int column_;
};

}  // namespace wootz::tile
