#pragma once

#include "wootz/ptx/types.h"

namespace wootz::kernels {

/// Turns a row-major position in a shape into an offset.
struct FlatLayout {
  struct Axis {
    uint64 extent;
    int64 stride;
  };

  int rank;
  Axis axes[16];  ///< Innermost first.

  WOOTZ_HOST_DEVICE constexpr int64 offset(uint64 position) const {
    int64 offset = 0;
    int axis = 0;
#ifdef __CUDACC__
#pragma unroll 1
#endif
    for (; axis + 1 < rank; ++axis) {
      const uint64 outer = position / axes[axis].extent;
      offset += static_cast<int64>(position - outer * axes[axis].extent) * axes[axis].stride;
      position = outer;
    }
    return offset + static_cast<int64>(position) * axes[axis].stride;
  }
};

}  // namespace wootz::kernels
