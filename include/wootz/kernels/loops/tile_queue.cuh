#pragma once

// How the persistent blocks of Hopper's loop get their tiles. Each starts with the tile of its own
// index. One producing warp then `claim`s each further one, and the other warps `follow`.

#include "wootz/ptx/barrier.cuh"
#include "wootz/ptx/grid.cuh"

namespace wootz::kernels {

/// For tiles that all take about as long.
struct FixedTurns {
  WOOTZ_DEVICE void init() {}

  template <class Scheduler>
  WOOTZ_DEVICE uint32 claim(const Scheduler& /*scheduler*/, uint32 index, uint32 round) {
    return follow(index, round);
  }

  WOOTZ_DEVICE uint32 follow(uint32 index, uint32 /*round*/) { return index + gridDim.x; }
};

/// A block takes its next tile from a counter when it is ready for it. That balances the load, and
/// tiles that share an operand start together, so that L2 serves all but the first, as well as a
/// multicast would. Whole warps call this. Every tile has a step, so a ring of `Stages` keeps any
/// warp from being lapped. Without a counter, blocks take fixed turns.
template <int Stages>
class TileQueue {
  static constexpr int slots = 2 * Stages + 2;

 public:
  WOOTZ_DEVICE void init() {
    for (ptx::Barrier& filled : filled_) filled.init(1);
  }

  template <class Scheduler>
  WOOTZ_DEVICE uint32 claim(const Scheduler& scheduler, uint32 index, uint32 round) {
    if (ptx::elect_one()) {
      uint32* counter = scheduler.claimed_tiles;
      tiles_[round % slots] = gridDim.x + (counter == nullptr ? index : atomicAdd(counter, 1));
      filled_[round % slots].arrive();
    }
    __syncwarp();
    return follow(index, round);
  }

  WOOTZ_DEVICE uint32 follow(uint32 /*index*/, uint32 round) {
    filled_[round % slots].wait(round / slots % 2);
    return __shfl_sync(~0U, tiles_[round % slots], 0);
  }

 private:
  ptx::Barrier filled_[slots];
  uint32 tiles_[slots];
};

}  // namespace wootz::kernels
