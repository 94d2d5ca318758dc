#pragma once

#include "wootz/kernels/attention/gradient_params.h"
#include "wootz/ptx/tma.cuh"
#include "wootz/tile/warpgroup_mma.cuh"

namespace wootz::kernels {

/// A step's dQ is two squares of 64: side by side if it has 64 queries, and else one above the
/// other. A warpgroup holds each, and they lie in memory as in its registers.
struct QuerySquares {
  using Sums = tile::MMATile<float, 16, 64>;
  static constexpr int warp_floats = query_sum_floats / 8;

  WOOTZ_DEVICE static int row_square(int queries, int warp) { return queries > 64 ? warp / 4 : 0; }
  WOOTZ_DEVICE static int column_square(int queries, int warp) {
    return queries > 64 ? 0 : warp / 4;
  }

  /// Where a lane's four floats of a block of eight columns lie among its warp's.
  WOOTZ_DEVICE static int place(int j) { return 4 * (32 * j + ptx::lane_index()); }
};

/// How a block that owns keys adds its part of dQ = dS K to the sums in global memory. Each
/// warpgroup has dS^T for half of the keys, so they meet here.
template <class Config>
class QuerySums {
  using T = typename Config::Element;
  using Square = tile::OperandTile<T, 64, tile::Major::mn, Config::rows>;
  using Strip = tile::SharedTile<T, 16, 64>;
  static constexpr int queries = Config::streamed;
  static_assert(queries * round_up(Config::depth, 64) == query_sum_floats);

 public:
  using Sums = QuerySquares::Sums;

  /// Both warpgroups call it, and it starts a group of products.
  template <class Keys>
  WOOTZ_DEVICE void multiply(Sums& sums, const tile::MMATile<T, 16, queries>& d_scores,
                             const Keys& k, int warp, int step) {
    // The other warpgroup may still read the last step's.
    Square* const exchanged = d_scores_[step % 2];
#pragma unroll
    for (int square = 0; square < queries / 64; ++square) {
      d_scores.store(reinterpret_cast<Strip*>(exchanged + square)[warp], 0, 64 * square);
    }
    ptx::fence_for_async_reads();
    ptx::sync_two_warpgroups();
    const auto* columns = reinterpret_cast<const Square*>(&k);
    tile::WarpgroupMMA<Square, Square, 1>(0).multiply(
        sums, exchanged[QuerySquares::row_square(queries, warp)],
        columns[QuerySquares::column_square(queries, warp)], false);
  }

  WOOTZ_DEVICE void add(float* global, const Sums& sums, int warp) {
    wait();
#pragma unroll
    for (int j = 0; j < Sums::columns / 8; ++j) {
      const tile::Pair<float> top = sums.pairs[0][j];
      const tile::Pair<float> bottom = sums.pairs[1][j];
      tile::Vector<float>{{top.x, top.y, bottom.x, bottom.y}}.store_shared(
          &staged_[warp][QuerySquares::place(j)]);
    }
    ptx::fence_for_async_reads();
    __syncwarp();
    if (ptx::elect_one()) {
      ptx::add_floats(global + warp * QuerySquares::warp_floats, staged_[warp], sizeof(staged_[0]));
      ptx::commit_box_stores();
    }
  }

  /// Until the warp's last sums have left shared memory.
  WOOTZ_DEVICE static void wait() {
    ptx::wait_box_stores<0>();
    __syncwarp();
  }

 private:
  Square d_scores_[2][queries / 64];
  float staged_[8][QuerySquares::warp_floats];
};

}  // namespace wootz::kernels
