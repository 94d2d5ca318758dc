#pragma once

// What the host passes to the kernels that run before and after a convolution's main one.

#include "wootz/kernels/conv/placement.h"
#include "wootz/kernels/loops/flat_layout.h"

namespace wootz::kernels {

inline constexpr int pack_threads = 256;
inline constexpr int pack_thread_rows = 4;

/// A copy of images whose pixels have `groups` runs of `padded` channels.
struct PackChannelsParams {
  const void* from;
  void* to;
  int64 from_stride;  ///< Between images.
  int64 to_stride;
  FlatLayout rows;
  int64 row_count;
  int64 channel_stride;
  int channels;  ///< Of a run, in the source.
  int padded;
  int groups;
  int lane_bits;  ///< 2^lane_bits threads lie along a row.
  DenseScheduler scheduler;
};

/// A copy of the weight, with `padded` channels for each column and each sample of a window.
struct PackFiltersParams {
  const void* from;
  void* to;
  Columns columns;  ///< Its groups are the joined ones.
  Radices window;
  /// A filter of the `i`th group of those has its channels at `i` times their number, and zeros
  /// elsewhere.
  FastDivisor group_filters;
  uint32 joined;
  int channels;
  int padded;
  int64 group_stride;
  int64 filter_stride;
  int64 channel_stride;
  int64 tap_strides[3];
  int64 to_column_stride;
  int64 to_sample_stride;
  // Threads count 2^lane_bits units of channels, then samples and columns in the order in which
  // they lie in the source, and then the other units.
  int lane_bits;
  bool lanes_apart;  ///< For 8 lanes, where the source's channels are not adjacent.
  bool samples_first;
  uint32 column_count;
  uint32 sample_count;
};

struct SumAxis {
  FastDivisor extent;
  int64 part_stride;
  int64 out_stride;
  int64 bias_stride;
};

/// Adds up float32 parts into a result of any strides. A thread has four neighbours in the parts.
struct PlaceSumsParams {
  const float* parts;
  void* out;
  const void* bias;
  int64 part_stride;
  int part_count;
  int share_bits;  ///< 2^share_bits threads share the parts of a quad.
  uint32 quads;
  SumAxis along;  ///< The axis of the quads, in elements.
  int along_index;
  int rank;
  SumAxis axes[9];  ///< The fastest first. That of the quads counts quads.
};

/// `sums` and `to` are dense, and `gradient` is the layout of `from`.
struct SlopeParams {
  const float* sums;
  const void* from;
  void* to;
  FlatLayout gradient;
  int64 count;
};

inline constexpr int fold_threads = 256;

/// Images or filters, and their copy. That has cells of eight elements, each the channels of one or
/// two pixels of a row. The `rows` cells of a column follow each other, and padding is zeros.
struct FoldedImages {
  const void* from;
  void* to;
  int64 image_stride;
  int64 row_stride;
  int64 column_stride;
  int64 channel_stride;
  uint32 count;
  uint32 height;
  uint32 width;
  int first_row;
  int first_column;
  uint32 rows;
  FastDivisor row_quads;
  FastDivisor cells;  ///< Along a row.

  WOOTZ_HOST_DEVICE uint32 blocks() const {
    return ceil_div<uint32>(4 * count * row_quads.value * cells.value, fold_threads);
  }
};

struct FoldParams {
  FoldedImages input;
  FoldedImages weight;
  int channels;
  uint32 input_blocks;
};

}  // namespace wootz::kernels
