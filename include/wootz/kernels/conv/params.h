#pragma once

// A convolution is a product whose rows are output pixels, and whose K runs over the filter's taps
// and, within each, the channels. Each group is a matrix of the batch.

#include "wootz/kernels/conv/schedulers.h"
#include "wootz/kernels/loops/params.h"

namespace wootz::kernels {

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

/// The input, for an ImageLoader. Strides count the pieces that it copies.
struct ImageOperand {
  const void* data;
  Windows windows;
  Radices depth;  ///< Of a piece along K: its tap on the last two axes, and its place in the tap.
  int64 group_stride;
  uint32 pixels;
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
  Radices extents;     ///< Of a patch: its planes, its rows, and the pieces of a row.
  FastDivisor faster;  ///< The pieces of a pixel or, if they are gathered, the pixels of a row.
  uint32 rows;         ///< Of all planes and images of a patch.
  uint32 pass_rows;    ///< That a block's threads copy at a time.
  Radices depth;       ///< As in an ImageOperand.
  uint32 planes;       ///< The filter's taps along the first axis.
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
  int blocks;  ///< Of all taps.
};

/// How many rows past its own a LineStep may read.
inline constexpr int line_reach = 8;

/// The weights, for a TapLoader. Positions count K blocks or, if filters are adjacent, matrices.
struct MappedFilters {
  MappedOperand operand;
  Radices depth;
  int first_tap;
  int sample_strides[3];
  Radices phases;
  int phase_strides[3];
};

/// An operand whose matrices follow each other along K.
template <class Operand>
struct Planes {
  Operand operand;
  FastDivisor blocks;  ///< Of each.
};

struct DepthwiseParams {
  const void* input;
  Windows windows;  ///< Its pixels count runs along the last axis, and walks along the middle one.
  int64 channel_stride;
  const void* weights;
  int64 filter_stride;
  int64 weight_pitch;  ///< From one tap to the next.
  OutputParams output;
  PixelLayout pixels;
  FastDivisor lanes;  ///< The threads that share a run.
  FastDivisor multiplier;
  uint32 threads;
  int walk;         ///< The rows of outputs that a thread has.
  int spacings[2];  ///< Of the samples along the first two axes.
};

struct DepthwiseGradientParams {
  const void* input;
  const void* gradient;
  float* parts;  ///< For each split, a row of all filters for each tap.
  int64 part_stride;
  int64 tap_stride;
  Windows windows;  ///< Its pixels count runs along the last axis.
  PixelLayout pixels;
  int64 channel_stride;
  int64 filter_stride;
  FastDivisor multiplier;
  uint32 filters;
  // Blocks count the units of taps, then chunks of 2^lane_bits threads' filters, and then splits.
  Radices tap_units;
  FastDivisor chunks;
  int lane_bits;
  uint32 runs;
  uint32 split_runs;
};

inline constexpr int depthwise_threads = 128;

}  // namespace wootz::kernels
