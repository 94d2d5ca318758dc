#pragma once

// What the convolutions' schedulers and the code compiled per instruction set agree on.

#include "cpu/kernels.h"
#include "ops/conv_problem.h"

namespace wootz::detail::cpu {

/// A convolution's input as a matrix that is never stored. A row is the window of one output
/// pixel, with K running over the taps and then, fastest, over the channels of a group.
struct Windows {
  ConvAxis axes[3];
  Index input_image_stride;
  Index out_image_stride;
  Index channels;
  Index channel_stride;
  /// How many taps of the innermost axis continue each other in memory: all of them, or 1.
  Index line_taps;
};

/// The positions along an axis that a tile of the depthwise loop reads. They are ordered so that
/// neighbouring outputs read neighbouring slots with every tap.
struct StagedAxis {
  const Index* positions;  ///< Of each slot, from where the tile's first window starts.
  Index slots;
};

/// Taps of a filter's row that read neighbouring slots, and so can share their loads.
struct TapRun {
  Index slot;  ///< Of the first, among all that are staged.
  Index tap;   ///< The first, in row-major order.
};

inline constexpr int longest_tap_run = 3;

/// What all tiles of the depthwise loop share. A vector holds the filters of whole groups.
struct DepthwiseLayout {
  ConvAxis axes[3];
  StagedAxis staged[3];
  Index channels;  ///< Of a group.
  Index filters;   ///< Of a group.
  Index depths;    ///< The words that hold a group's channels.
  Index tap_step;  ///< Within a run.
  /// Runs of n taps lie from `runs[n - 1]` to `runs[n]`.
  const TapRun* runs[longest_tap_run + 1];
};

/// Some output pixels of one image, for one vector of filters.
struct DepthwiseTile {
  Index first[3];
  Index outputs[3];
  Index groups;
  Block input;  ///< At pixel 0. Rows are the windows of the innermost axis, and columns channels.
  const float* packed_filters;
  Epilogue epilogue;  ///< At the tile's first pixel, with rows along the innermost axis.
};

struct DepthwiseKernels {
  /// Packs at most a vector of filters, whose rows are `k` long, as a vector for each word.
  void (*pack_filters)(const Block& filters, Index count, Index k, float* packed);
  /// Computes `tile` and prefetches `next`. `staged` holds a vector for each slot, and one more.
  void (*convolve)(const DepthwiseLayout&, const DepthwiseTile& tile, const DepthwiseTile& next,
                   float* staged);
};

}  // namespace wootz::detail::cpu
