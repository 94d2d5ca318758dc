#pragma once

#include "wootz/kernels/gather/params.h"
#include "wootz/ptx/barrier.cuh"
#include "wootz/tile/mma_tile.cuh"
#include "wootz/tile/shared_tile.cuh"

namespace wootz::kernels {

/// Fills stages with listed rows that follow each other along K, in both main loops, and with zeros
/// past a tile's range. It takes 128 threads, and the steps of a tile in order. Without `Vectors`,
/// rows may have any stride and type, and only the portable loop can wait for them.
template <class OperandTile, tile::Side Of, bool Vectors, class Source>
class DepthGatherLoader {
  using T = typename OperandTile::Element;
  static constexpr int vector = OperandTile::vector;
  static constexpr int pass_rows = 16;  // Eight threads share each row of a panel.
  static constexpr int passes = OperandTile::depth / pass_rows;
  /// A warp copies four rows in a pass, and its lanes hold the offsets for this many steps.
  static constexpr int held_steps = 32 / (4 * passes);
  static_assert(!OperandTile::k_major && OperandTile::panel_columns == 8 * vector);

 public:
  using Params = ListedOperand;  ///< Here its `depth` is the length of a row.
  using Stage = OperandTile;
  struct Overhang {};
  static constexpr int threads = 128;
  static constexpr bool issues_slowly = false;

  WOOTZ_DEVICE DepthGatherLoader(const Params& operand, ClusterShape /*cluster*/)
      : operand_(operand) {}
  WOOTZ_DEVICE DepthGatherLoader(const Params& operand, const Tile& tile) : operand_(operand) {
    start(tile);
  }

  WOOTZ_DEVICE void start(const Tile& tile) {
    const int lane = ptx::lane_index();
    next_ = static_cast<int>(tile.k_begin) + lane / 4 * pass_rows + threadIdx.x % threads / 32 * 4 +
            lane % 4;
    end_ = static_cast<int>(tile.k_end);
    first_column_ = static_cast<int>(Of == tile::Side::a ? tile.row : tile.column) + column();
    read_ahead();
  }

  // For the portable loop.

  WOOTZ_DEVICE void load(Stage& stage, Overhang& /*overhang*/, int k_block) const {
    copy(stage, k_block);
  }
  WOOTZ_DEVICE void landed(Stage& /*stage*/, const Overhang& /*overhang*/) const {}
  WOOTZ_DEVICE int extent() const { return Stage::extent; }
  WOOTZ_DEVICE int depth_of(int /*k_block*/) const { return Stage::depth; }

  // For Hopper.

  WOOTZ_DEVICE void prefetch_map() const {}
  WOOTZ_DEVICE uint32 bytes(int /*k_block*/) const { return 0; }

  WOOTZ_DEVICE void load(Stage& stage, int k_block, ptx::Barrier& landed) const {
    static_assert(Vectors);
    copy(stage, k_block);
    landed.arrive_after_copies();
  }

 private:
  WOOTZ_DEVICE static int column() { return threadIdx.x % 8 * vector; }

  WOOTZ_DEVICE void read_ahead() const {
    later_ = next_ < end_ ? operand_.row_offsets[next_] : no_row;
    next_ += held_steps * Stage::depth;
  }

  WOOTZ_DEVICE void copy(Stage& stage, int k_block) const {
    if (k_block % held_steps == 0) {
      row_ = later_ == no_row
                 ? 0
                 : reinterpret_cast<uint64>(static_cast<const Source*>(operand_.data) + later_);
    }
    const int64 stride = Vectors ? 1 : operand_.column_stride;
    const int columns = static_cast<int>(operand_.depth) - first_column_;
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      const int holder = (k_block % held_steps * passes + pass) * 4 + ptx::lane_index() / 8;
      const uint64 row = __shfl_sync(~0U, row_, holder);
      const Source* from = reinterpret_cast<const Source*>(row) + first_column_ * stride;
      const int valid = row == 0 ? 0 : columns;
#pragma unroll
      for (int right = 0; right < Stage::extent; right += Stage::panel_columns) {
        T* to = &stage(threadIdx.x % threads / 8, column(), pass * pass_rows, right);
        if constexpr (Vectors) {
          ptx::copy_async_or_zero<16>(to, from + right, right < valid);
        } else {
          tile::Vector<T>::gather(from + right * stride, stride, valid - right).store_shared(to);
        }
      }
    }
    // Any earlier, it would go to other registers, and the move from those would wait for it.
    if (k_block % held_steps == 0) read_ahead();
  }

  const Params& operand_;
  int first_column_;
  int end_;
  // The portable loop has constant loaders.
  mutable int next_;
  mutable int64 later_;
  mutable uint64 row_ = 0;  ///< An address, or 0 for zeros.
};

}  // namespace wootz::kernels
