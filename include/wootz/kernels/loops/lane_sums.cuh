#pragma once

#include "wootz/ptx/grid.cuh"

namespace wootz::kernels {

/// The sum of the values of this lane and of those before it. Whole warps call it.
WOOTZ_DEVICE uint32 sum_up_to_lane(uint32 value) {
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const uint32 earlier = __shfl_up_sync(~0U, value, distance);
    if (ptx::lane_index() >= distance) value += earlier;
  }
  return value;
}

}  // namespace wootz::kernels
