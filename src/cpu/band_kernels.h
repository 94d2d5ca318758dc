#pragma once

// What the schedulers of bands and the code compiled per instruction set agree on. A band is some
// rows of a convolution's output, or a piece of them. Its windows are multiplied without being
// unfolded.

#include "cpu/kernels.h"
#include "ops/conv_problem.h"

namespace wootz::detail::cpu {

/// What all bands share.
struct BandLayout {
  ConvAxis axes[3] = {};
  Index channels = 0;  ///< Of a group, in whole words.
  Index filters = 0;   ///< Of a group.
  /// The words of a step along K. Steps fill a line of taps exactly, because a weight of zero would
  /// not cancel a neighbour that is not finite.
  Index depth = 0;
  Index steps = 0;
  const Index* offsets = nullptr;  ///< Of each step from its window's start, in words.
  Index packed_depth = 0;          ///< The words along K of a panel of packed filters.
  Index filter_words = 0;          ///< Of a group, when packed.
  // A staged band has a plane for each outermost tap, and in it the rows of each phase of the
  // stride together. So all its windows are evenly spaced, if each row gets a few idle ones.
  Index pitch = 0;       ///< The windows of a row.
  Index phase_rows = 0;  ///< The rows of a phase.
};

struct Band {
  Index first[3];
  Index height;
  Index width;
  Index groups;
  Block input;  ///< At the image's pixel 0, and the first group.
  const float* packed_filters;
  Epilogue epilogue;  ///< At the band's first pixel, with rows along the innermost axis.
};

inline constexpr Index most_band_columns = 64;
// Of a band that is read in place.
inline constexpr Index most_row_samples = 256;
inline constexpr Index most_row_filters = 8;
inline constexpr Index most_row_terms = 32;  ///< For each sample.

struct BandKernels {
  /// Packs a matrix with a row for each element of each step.
  void (*pack_filters)(const BandLayout& layout, const Block& filters, Index columns,
                       float* packed);
  /// Copies each group's samples to `staged`, with their padding, and multiplies them there.
  /// Prefetches `next`.
  void (*convolve_staged)(const BandLayout& layout, const Band& band, const Band& next,
                          float* staged);
  /// For AMX, one row and one group. Each filter has a column for each innermost tap, and the steps
  /// run over the other taps and the channels.
  void (*convolve_in_place)(const BandLayout& layout, const Band& band) = nullptr;
};

}  // namespace wootz::detail::cpu
