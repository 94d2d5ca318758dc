#pragma once

#include "wootz/tile/mma_tile.cuh"

namespace wootz::kernels {

/// Shared memory in which `Sides` neighbouring warps add up the scores that each found from a share
/// of the depth. They all add in one order, and so get the same bits.
template <class Scores, int Warps, int Sides>
class ScoreExchange {
  static_assert(Scores::rows == 16);
  static constexpr int blocks = Scores::columns / 8;

 public:
  /// The whole block calls it, and passes another barrier before the next time.
  WOOTZ_DEVICE void add_up(Scores& scores, int warp, bool has_rows) {
    auto& [top, bottom] = scores.pairs;
    const int lane = ptx::lane_index();
#pragma unroll
    for (int j = 0; j < blocks; ++j) {
      if (has_rows) shares_[warp][j][lane] = {top[j].x, top[j].y, bottom[j].x, bottom[j].y};
    }
    __syncthreads();
    if (!has_rows) return;
    const auto* const own = &shares_[warp / Sides * Sides];
#pragma unroll
    for (int j = 0; j < blocks; ++j) {
      float4 sum = own[0][j][lane];
#pragma unroll
      for (int side = 1; side < Sides; ++side) {
        const float4 share = own[side][j][lane];
        sum = {sum.x + share.x, sum.y + share.y, sum.z + share.z, sum.w + share.w};
      }
      top[j] = {sum.x, sum.y};
      bottom[j] = {sum.z, sum.w};
    }
  }

 private:
  float4 shares_[Warps][blocks][32];
};

}  // namespace wootz::kernels
