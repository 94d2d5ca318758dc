#pragma once

#include <vector>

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

// `axes` counts the spatial axes, as the operator's name does.
ConvCall conv_call(int axes, const ConstView& input, const ConstView& weight,
                   const ConvOptions& options);
ConvCall conv_call(int axes, const ConstView& input, const ConstView& weight,
                   const ConvTransposeOptions& options);
ConvCall conv_call(const ConstView& input, const ConstView& weight,
                   const ConvGeneralOptions& options);

/// Checks `out`, and gives each of its elements to one phase. Empty when the result is.
std::vector<ConvProblem> conv_phases(const ConvCall& call, const View& out);

}  // namespace wootz::detail
