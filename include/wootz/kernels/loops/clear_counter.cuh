#pragma once

#include "wootz/ptx/grid.cuh"

namespace wootz::kernels {

/// Zeroes a TileQueue's counter. Unlike a memset, it lets the next kernel start early.
template <class Config>
struct ClearCounter {
  using Params = uint32*;
  static constexpr int threads = 32;
  struct Shared {};

  WOOTZ_DEVICE static void run(uint32* counter) {
    ptx::let_next_grid_start();
    ptx::wait_for_prior_grids();
    if (threadIdx.x == 0) *counter = 0;
  }
};

}  // namespace wootz::kernels
