#pragma once

// A convolution is a product whose rows are output pixels, and whose K runs over the filter's taps
// and, within each, the channels. Each group is a matrix of the batch.

#include "wootz/kernels/loops/flat_layout.h"
#include "wootz/kernels/loops/params.h"

namespace wootz::kernels {

struct Digits {
  uint32 outer;
  uint32 at[3];
};

/// Splits a row-major position into its coordinates on three axes and an outer one.
struct Radices {
  FastDivisor of[3];

  WOOTZ_HOST_DEVICE constexpr Digits split(uint32 position) const {
    Digits digits{position, {}};
    for (int axis = 2; axis >= 0; --axis) {
      digits.at[axis] = digits.outer;
      digits.outer = of[axis].divide(digits.at[axis]);
    }
    return digits;
  }
};

struct TapRange {
  int begin, end;
};

/// Tap `t` of output `o` reads the sample `origin + o * stride + t * dilation`.
struct WindowAxis {
  int64 samples;
  int64 origin;
  int64 stride;
  int64 dilation;
  int64 sample_stride;
  int taps;
  bool is_padded;  ///< Whether any tap of any output falls outside the samples.

  WOOTZ_HOST_DEVICE constexpr int64 start(uint32 output) const { return origin + output * stride; }

  /// The taps of an output that fall on samples.
  WOOTZ_HOST_DEVICE constexpr TapRange inside(uint32 output) const {
    if (!is_padded) return {0, taps};
    return {taps_within(-start(output)), taps_within(samples - start(output))};
  }

 private:
  WOOTZ_HOST_DEVICE constexpr int taps_within(int64 distance) const {
    if (distance <= 0) return 0;
    if (distance > (taps - 1) * dilation) return taps;
    return static_cast<int>(dilation == 1 ? distance : ceil_div<uint64>(distance, dilation));
  }
};

/// Where each output pixel looks. Axes are outermost first.
struct Windows {
  Radices pixels;
  WindowAxis axes[3];
  int64 image_stride;
};

/// Where the pixels of a convolution's result lie.
struct PixelLayout {
  Radices radices;
  int64 strides[4];

  WOOTZ_HOST_DEVICE constexpr int64 offset(const Digits& pixel) const {
    return pixel.outer * strides[0] + pixel.at[0] * strides[1] + pixel.at[1] * strides[2] +
           pixel.at[2] * strides[3];
  }
};

/// Cuts a convolution's result into a box of pixels for each tile of rows.
struct PixelBoxes {
  Radices grid;    ///< Of a box among the others.
  Radices within;  ///< Of a row in its box.
  uint32 images;   ///< Of a box.
  uint32 batch;

  WOOTZ_HOST_DEVICE constexpr Digits corner(uint32 box) const {
    Digits pixel = grid.split(box);
    pixel.outer *= images;
    for (int i = 0; i < 3; ++i) pixel.at[i] *= within.of[i].value;
    return pixel;
  }

  /// Where a row of a box lies in the result, or `no_row`.
  WOOTZ_HOST_DEVICE constexpr int64 offset(uint32 box, uint32 row, const PixelLayout& out) const {
    Digits pixel = corner(box);
    const Digits inner = within.split(row);
    pixel.outer += inner.outer;
    bool exists = inner.outer < images && pixel.outer < batch;
    for (int i = 0; i < 3; ++i) {
      pixel.at[i] += inner.at[i];
      exists = exists && pixel.at[i] < out.radices.of[i].value;
    }
    return exists ? out.offset(pixel) : no_row;
  }
};

/// Walks the groups fastest, since their channels share lines and pages of memory. It has no
/// clusters: TMA's pace of unfolding is the limit, which sharing the filters does not raise.
struct ImageScheduler : DenseScheduler {
  FastDivisor groups;
  uint32 group_tiles;
  uint32 pixels;
  PixelLayout out;

