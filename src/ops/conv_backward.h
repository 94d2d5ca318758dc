#pragma once

// The parts of a backward pass. With an activation, a back end first computes `sums_of` the forward
// problem, multiplies by the slope there, and takes that for the result's gradient.

#include <functional>

#include "ops/conv_problem.h"

namespace wootz::detail {

/// The same terms, with the roles of `input` and `out` exchanged.
ConvProblem transposed(ConvProblem problem);

/// The problem without its activation, and with an `out` that is dense and has its channels last.
ConvProblem sums_of(ConvProblem problem, void* out, DType dtype);

/// The convolution of the result's gradient whose result is `d_input`, which must be wanted.
ConvProblem input_gradient(const ConvBackwardProblem& problem);

/// Together, and in this order, they write `d_weight`, which must be wanted. There is one, unless
/// the convolution has both a stride and a spacing.
void for_each_weight_gradient(const ConvBackwardProblem& problem,
                              const std::function<void(const WeightGradientProblem&)>& visit);

}  // namespace wootz::detail
