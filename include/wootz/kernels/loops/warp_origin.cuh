#pragma once

#include "wootz/kernels/loops/scheduler.h"
#include "wootz/tile/mma_tile.cuh"

namespace wootz::kernels {

/// Where the first of a warp's accumulators lies in one of the arrays.
struct WarpOrigin {
  int64 batch;
  int64 row;
  int64 column;

  template <class MMA>
  WOOTZ_DEVICE static WarpOrigin of(const Tile& tile, const MMA& mma, int64 batch) {
    return {batch, tile.row + mma.row(), tile.column + mma.column()};
  }
};

/// Rows from a warp's origin to the 8x8 blocks with the first index `i`.
template <class MMA>
WOOTZ_DEVICE constexpr int block_row(int i) {
  return i / 2 * MMA::strip_pitch + i % 2 * 8;
}

}  // namespace wootz::kernels
