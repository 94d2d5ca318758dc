#pragma once

// Loaders of a B with all gates, and then all values. A stage gets some gates, and then their
// values. Both halves of its memory are laid out as a `Half` is.

#include "wootz/kernels/loops/gate_params.h"
#include "wootz/kernels/loops/strided_loader.cuh"
#include "wootz/kernels/loops/tma_loader.cuh"

namespace wootz::kernels {

template <class Stage>
using HalfOf = tile::OperandTile<typename Stage::Element, Stage::extent / 2,
                                 Stage::k_major ? tile::Major::k : tile::Major::mn, Stage::depth>;

template <class Stage>
WOOTZ_DEVICE HalfOf<Stage>& half_of(Stage& stage, int index) {
  static_assert(Stage::k_major ? Stage::panels == 1 : Stage::panels % 2 == 0);
  return reinterpret_cast<HalfOf<Stage>*>(&stage)[index];
}

WOOTZ_DEVICE Tile tile_of_gates(Tile tile) {
  tile.column /= 2;
  return tile;
}

/// The map covers all of B, while the `extent` and the edge are those of the gates.
template <class OperandTile>
class TmaHalvesLoader : public TmaLoader<HalfOf<OperandTile>, tile::Side::b> {
  using Half = TmaLoader<HalfOf<OperandTile>, tile::Side::b>;

 public:
  using Stage = OperandTile;

  WOOTZ_DEVICE TmaHalvesLoader(const MappedOperand& operand, ClusterShape cluster)
      : Half(operand, cluster), gates_(operand.extent) {}

  WOOTZ_DEVICE void start(const Tile& tile) { Half::start(tile_of_gates(tile)); }

  WOOTZ_DEVICE uint32 bytes(int k_block) const { return 2 * Half::bytes(k_block); }

  WOOTZ_DEVICE void load(Stage& stage, int k_block, ptx::Barrier& landed) const {
    Half::load(half_of(stage, 0), k_block, landed);
    Half::load(half_of(stage, 1), k_block, landed, static_cast<int>(gates_));
  }

 private:
  const int64& gates_;
};

/// For aligned runs.
template <class OperandTile, int Threads>
class StridedHalvesLoader {
  using Half = StridedLoader<HalfOf<OperandTile>, tile::Side::b, Threads, Access::aligned>;

 public:
  using Params = StridedHalves;
  using Stage = OperandTile;
  using Overhang = typename Half::Overhang;

  WOOTZ_DEVICE StridedHalvesLoader(const Params& halves, const Tile& tile)
      : gates_(halves.gates, tile_of_gates(tile)), values_(halves.values, tile_of_gates(tile)) {}

  WOOTZ_DEVICE int extent() const { return Stage::extent; }
  WOOTZ_DEVICE int whole_blocks() const { return gates_.whole_blocks(); }
  WOOTZ_DEVICE int depth_of(int k_block) const { return gates_.depth_of(k_block); }

  WOOTZ_DEVICE void load_whole(Stage& stage, int k_block) const {
    gates_.load_whole(half_of(stage, 0), k_block);
    values_.load_whole(half_of(stage, 1), k_block);
  }

  WOOTZ_DEVICE void load(Stage& stage, Overhang& overhang, int k_block) const {
    gates_.load(half_of(stage, 0), overhang, k_block);
    values_.load(half_of(stage, 1), overhang, k_block);
  }

  WOOTZ_DEVICE void landed(Stage& /*stage*/, const Overhang& /*overhang*/) const {}

 private:
  Half gates_, values_;
};

}  // namespace wootz::kernels
