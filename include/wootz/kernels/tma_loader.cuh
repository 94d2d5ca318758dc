#pragma once

#include "wootz/kernels/scheduler.h"
#include "wootz/ptx/tma.cuh"
#include "wootz/tile/mma_tile.cuh"
#include "wootz/tile/shared_tile.cuh"

namespace wootz::kernels {

/// Fills stages with one operand's tiles by TMA. The blocks of a cluster that need the same tile
/// each fetch an equal share of its rows and multicast it, so the map's box is one such share.
template <class OperandTile, tile::Side Of>
class TmaLoader {
  static constexpr bool is_a = Of == tile::Side::a;

 public:
  using Params = ptx::TensorMap;
  using Stage = OperandTile;

  WOOTZ_DEVICE TmaLoader(const Params& map, ClusterShape cluster) : map_(map) {
    ptx::prefetch_tensor_map(map);
    const uint32 row = cluster.row_of(blockIdx.x);
    const uint32 column = cluster.column_of(blockIdx.x);
    share_row_ = is_a ? column * (Stage::rows >> cluster.column_bits)
                      : row * (Stage::rows >> cluster.row_bits);
    // A's tile serves a row of the cluster, and B's a column.
    for (uint32 block = 0; block < cluster.blocks(); ++block) {
      if (is_a ? cluster.row_of(block) == row : cluster.column_of(block) == column) {
        sharers_ |= 1U << block;
      }
    }
  }

  WOOTZ_DEVICE void start(const Tile& tile) {
    mn_ = static_cast<int>(is_a ? tile.row : tile.column);
    batch_ = static_cast<int>(is_a ? tile.batch.a : tile.batch.b);
  }

  WOOTZ_DEVICE void load(Stage& stage, int k_block, ptx::Barrier& landed) const {
#pragma unroll
    for (int panel = 0; panel < Stage::panels; ++panel) {
      void* to = stage.panel[panel][share_row_];
      if ((sharers_ & (sharers_ - 1)) == 0) {
        ptx::load_box(to, map_, box(k_block, panel), landed);
      } else {
        ptx::multicast_box(to, map_, box(k_block, panel), landed, static_cast<uint16>(sharers_));
      }
    }
  }

  WOOTZ_DEVICE void prefetch(int k_block) const {
#pragma unroll
    for (int panel = 0; panel < Stage::panels; ++panel) {
      ptx::prefetch_box_to_l2(map_, box(k_block, panel));
    }
  }

 private:
  WOOTZ_DEVICE ptx::BoxOrigin box(int k_block, int panel) const {
    const int k = k_block * Stage::depth;
    return {(Stage::k_major ? k : mn_) + panel * Stage::panel_columns,
            (Stage::k_major ? mn_ : k) + share_row_, batch_};
  }

  const Params& map_;
  int share_row_;
  uint32 sharers_ = 0;
  int mn_;
  int batch_;
};

}  // namespace wootz::kernels
