#pragma once

// A split of K among the blocks of a cluster, which add up their accumulators in shared memory.
// Few results can so have large tiles, which load less, and still fill the card.

#include "wootz/kernels/loops/scheduler.h"
#include "wootz/ptx/barrier.cuh"
#include "wootz/ptx/grid.cuh"
#include "wootz/tile/mma_tile.cuh"

namespace wootz::kernels {

/// Gives each cluster a tile of `Whole`, and each of its blocks a share of the steps. The grid must
/// have a block for every share. Their rings are independent, so the loaders see no cluster.
template <class Whole>
struct ClusterSplitScheduler : Whole {
  static constexpr bool has_clusters = false;
  static constexpr bool splits_in_cluster = true;

  WOOTZ_DEVICE uint32 tile_count() const { return gridDim.x; }
  WOOTZ_DEVICE ClusterShape cluster() const { return {}; }

  WOOTZ_DEVICE auto tile(uint32 index) const {
    const int bits = 31 - __clz(ptx::cluster_blocks());
    const int64 rank = index & (ptx::cluster_blocks() - 1);
    auto share = Whole::tile(index >> bits);
    const auto before = static_cast<int>(rank * share.steps >> bits);
    share.steps = static_cast<int>((rank + 1) * share.steps >> bits) - before;
    share.k_first += before;
    return share;
  }
};

/// Each warp's rows belong to one of the cluster's two or four blocks. The others send theirs into
/// that block's ring, which it needs no more.
template <class MMA>
class ClusterSum {
  using Accumulators = typename MMA::Accumulators;
  static constexpr int vectors = Accumulators::rows * Accumulators::columns / 128;
  using Pair = tile::Pair<float>;
  using Message = float4[vectors][32];

 public:
  static constexpr int inbox_bytes = MMA::warps / 4 * 3 * sizeof(Message);

  /// The cluster must synchronise after this.
  WOOTZ_DEVICE void init() {
    drained_.init(MMA::warps * ptx::cluster_blocks());
    for (ptx::Barrier& landed : landed_) landed.init(1);
  }

  /// For every warp, when its products are done. Returns whether it now has the whole sums.
  WOOTZ_DEVICE bool add_up(Accumulators& accumulators, void* ring, uint32 warp) {
    const uint32 blocks = ptx::cluster_blocks();
    const uint32 lane = ptx::lane_index();
    __syncwarp();
    if (lane < blocks) drained_.arrive_at(lane);
    // Neighbours in a warpgroup and across them have different schedulers.
    const uint32 owner = (warp + warp / 4) & (blocks - 1);
    const uint32 distance = (blockIdx.x - owner) & (blocks - 1);
    Message* inbox = static_cast<Message*>(ring) + (blocks == 2 ? warp / 2 : warp / 4 * 3);
    if (distance != 0) {
      drained_.wait(0);
      for_each_vector(accumulators, [&](int index, Pair& low, Pair& high) {
        ptx::send(&inbox[distance - 1][index][lane], {low.x, low.y, high.x, high.y}, landed_[warp],
                  owner);
      });
      return false;
    }
    if (lane == 0) landed_[warp].arrive_expecting((blocks - 1) * sizeof(Message));
    landed_[warp].wait(0);
#pragma unroll 1
    for (uint32 other = 0; other + 1 < blocks; ++other) {
      for_each_vector(accumulators, [&](int index, Pair& low, Pair& high) {
        const float4 terms = inbox[other][index][lane];
        low = {low.x + terms.x, low.y + terms.y};
        high = {high.x + terms.z, high.y + terms.w};
      });
    }
    return true;
  }

 private:
  WOOTZ_DEVICE static void for_each_vector(Accumulators& accumulators, const auto& visit) {
    constexpr int across = Accumulators::columns / 8;
#pragma unroll
    for (int index = 0; index < vectors; ++index) {
      visit(index, accumulators.pairs[index / across * 2][index % across],
            accumulators.pairs[index / across * 2 + 1][index % across]);
    }
  }

  ptx::Barrier drained_;
  ptx::Barrier landed_[MMA::warps];
};

}  // namespace wootz::kernels
