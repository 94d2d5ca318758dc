#pragma once

#include "wootz/kernels/loops/params.h"
#include "wootz/ptx/tma.cuh"
#include "wootz/tile/mma_tile.cuh"
#include "wootz/tile/shared_tile.cuh"

namespace wootz::kernels {

/// Fills stages with one operand's tiles by TMA. The blocks of a cluster that need the same tile
/// each fetch an equal share of its rows and multicast it, so the map's box is one such share.
///
/// A `Sliding` loader keeps to any range of K. Its map has two axes along K: a window, and one that
/// slides it to the step's first row. A short step's box starts before the window, where TMA fills
/// in zeros, and so ends with the range.
template <class OperandTile, tile::Side Of, bool Sliding = false>
class TmaLoader {
  static constexpr bool is_a = Of == tile::Side::a;

 public:
  using Params = MappedOperand;
  using Stage = OperandTile;
  static constexpr int threads = 1;
  static constexpr bool issues_slowly = false;
  static_assert(!Sliding || !Stage::k_major);

  WOOTZ_DEVICE TmaLoader(const Params& operand, ClusterShape cluster)
      : operand_(operand),
        policy_(operand.streamed ? ptx::CachePolicy::evict_first : ptx::CachePolicy::normal),
        share_rows_(Stage::rows >> (is_a ? cluster.column_bits : cluster.row_bits)) {
    const uint32 row = cluster.row_of(blockIdx.x);
    const uint32 column = cluster.column_of(blockIdx.x);
    first_row_ = (is_a ? column : row) * share_rows_;
    // A's tile serves a row of the cluster, and B's a column.
    for (uint32 block = 0; block < cluster.blocks(); ++block) {
      if (is_a ? cluster.row_of(block) == row : cluster.column_of(block) == column) {
        sharers_ |= 1U << block;
      }
    }
  }

  /// For a tile that is loaded whole, with zeros past the edge.
  WOOTZ_DEVICE void start_whole(const Tile& tile) {
    mn_ = static_cast<int>(is_a ? tile.row : tile.column);
    batch_ = static_cast<int>(is_a ? tile.batch.a : tile.batch.b);
    k_begin_ = static_cast<int>(tile.k_begin);
    k_end_ = static_cast<int>(tile.k_end);
  }

  /// TMA fills with zeros more slowly than it loads, so rows and panels past the edge are left out.
  /// What the stage holds there reaches only accumulators that are never stored.
  WOOTZ_DEVICE void start(const Tile& tile) {
    start_whole(tile);
    const bool is_held = operand_.loaded_tiles != 0 && tiles_++ >= operand_.loaded_tiles;
    const int valid = is_held ? 0 : valid_count(operand_.extent, mn_, Stage::extent);
    if constexpr (Stage::k_major) {
      panels_ = valid > first_row_ ? Stage::panels : 0;
      map_ = valid >= first_row_ + share_rows_ ? &operand_.map : &operand_.edge_map;
      bytes_ = valid * Stage::panels * sizeof(Stage::panel[0][0]);
    } else {
      panels_ = ceil_div(valid, Stage::panel_columns);
      map_ = &operand_.map;
      bytes_ = panels_ * sizeof(Stage::panel[0]);
    }
  }

  WOOTZ_DEVICE void prefetch_map() const {
    if (panels_ > 0) ptx::prefetch_tensor_map(*map_);
  }

  /// What lands in a stage, from all the blocks that share it.
  WOOTZ_DEVICE uint32 bytes(int /*k_block*/) const { return bytes_; }

  WOOTZ_DEVICE void load(Stage& stage, int k_block, ptx::Barrier& landed, int mn_offset = 0,
                         int batch_offset = 0) const {
    const int mn = mn_ + mn_offset;
    int k = k_block * Stage::depth;
    int outer = batch_ + batch_offset;
    if constexpr (Sliding) {
      outer = k_begin_ + k;
      k = min(k_end_ - outer - Stage::depth, 0);
    }
#pragma unroll
    for (int panel = 0; panel < Stage::panels; ++panel) {
      if (panel >= panels_) break;
      void* to = stage.panel[panel][first_row_];
      const ptx::BoxOrigin box{(Stage::k_major ? k : mn) + panel * Stage::panel_columns,
                               (Stage::k_major ? mn : k) + first_row_, outer};
      if (share_rows_ == Stage::rows) {
        ptx::load_box(to, *map_, box, landed, policy_);
      } else {
        ptx::multicast_box(to, *map_, box, landed, static_cast<uint16>(sharers_), policy_);
      }
    }
  }

 private:
  const Params& operand_;
  ptx::CachePolicy policy_;
  int share_rows_;
  int first_row_;
  uint32 sharers_ = 0;
  uint32 tiles_ = 0;
  // Of the current tile.
  const ptx::TensorMap* map_ = &operand_.map;
  int panels_ = Stage::panels;
  uint32 bytes_;
  int mn_;
  int batch_;
  int k_begin_;
  int k_end_;
};

}  // namespace wootz::kernels
