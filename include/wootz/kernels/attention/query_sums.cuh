#pragma once

#include "wootz/kernels/attention/gradient_params.h"
#include "wootz/ptx/tma.cuh"
#include "wootz/tile/warpgroup_mma.cuh"

namespace wootz::kernels {

/// A block of dQ is two squares of 64: side by side if it has 64 queries, and else one above the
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

  /// Where each float is added alone, a lane's four lie 32 apart, so that a warp's are adjacent.
  WOOTZ_DEVICE static int single_place(int j) { return 128 * j + ptx::lane_index(); }
};

/// How a block that owns keys adds its part of dQ = dS K to the sums in global memory. Each
/// warpgroup has dS^T for half of the keys, so they meet here. Each multiplies a step's dS during
/// the next step, and so seldom waits for the other.
template <class Config>
class QuerySums {
  using T = typename Config::Element;
  using Square = tile::OperandTile<T, 64, tile::Major::mn, Config::rows>;
  using Strip = tile::SharedTile<T, 16, 64>;
  static constexpr int queries = Config::streamed;
  static_assert(queries * round_up(Config::depth, 64) == query_sum_floats);

 public:
  using Sums = QuerySquares::Sums;

  /// In the place of what the step before the last one set.
  WOOTZ_DEVICE void set(const tile::MMATile<T, 16, queries>& d_scores, int warp, int step) {
#pragma unroll
    for (int square = 0; square < queries / 64; ++square) {
      d_scores.store(reinterpret_cast<Strip*>(d_scores_[step & 1] + square)[warp], 0, 64 * square);
    }
  }

  /// Starts a group of products, of what all warps have set in a step.
  template <class Keys>
  WOOTZ_DEVICE void multiply(Sums& sums, const Keys& k, int warp, int step) {
    const auto* columns = reinterpret_cast<const Square*>(&k);
    tile::WarpgroupMMA<Square, Square, 1>(0).multiply(
        sums, d_scores_[step & 1][QuerySquares::row_square(queries, warp)],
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

/// The same with mma.sync and atomic additions, for a step that may be part of a block. Each warp
/// finds 32 queries by some columns.
template <class Config>
class PortableQuerySums {
  using T = typename Config::Element;
  static constexpr int queries = Config::streamed;
  static constexpr int warps = Config::rows / 16;
  static constexpr int columns = Config::width * queries / 32 / warps;
  static constexpr int block_queries = query_sum_floats / Config::width;
  using Scores = tile::OperandTile<T, queries, tile::Major::mn, Config::rows>;
  using Keys = tile::OperandTile<T, Config::width, tile::Major::mn, Config::rows>;
  using Strip = tile::SharedTile<T, 16, Scores::panel_columns>;

 public:
  /// The block must have passed a barrier since the last `add`.
  WOOTZ_DEVICE void set(const tile::MMATile<T, 16, queries>& d_scores, int warp) {
#pragma unroll
    for (int panel = 0; panel < Scores::panels; ++panel) {
      d_scores.store(reinterpret_cast<Strip*>(d_scores_.panel[panel])[warp], 0, 64 * panel);
    }
  }

  template <class Tile, class OwnKeys>
  WOOTZ_DEVICE void add(const GradientParams& params, const Tile& tile, int head, uint32 query,
                        const OwnKeys& k, uint32 warp) {
    const uint32 row = warp % (queries / 32) * 32;
    const uint32 column = warp / (queries / 32) * columns;
    __syncthreads();
    if (column >= Config::depth) return;
    tile::MMATile<float, 32, columns> sums = {};
#pragma unroll
    for (int key = 0; key < Config::rows; key += 16) {
      tile::MMATile<T, 32, 16> d_scores;
      tile::MMATile<T, columns, 16> keys;
      d_scores.template load<tile::Side::a>(d_scores_, row, key);
      keys.template load<tile::Side::b>(reinterpret_cast<const Keys&>(k), column, key);
      tile::mma(sums, d_scores, keys);
    }
    const uint32 before = query % block_queries;
    const uint32 strip = (before + row) / 16 + column / 64 * 4;
    float* const to = tile.query_sums(params, head, query - before, block_queries) +
                      strip * QuerySquares::warp_floats +
                      QuerySquares::single_place(column % 64 / 8);
    sums.for_each_block([&](int i, int j) {
      float* const pair = to + i / 2 * QuerySquares::warp_floats + 128 * j + i % 2 * 64;
      ptx::add_float(pair, sums.pairs[i][j].x);
      ptx::add_float(pair + 32, sums.pairs[i][j].y);
    });
  }

 private:
  Scores d_scores_;
};

}  // namespace wootz::kernels
