#pragma once

#include "wootz/kernels/loops/live_steps.cuh"
#include "wootz/kernels/masked/params.h"

namespace wootz::kernels {

/// How a tile and a K step divide into square cells, each of which lies in one block of a mask.
template <class TileA, class TileB, int Size>
struct Cells {
  static constexpr int size = Size;
  static constexpr int rows = TileA::extent / Size;
  static constexpr int columns = TileB::extent / Size;
  static constexpr int layers = ceil_div(TileA::depth, Size);  ///< Along K.
  static constexpr int depth = TileA::depth / layers;
  static_assert(rows * layers <= 16 && columns * layers <= 16 && rows * columns <= 32);
};

/// A tile with only the K steps in which some kept cell of the result meets kept cells of both
/// operands. Whole warps make and use it.
template <class Cell>
class MaskedTile : public Tile {
 public:
  WOOTZ_DEVICE MaskedTile(const MaskedSchedule& schedule, const Tile& tile)
      : Tile(tile), k_steps(tile.steps), schedule_(schedule) {
    const BatchPosition at = schedule.table_batch.locate(tile.matrix);
    const auto tile_row = static_cast<uint32>(tile.row / (Cell::rows * Cell::size));
    const auto tile_column = static_cast<uint32>(tile.column / (Cell::columns * Cell::size));
    a_entry_ = first_entry(schedule.a, at.a, tile_row);
    b_entry_ = first_entry(schedule.b, at.b, tile_column);
    out_entry_ = first_entry(schedule.out, at.out, tile_column) + tile_row;
    out_bits_ = __shfl_sync(~0U, bits_of(schedule.out, out_entry_), 0);
    int live = 0;
#pragma unroll 2
    for (int k = ptx::lane_index(); k < k_steps; k += 32) live += needs(k) != 0;
    // An empty tile takes a step of nothing, for the sake of the epilogue.
    steps = max(__reduce_add_sync(~0U, live), 1);
  }

  /// A bit for each cell that a step needs, a layer after another: A's in the lower half, and B's
  /// in the upper.
  WOOTZ_DEVICE uint32 needs(int k) const {
    const uint32 a = bits_of(schedule_.a, a_entry_ + k);
    const uint32 b = bits_of(schedule_.b, b_entry_ + k);
    uint32 both = 0;
#pragma unroll
    for (int cell = 0; cell < Cell::layers * Cell::rows; ++cell) {
      const uint32 met = b & kept_columns(cell % Cell::rows) << cell / Cell::rows * Cell::columns;
      if ((a >> cell & 1) != 0 && met != 0) both |= 1U << cell | met << 16;
    }
    return both;
  }

  /// For the loaders. Each call must name a later step than the one before.
  WOOTZ_DEVICE LiveStep k_step(int step) {
    LiveStep live;
#pragma unroll 1
    do {
      live = loaded_.next(k_steps, [&](int k) { return needs(k); });
    } while (passed_++ < step);
    return live;
  }

  /// The kept cells in a row of the result.
  WOOTZ_DEVICE uint32 kept_columns(int row) const {
    return out_bits_ >> row * Cell::columns & ((1U << Cell::columns) - 1);
  }

  // The factors of the cells, those of the operands for one K step after another.
  WOOTZ_DEVICE const float* a_factors() const {
    return schedule_.a.factors + a_entry_ * (Cell::layers * Cell::rows);
  }
  WOOTZ_DEVICE const float* b_factors() const {
    return schedule_.b.factors + b_entry_ * (Cell::layers * Cell::columns);
  }
  WOOTZ_DEVICE const float* out_factors() const {
    return schedule_.out.factors + out_entry_ * (Cell::rows * Cell::columns);
  }

  WOOTZ_DEVICE bool masks_result() const { return schedule_.out.bits != nullptr; }

  int k_steps;  ///< Live or not.

 private:
  WOOTZ_DEVICE static uint32 first_entry(const CellTable& table, int64 matrix, uint32 strip) {
    return (static_cast<uint32>(matrix) * table.down + strip) * table.across;
  }

  WOOTZ_DEVICE static uint32 bits_of(const CellTable& table, uint32 entry) {
    return table.bits == nullptr ? ~0U : table.bits[entry];
  }

  const MaskedSchedule& schedule_;
  uint32 a_entry_;
  uint32 b_entry_;
  uint32 out_entry_;
  uint32 out_bits_;
  LiveSteps loaded_;
  int passed_ = 0;
};

/// The tiles of a cluster must need the same cells.
template <class Cell, bool HasClusters>
struct MaskedScheduler : MaskedSchedule {
  static constexpr bool reads_tables = true;
  static constexpr bool has_clusters = HasClusters;
  static constexpr bool needs_whole_warp = true;

  WOOTZ_DEVICE ClusterShape cluster() const {
    return HasClusters ? DenseScheduler::cluster() : ClusterShape{};
  }

  WOOTZ_DEVICE MaskedTile<Cell> tile(uint32 index) const {
    return {*this, DenseScheduler::tile(index)};
  }
};

}  // namespace wootz::kernels
