#pragma once

#include "wootz/ptx/barrier.cuh"
#include "wootz/ptx/grid.cuh"

namespace wootz::kernels {

/// What the blocks of a persistent kernel share out. The counter starts at zero.
struct TileClaims {
  uint32* counter;
  uint32 count;
  uint32 cluster_blocks = 1;
};

/// A block, or a cluster, takes each tile from a counter when it is ready for it. That balances the
/// load, and tiles that share an operand start together, so that L2 serves all but the first. A
/// block that another stream's kernel has kept from starting finds the work done.
///
/// In each round one producer `claim`s, and the block's other warps `follow`. They call as whole
/// warps, or as single lanes. Every tile has a step, so a ring of `Stages` keeps any from being
/// lapped.
template <int Stages>
class TileQueue {
  static constexpr int slots = 2 * Stages + 2;

 public:
  WOOTZ_DEVICE void init() {
    for (ptx::Barrier& filled : filled_) filled.init(1);
  }

  /// It passes over tiles for which `is_empty` holds, unless all tiles fit in one round.
  template <bool IsWholeWarp = true>
  WOOTZ_DEVICE void claim(const TileClaims& claims, uint32 round, const auto& is_empty) {
    if (!IsWholeWarp || ptx::elect_one()) {
      uint32& tile = tiles_[round % slots];
      ptx::Barrier& filled = filled_[round % slots];
      if ((blockIdx.x & (claims.cluster_blocks - 1)) == 0) {
        const uint32 index = take(claims, round, is_empty);
        tile = index;
        filled.arrive();
#pragma unroll 1
        for (uint32 rank = 1; rank < claims.cluster_blocks; ++rank)
          ptx::send(&tile, index + rank, filled, rank);
      } else {
        filled.arrive_expecting(sizeof(tile));
      }
    }
    if constexpr (IsWholeWarp) __syncwarp();
  }

  template <bool IsWholeWarp = true>
  WOOTZ_DEVICE uint32 follow(uint32 round) {
    filled_[round % slots].wait(round / slots % 2);
    const uint32 index = tiles_[round % slots];
    return IsWholeWarp ? __shfl_sync(~0U, index, 0) : index;
  }

 private:
  WOOTZ_DEVICE static uint32 take(const TileClaims& claims, uint32 round, const auto& is_empty) {
    uint32 index;
    do {
      index = atomicAdd(claims.counter, claims.cluster_blocks);
    } while (index < claims.count && is_empty(index));
    // The order of the blocks spreads a few tiles best over the multiprocessors.
    return claims.count <= gridDim.x ? blockIdx.x + round * gridDim.x : index;
  }

  ptx::Barrier filled_[slots];
  uint32 tiles_[slots];
};

}  // namespace wootz::kernels