  WOOTZ_HOST_DEVICE constexpr Tile tile(uint32 index) const {
    const uint32 within = groups.divide(index);
    return DenseScheduler::tile(index * group_tiles + within);
  }
};

/// For a result whose pixels are unevenly spaced.
struct ScatteringScheduler : ImageScheduler {
  WOOTZ_HOST_DEVICE constexpr int64 place_row(uint32 row, int /*tile_rows*/) const {
    return row < pixels ? out.offset(out.radices.split(row)) : no_row;
  }
};

/// The input, for an ImageLoader. Strides count the pieces that it copies.
struct ImageOperand {
  const void* data;
  Windows windows;
  Radices depth;  ///< Of a piece along K: its tap on the last two axes, and its place in the tap.
  int64 group_stride;
  uint32 pixels;
};

/// The samples that a box of output pixels sees, in shared memory. Positions count bytes.
struct Patch {
  PixelBoxes boxes;
  uint32 start;  ///< After the ring.
  uint32 zeros;  ///< A pixel of them follows the samples.
  uint32 pixel_bytes;
  uint32 row_bytes;
  uint32 window_bytes[4];  ///< Between the windows of neighbouring images and outputs.

  WOOTZ_HOST_DEVICE constexpr uint32 window(uint32 row) const {
    const Digits pixel = boxes.within.split(row);
    return pixel.outer * window_bytes[0] + pixel.at[0] * window_bytes[1] +
           pixel.at[1] * window_bytes[2] + pixel.at[2] * window_bytes[3];
  }
};

struct PatchTile : Tile {
  const Patch* patch;
};

struct PatchScheduler : ImageScheduler {
  Patch patch;

  WOOTZ_HOST_DEVICE constexpr PatchTile tile(uint32 index) const {
    return {ImageScheduler::tile(index), &patch};
  }

  WOOTZ_HOST_DEVICE constexpr int64 place_row(uint32 row, int tile_rows) const {
    return patch.boxes.offset(row / tile_rows, row % tile_rows, out);
  }
};

/// As a WindowAxis, in the 32 bits that keep a patch's copies cheap.
struct PatchAxis {
  uint32 samples;
  int origin;
  int stride;
  int sample_stride;
};

/// The input, for a PatchLoader. Strides count elements.
struct PatchOperand {
  const void* data;
  PatchAxis axes[3];
  int image_stride;
  int channel_stride;
  int channels;
  int group_channels;
  FastDivisor group_columns;
  Radices extents;  ///< Of a patch: its planes, its rows, and the pieces of a row.
  FastDivisor pixel_pieces;
  uint32 rows;       ///< Of all planes and images of a patch.
  uint32 pass_rows;  ///< That a block's threads copy at a time.
  Radices depth;     ///< As in an ImageOperand.
  uint32 planes;     ///< The filter's taps along the first axis.
  uint32 tap_bytes[3];
};

/// The input, for an Im2colLoader.
struct MappedImage {
  ptx::TensorMap map;
  Radices pixels;
  Radices depth;  ///< As in an ImageOperand, but of a K block.
  int origins[3];
  int strides[3];
  int dilations[3];
  int axes;  ///< How many of the last ones the map has.
  int group_channels;
};

/// The weights, for a TapLoader. Positions count K blocks.
struct MappedFilters {
  MappedOperand operand;
  Radices depth;
  int first_tap;
  int tap_strides[3];
};

/// A copy of images or filters whose rows, pixels or taps, have `groups` runs of `padded` channels.
struct PackParams {
  const void* from;
  void* to;
  int64 from_stride;  ///< Between images or filters.
  int64 to_stride;
  FlatLayout rows;
  int64 row_count;
  int64 channel_stride;
  int channels;  ///< Of a run, in the source.
  int padded;
  int groups;
  /// Filter `i` has its channels at `i / filters % joined` times their number, and zeros elsewhere.
  uint32 filters;
  uint32 joined;
  int lane_bits;  ///< 2^lane_bits threads lie along a row.
  DenseScheduler scheduler;
};

inline constexpr int pack_threads = 256;
inline constexpr int pack_thread_rows = 4;

struct DepthwiseParams {
  const void* input;
  Windows windows;  ///< Its pixels count runs along the last axis, and walks along the middle one.
  int64 channel_stride;
  const float* weights;  ///< A row of `weight_pitch` filters for each tap.
  int64 weight_pitch;
  OutputParams output;
  PixelLayout pixels;
  FastDivisor lanes;  ///< The threads that share a run.
  FastDivisor multiplier;
  uint32 threads;
  int walk;  ///< The rows of outputs that a thread has.
};

inline constexpr int depthwise_threads = 128;

}  // namespace wootz::kernels
