#pragma once

// A convolution's arrays as the operands of a product.

#include <optional>

#include "cpu/conv_kernels.h"
#include "cpu/machine.h"
#include "cpu/passes.h"
#include "ops/gemm_problem.h"

namespace wootz::detail::cpu {

/// Some axes of an array, outermost first, that count as one.
struct Axes {
  Dims shape = {};
  Dims strides = {};

  Index count() const { return element_count(shape); }
  /// The stride that leads through all elements, if one does.
  std::optional<Index> stride() const;
};

/// There are at most four axes.
Nest nest_of(Axes axes);

/// A batch of matrices with those axes. The array is copied unless it is contiguous along one side
/// and evenly spaced along the other.
Matrices as_matrices(Passes& passes, const ConvArray& array, const Axes& batch, const Axes& rows,
                     const Axes& columns, const Machine& machine);

Axes out_pixels(const ConvProblem& problem);

/// The weight's taps, and within each its channels.
Axes steps_by_taps(const ConvProblem& problem);

/// Runs of pixels lie along the innermost axis, so that should not be an axis of one output.
ConvProblem with_long_rows(ConvProblem problem);

/// The problem in which each output reads only itself.
ConvProblem with_out_as_input(ConvProblem problem);

/// For an image to be a matrix of its own, whose last vector is partly idle.
inline constexpr Index fewest_pixels_of_a_matrix = 256;

/// For each group, the input as a matrix, if there is one tap and its samples are evenly spaced.
std::optional<Matrices> as_it_lies(const ConvProblem& problem);

/// For each group of a phase, a matrix with a row for each pixel and a column for each step.
struct Unfolded {
  /// With `windows`, its strides only tell the planner along which side it is read.
  Matrices matrices;
  std::optional<Windows> windows;
  Axes steps;  ///< In the weight.
};

/// `pixels_are_rows` says that the product is best off with a line for each pixel.
Unfolded unfold(const ConvProblem& phase, bool pixels_are_rows = false);

}  // namespace wootz::detail::cpu
