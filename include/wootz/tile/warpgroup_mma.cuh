#pragma once

#include "wootz/ptx/wgmma.cuh"
#include "wootz/tile/mma_tile.cuh"
#include "wootz/tile/shared_tile.cuh"

namespace wootz::tile {

/// The product of two OperandTiles on Hopper, its rows shared out among `Warpgroups`.
/// It has the interface of BlockMMA, but products run on after `multiply` returns. It takes the
/// first `Columns` of B.
template <class TileA, class TileB, int Warpgroups, int Columns = TileB::extent>
class WarpgroupMMA {
 public:
  static constexpr int group_rows = TileA::extent / Warpgroups;
  using A = TileA;
  using B = TileB;
  using Element = typename TileA::Element;
  using Sums = MMATile<float, group_rows / 4, Columns>;
  using Accumulators = Sums;
  static constexpr int warps = 4 * Warpgroups;
  /// Each instruction gives a warp 16 rows out of 64.
  static constexpr int strip_pitch = 64;
  static_assert(is_same<Element, typename TileB::Element> && group_rows % 64 == 0);
  static_assert(TileA::panel_columns * sizeof(Element) == 128);
  static_assert(TileB::panel_columns * sizeof(Element) == 128);

  WOOTZ_DEVICE explicit WarpgroupMMA(int warp)
      : group_row_(warp / 4 * group_rows), row_(group_row_ + warp % 4 * 16) {}

  WOOTZ_DEVICE int group_row() const { return group_row_; }
  WOOTZ_DEVICE int row() const { return row_; }
  WOOTZ_DEVICE int column() const { return 0; }

  /// Comes before a loop whose first product replaces `sums`. Before CUDA 12.9, the assembler
  /// serialises every product if they enter the loop undefined.
  template <class Tile>
  WOOTZ_DEVICE void reserve([[maybe_unused]] Tile& sums) const {
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 9
    sums.fill(0.0F);
    sums.pin();
#endif
  }

  /// Starts sums = a @ b, added to the old sums if `add`, as one group. Start with `add` false:
  /// zeroing the sums before a loop, unless they are then pinned, makes the assembler serialise
  /// every product. For that reason too, `depth` must be a constant.
  WOOTZ_DEVICE void multiply(Sums& sums, const TileA& a, const TileB& b, bool add,
                             int depth = TileA::depth, int /*columns*/ = TileB::extent) const {
    const uint64 a_start = describe(a, group_row_);
    const uint64 b_start = describe(b, 0);
    ptx::wgmma_fence();
#pragma unroll
    for (int k = 0; k < TileA::depth; k += 32 / sizeof(Element)) {
      if (k >= depth) break;
#pragma unroll
      for (int strip = 0; strip < group_rows / 64; ++strip) {
#pragma unroll
        for (int column = 0; column < Columns; column += width) {
          ptx::wgmma<Element, !TileA::k_major, !TileB::k_major, width / 8>(
              sums.pairs[2 * strip] + column / 8, sums.pairs[2 * strip + 1] + column / 8,
              a_start + offset<TileA>(64 * strip, k) / 16, b_start + offset<TileB>(column, k) / 16,
              add || k > 0);
        }
      }
    }
    ptx::wgmma_commit();
  }

  /// What `multiply_columns` takes for a tile of B.
  WOOTZ_DEVICE uint64 columns_of(const TileB& b) const {
    uint64 descriptor = describe(b, 0);
    ptx::pin_register(descriptor);  // Or each product would work it out again.
    return descriptor;
  }

  /// As `multiply`, for 16-bit rows in registers, and `Width` columns of `b` from `column` and `k`
  /// on. They go to the columns of `sums` from `first` on. All three are constants. Products that
  /// share sums while in flight must have one width, and `a` must not change until they are done.
  template <int Width, int AllColumns, int Depth>
  WOOTZ_DEVICE void multiply_columns(MMATile<float, 16, AllColumns>& sums, int first,
                                     const MMATile<Element, 16, Depth>& a, uint64 b, int column,
                                     int k, bool add) const {
    ptx::wgmma_fence();
#pragma unroll
    for (int j = 0; j < Depth / 8; j += 2) {
      ptx::wgmma<Element, !TileB::k_major, Width / 8>(
          sums.pairs[0] + first / 8, sums.pairs[1] + first / 8,
          {a.pairs[0][j].bits, a.pairs[1][j].bits, a.pairs[0][j + 1].bits, a.pairs[1][j + 1].bits},
          b + offset<TileB>(column, k + 8 * j) / 16, add || j > 0);
    }
    ptx::wgmma_commit();
  }

  /// Waits until at most `Pending` groups are in flight. The sums may be read after `wait<0>`.
  template <int Pending, class Tile>
  WOOTZ_DEVICE void wait(Tile& sums) const {
    ptx::wgmma_wait<Pending>();
    if constexpr (Pending == 0) sums.pin();
  }

 private:
  /// An instruction must fit in the registers that a thread has before `grow_registers`.
  static constexpr int width = Warpgroups > 2 && Columns == 256 ? 128 : Columns;

  // In bytes and before the swizzle, which the hardware applies to the final address.
  template <class Tile>
  WOOTZ_DEVICE static constexpr uint32 offset(uint32 mn, uint32 k) {
    const uint32 row = Tile::k_major ? mn : k;
    const uint32 column = Tile::k_major ? k : mn;
    return (column / Tile::panel_columns * Tile::rows + row) * 128 +
           column % Tile::panel_columns * sizeof(Element);
  }

  template <class Tile>
  WOOTZ_DEVICE static uint64 describe(const Tile& tile, int mn) {
    return ptx::operand_descriptor(reinterpret_cast<const char*>(&tile) + offset<Tile>(mn, 0),
                                   Tile::k_major ? 16 : Tile::rows * 128);
  }

  int group_row_;
  int row_;
};

}  // namespace wootz::tile
