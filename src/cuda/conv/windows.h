#pragma once

// A convolution's geometry, in the forms that kernels and tensor maps take.

#include <optional>
#include <vector>

#include "cuda/planning/choices.h"
#include "cuda/planning/stack.h"
#include "cuda/runtime/tensor_map.h"
#include "ops/conv_problem.h"
#include "wootz/kernels/conv/params.h"

namespace wootz::detail::cuda {

inline Dims joined_dims(Dims first, const Dims& second) {
  for (const std::int64_t value : second) first.push_back(value);
  return first;
}

kernels::Radices radices(std::int64_t outer, std::int64_t middle, std::int64_t inner);

inline Dims pixel_shape(const ConvProblem& problem) {
  return along_axes(problem.batch, problem, &ConvAxis::output);
}

inline Dims out_pixel_strides(const ConvProblem& problem) {
  return along_axes(problem.out.outer_stride, problem, &ConvAxis::out_stride);
}

/// The distance between the result's pixels, if it is always the same.
std::optional<std::int64_t> pixel_stride(const ConvProblem& problem);

/// From each tap of a filter to the next, if that is always the same and fits in 32 bits.
std::optional<std::int64_t> tap_stride(const ConvProblem& problem);

/// The input from the first window's corner on, and the strides from pixel to pixel of such
/// corners.
ConvArray first_corner(const ConvProblem& problem);
Dims corner_strides(const ConvProblem& problem);

/// Whether the result has its channels first, or only one.
inline bool is_planar(const ConvProblem& problem) {
  return std::abs(problem.out.channel_stride) != 1;
}

/// Of each channel, the samples that any window reads.
std::int64_t samples_read(const ConvProblem& problem);

/// The most groups that can run as one of up to `width` channels and filters.
int joining(const ConvProblem& problem, int width);
/// Those of the widths that are worth trying.
std::vector<int> joinings(const ConvProblem& problem);

/// The bytes that a portable loader copies at a time, for that many channels in a group.
inline int piece_bytes_for(Arithmetic arithmetic, std::int64_t channels) {
  return arithmetic == Arithmetic::half && channels <= 4 ? 8 : 16;
}

/// Whether the array's channels are contiguous, and `run` of them start and end at multiples of
/// `unit` elements at every position.
bool has_whole_units(const ConvProblem& problem, const ConvArray& array,
                     std::int64_t ConvAxis::*stride, std::int64_t run, std::int64_t unit);

/// Offsets count `unit` elements, and pixels count blocks of `walk` rows of `run` outputs.
kernels::Windows windows_of(const ConvProblem& problem, std::int64_t unit, int run = 1,
                            int walk = 1);

kernels::PixelLayout pixel_layout(const ConvProblem& problem);

/// For loaders that copy pieces of `unit` elements.
kernels::ImageOperand image_operand(const ConvProblem& problem, std::int64_t unit);

/// For loads of `rows` windows, with `tap_blocks` of them to a tap. It needs an `im2col_layout`.
kernels::MappedImage mapped_image(const ConvProblem& problem, int rows, std::int64_t tap_blocks);

/// Splits a position along K, where each tap has `per_tap` of them.
kernels::Radices depth_radices(const ConvProblem& problem, std::int64_t per_tap);

/// Whether an ImageLoader can keep masks of taps and 32-bit offsets.
bool fits_masks(const ConvProblem& problem);

/// Empty if TMA's im2col mode cannot walk the windows. The input must be aligned.
std::optional<Im2colLayout> im2col_layout(const ConvProblem& problem);

}  // namespace wootz::detail::cuda
