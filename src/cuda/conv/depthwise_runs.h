#pragma once

// What the depthwise kernels of both passes have in common: a thread takes a run of outputs.

#include "cuda/conv/windows.h"

namespace wootz::detail::cuda {

/// The channels of a thread: two where the arrays have them in aligned pairs.
inline int depthwise_width(const ConvProblem& problem, bool reads_input = true) {
  const auto has_pairs = [&](const ConvArray& array, std::int64_t ConvAxis::*stride) {
    return has_whole_units(problem, array, stride, problem.groups, 2);
  };
  if (problem.filters != 1 || !has_pairs(problem.out, &ConvAxis::out_stride)) return 1;
  return !reads_input || has_pairs(problem.input, &ConvAxis::input_stride) ? 2 : 1;
}

/// Whether a depthwise kernel can load the samples of a run of outputs once for all taps.
inline bool takes_whole_rows(const ConvAxis& axis) {
  return axis.taps > axis.stride && axis.taps < 32 && axis.stride <= 8 && axis.dilation == 1 &&
         std::abs(axis.input_stride) < 1 << 30;
}

/// Of a warp whose lanes have runs of `bytes` in rows of `row_bytes`: the blocks of `block_bytes`
/// that one instruction touches. Unless its rows `follow` each other, they share no block.
inline double blocks_touched(double bytes, double row_bytes, double block_bytes, bool follow) {
  const double rows = follow ? 1 : 32 / std::min(std::ceil(row_bytes / bytes), 32.0);
  return std::min(32 * bytes / block_bytes + rows, 32.0);
}

}  // namespace wootz::detail::cuda
