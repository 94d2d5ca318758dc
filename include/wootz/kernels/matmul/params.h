#pragma once

#include "wootz/kernels/loops/params.h"

namespace wootz::kernels {

struct OuterParams {
  StridedOperand a, b;
  OutputParams output;
  DenseScheduler scheduler;
  int lane_bits;  ///< 2^lane_bits threads lie along a row of the tile.
};

inline constexpr int outer_threads = 128;
inline constexpr int outer_depth = 16;
inline constexpr int outer_stages = 3;

/// The floats of one step of K. The padding spreads the steps over the banks.
WOOTZ_HOST_DEVICE constexpr int outer_pitch(int rows, int columns) {
  return (rows + columns + 3) / 8 * 8 + 4;
}

}  // namespace wootz::kernels
