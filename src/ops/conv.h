#pragma once

#include <optional>

#include "ops/checks.h"
#include "ops/conv_problem.h"
#include "wootz/conv.h"

namespace wootz::detail {

/// Any of the convolutions with its inputs checked, in the terms of `conv_general`.
struct ConvCall {
  Checks checks;
  ConstView input;
  ConstView weight;
  ConvGeneralOptions options;  ///< With a value for each spatial axis.
  Dims shape = {};             ///< Of the result.
};

// `axes` counts the spatial axes, as the operator's name does. A backward pass takes any.
inline constexpr int any_axes = 0;
ConvCall conv_call(int axes, const ConstView& input, const ConstView& weight,
                   const ConvOptions& options);
ConvCall conv_call(int axes, const ConstView& input, const ConstView& weight,
                   const ConvTransposeOptions& options);
ConvCall conv_call(const ConstView& input, const ConstView& weight,
                   const ConvGeneralOptions& options, const char* name = "conv_general");

/// Checks `out`. Empty when the result is.
std::optional<ConvProblem> conv_problem(const ConvCall& call, const View& out);

/// Checks `d_out` and the gradients. Empty when there is nothing to write.
std::optional<ConvBackwardProblem> conv_backward_problem(const ConvCall& call,
                                                         const ConstView& d_out,
                                                         const ConvGradients& gradients);

}  // namespace wootz::detail
