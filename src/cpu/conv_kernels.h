#pragma once

// What the convolutions' schedulers and the code compiled per instruction set agree on.

#include "cpu/kernels.h"
#include "ops/conv_problem.h"

namespace wootz::detail::cpu {

/// Whether a tap's samples for one row of the output run on into those for the next.
[[gnu::always_inline]] inline bool rows_continue(const ConvAxis& y, const ConvAxis& x) {
  return x.stride == 1 && y.stride == 1 && x.output == x.input &&
         y.input_stride == x.input * x.input_stride;
}

/// A convolution's input as a matrix that is never stored: for each output pixel, a step for each
/// tap and channel of a group. It is read in lines that follow the input's memory.
struct Windows {
  ConvAxis axes[3];
  Index image_stride;
  Index channels;
  Index channel_stride;
  /// If so, a line holds one step of many pixels, and the taps of a channel are neighbouring steps.
  /// Otherwise a line is the window of one pixel, and the channels of a tap are neighbours.
  bool along_pixels;
  /// How many taps of the innermost axis continue each other in memory: all of them, or 1.
  Index line_taps;
  bool rows_continue;
};

/// Axes of an array that count as one, innermost first.
struct Nest {
  Index extents[4] = {1, 1, 1, 1};
  Index strides[4] = {};
};

/// What a convolution adds to a tile. A block that it describes starts at the corner of its whole
/// matrix, and has strides that are only good for prefetching.
struct ConvTile {
  const Windows* a = nullptr;  ///< Null for an operand that is a matrix.
  const Windows* b = nullptr;
  bool sums_pixels = false;    ///< Whether K runs over the pixels, or else over the steps.
  bool broadcasts_a = false;   ///< With `sums_pixels`, from float32 windows where they lie.
  const Nest* rows = nullptr;  ///< Of the output. Both are null if that is a matrix.
  const Nest* columns = nullptr;
  Index first_row = 0;
  Index first_column = 0;
  Index first_k = 0;
};

/// The positions along an axis that a tile of the depthwise loop reads. They are ordered so that
/// neighbouring outputs read neighbouring slots with every tap.
struct StagedAxis {
  const Index* positions;  ///< Of each slot, from where the tile's first window starts.
  Index slots;
};

/// Taps of a filter's row that read neighbouring slots, and so can share their loads.
struct TapRun {
  Index slot;      ///< Of the first, among all that are staged.
  Index tap;       ///< The first, in row-major order.
  Index reach[3];  ///< From the window's start to the first.
};

/// A TapRun for some outputs of a row, where the input is read in place.
struct PlacedRun {
  Index offset;  ///< Of the first slot that holds a sample.
  Index tap;
  Index inside;  ///< A bit for each slot that does.
};

inline constexpr int longest_tap_run = 3;
/// The blocks of pixels whose runs are kept: the first, inner and last of a row, and any other.
inline constexpr int listed_blocks = 4;

/// Planes that are read in place go this many at a time, or twice as many.
inline constexpr Index few_planes = 4;

/// What all tiles of the depthwise loop share. A vector holds the filters of whole groups.
struct DepthwiseLayout {
  ConvAxis axes[3];  ///< With a spacing of 1 or 2.
  StagedAxis staged[3];
  Index channels;  ///< Of a group.
  Index filters;   ///< Of a group.
  Index depths;    ///< The words that hold a group's channels.
  Index tap_step;  ///< Within a run.
  /// Runs of n taps lie from `runs[n - 1]` to `runs[n]`.
  const TapRun* runs[longest_tap_run + 1];
};

/// Some output pixels of one image, for one vector of filters, or for several if it is read in
/// place.
struct DepthwiseTile {
  Index first[3];
  Index outputs[3];
  Index groups;
  Block input;  ///< At pixel 0. Rows are the windows of the innermost axis, and columns channels.
  const float* packed_filters;
  Epilogue epilogue;  ///< At the tile's first pixel, with rows along the innermost axis.
};

/// A tile, and the memory in which to stage its input.
struct DepthwiseSource {
  const DepthwiseLayout& layout;
  const DepthwiseTile& tile;
  /// Holds a vector for each slot, one more, and an Index for each slot of a row. If the input is
  /// read in place, it holds `listed_blocks` PlacedRuns for each tap.
  float* staged;
};

struct DepthwiseKernels {
  /// Packs at most a vector of filters, whose rows are `k` long, as a vector for each word.
  void (*pack_filters)(const Block& filters, Index count, Index k, float* packed);
  /// Computes a tile and prefetches `next`.
  void (*convolve)(const DepthwiseSource& input, const DepthwiseTile& next);
  /// The same, for one filter on each of many neighbouring channels. Packed filters are float32.
  void (*convolve_in_place)(const DepthwiseSource& input);
  /// The same, for one filter on each of a vector of planes, with a stride of 1 or 2 along their
  /// rows. Null without masked loads.
  void (*convolve_planes)(const DepthwiseSource& input) = nullptr;
  bool masks_16_bits = false;  ///< Whether that takes other inputs than float32.
  // The others are null if words hold pairs.
  /// Adds the tile's part of the weight's gradient to `sums`, which lie as packed filters do.
  void (*add_gradient)(const DepthwiseSource& input, const DepthwiseSource& d_out,
                       const DepthwiseTile& next, float* sums) = nullptr;
  void (*add_gradient_in_place)(const DepthwiseSource& input, float* sums) = nullptr;
};

}  // namespace wootz::detail::cpu
