#pragma once

#include "wootz/kernels/loops/tma_loader.cuh"
#include "wootz/kernels/masked/masked_step.cuh"

namespace wootz::kernels {

/// Loads a 16-bit tile in slices of 64 rows or columns, and leaves out those with no needed cell.
template <class OperandTile, tile::Side Of, class Cell>
class MaskedTmaLoader {
  using Slice = tile::OperandTile<typename OperandTile::Element, 64,
                                  OperandTile::k_major ? tile::Major::k : tile::Major::mn>;
  static constexpr int slices = OperandTile::extent / Slice::extent;
  static constexpr int layer_cells = OperandTile::extent / Cell::size;
  static_assert(sizeof(OperandTile) == slices * sizeof(Slice));

 public:
  using Params = MappedOperand;
  using Stage = OperandTile;
  static constexpr int threads = 1;
  static constexpr bool issues_slowly = true;

  WOOTZ_DEVICE MaskedTmaLoader(const Params& operand, ClusterShape cluster)
      : slice_(operand, cluster) {}

  WOOTZ_DEVICE void start(const Tile& tile) { slice_.start_whole(tile); }
  WOOTZ_DEVICE void prefetch_map() const { slice_.prefetch_map(); }
  WOOTZ_DEVICE uint32 bytes(LiveBlock block) const { return __popc(needed(block)) * sizeof(Slice); }

  WOOTZ_DEVICE void load(Stage& stage, LiveBlock block, ptx::Barrier& landed) const {
#pragma unroll
    for (int index = 0; index < slices; ++index) {
      if ((needed(block) >> index * Slice::extent / Cell::size & 1) == 0) continue;
      slice_.load(reinterpret_cast<Slice*>(&stage)[index], block.k, landed, index * Slice::extent);
    }
  }

 private:
  /// The bit of each needed slice's first cell.
  WOOTZ_DEVICE static uint32 needed(LiveBlock block) {
    if constexpr (Cell::size == Slice::extent) return block.cells;
    const uint32 any_layer = block.cells | block.cells >> layer_cells;
    return (any_layer | any_layer >> 1) & 0x55 & ((1U << layer_cells) - 1);
  }

  TmaLoader<Slice, Of> slice_;
};

}  // namespace wootz::kernels
