#pragma once

// Products of a shared tile of A with slices of B that each warp has made in registers. A warp has
// all the rows, and columns of its own. A slice has a row for each of those, and runs along K.

#include "wootz/ptx/wgmma.cuh"
#include "wootz/tile/mma_tile.cuh"

namespace wootz::kernels {

template <class TileA, int Columns, int Warps>
class ColumnShare {
 public:
  using Accumulators = tile::MMATile<float, TileA::extent, Columns / Warps>;
  template <int Depth>
  using Slice = tile::MMATile<typename TileA::Element, Columns / Warps, Depth>;
  static constexpr int warps = Warps;
  static constexpr int strip_pitch = 16;
  static constexpr int depth = TileA::depth;
  static_assert(TileA::k_major);

  WOOTZ_DEVICE explicit ColumnShare(int warp) : column_(warp * Accumulators::columns) {}

  WOOTZ_DEVICE int row() const { return 0; }
  WOOTZ_DEVICE int group_row() const { return 0; }
  WOOTZ_DEVICE int column() const { return column_; }

 private:
  int column_;
};

/// By mma.sync, for 16-bit types.
template <class TileA, int Columns, int Warps>
class PortableRegisterMMA : public ColumnShare<TileA, Columns, Warps> {
 public:
  using ColumnShare<TileA, Columns, Warps>::ColumnShare;
  using Sums = typename PortableRegisterMMA::Accumulators;
  static constexpr int slice_depth = 32;

  WOOTZ_DEVICE void reserve(Sums& sums) const { sums.fill(0.0F); }

  template <class Slice>
  WOOTZ_DEVICE void multiply(Sums& sums, const TileA& a, int k, const Slice& b) const {
#pragma unroll
    for (int step = 0; step < Slice::columns; step += 16) {
      tile::MMATile<typename TileA::Element, TileA::extent, 16> a_slice;
      a_slice.template load<tile::Side::a>(a, 0, k + step);
      tile::mma(sums, a_slice, b.template part<Slice::rows, 16>(0, step));
    }
  }

  WOOTZ_DEVICE void finish(Sums& sums, Sums& accumulators) const { accumulators = sums; }
};

/// wgmma takes only its first operand from registers, so this computes the transposed product, and
/// turns the sums at the end. A pair of a TF32 slice has the elements 4 apart along K.
template <class TileA, int Columns, int Warps, int SliceBytes>
class HopperRegisterMMA : public ColumnShare<TileA, Columns, Warps> {
  using T = typename TileA::Element;

 public:
  using ColumnShare<TileA, Columns, Warps>::ColumnShare;
  using Sums = tile::MMATile<float, Columns / Warps, TileA::extent>;
  /// One slice is made while the other is multiplied, so a stage has an even number of them.
  static constexpr int slice_depth = SliceBytes / sizeof(T);
  static_assert(TileA::depth / slice_depth % 2 == 0);

  WOOTZ_DEVICE void reserve(Sums& sums) const {
    sums.fill(0.0F);
    sums.pin();
  }

  /// Returns when the slice before this one has been multiplied.
  template <class Slice>
  WOOTZ_DEVICE void multiply(Sums& sums, const TileA& a, int k, const Slice& b) const {
    constexpr int deep = 32 / sizeof(T);
    const uint64 start = ptx::operand_descriptor(&a, 16);
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < Slice::columns; step += deep) {
      const uint32 bytes = (k + step) / TileA::panel_columns * sizeof(a.panel[0]) +
                           (k + step) % TileA::panel_columns * sizeof(T);
#pragma unroll
      for (int i = 0; i < Sums::rows / 8; i += 2) {
        ptx::wgmma<T, false, Sums::columns / 8>(sums.pairs[i], sums.pairs[i + 1],
                                                {half(b, i, step, 0), half(b, i + 1, step, 0),
                                                 half(b, i, step, 1), half(b, i + 1, step, 1)},
                                                start + bytes / 16, true);
      }
    }
    ptx::wgmma_commit();
    ptx::wgmma_wait<1>();
  }

  template <class Accumulators>
  WOOTZ_DEVICE void finish(Sums& sums, Accumulators& accumulators) const {
    ptx::wgmma_wait<0>();
    sums.pin();
    sums.for_each_block([&](int i, int j) {
      const uint32 x = __float_as_uint(sums.pairs[i][j].x);
      const uint32 y = __float_as_uint(sums.pairs[i][j].y);
      const uint32 lows = ptx::transpose_block(__byte_perm(x, y, 0x5410));
      const uint32 highs = ptx::transpose_block(__byte_perm(x, y, 0x7632));
      accumulators.pairs[j][i] = {__uint_as_float(__byte_perm(lows, highs, 0x5410)),
                                  __uint_as_float(__byte_perm(lows, highs, 0x7632))};
    });
  }

 private:
  /// The register with one half of the 32 bytes from `k` on.
  template <class Slice>
  WOOTZ_DEVICE static uint32 half(const Slice& b, int i, int k, int which) {
    if constexpr (sizeof(T) == 2) {
      return b.pairs[i][k / 8 + which].bits;
    } else {
      return __float_as_uint(which == 0 ? b.pairs[i][k / 8].x : b.pairs[i][k / 8].y);
    }
  }
};

}  // namespace wootz::kernels
