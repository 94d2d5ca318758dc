#pragma once

#include "cpu/machine.h"
#include "cpu/passes.h"
#include "ops/conv_problem.h"

namespace wootz::detail::cpu {

/// Adds the passes of `convolve`. It may read the weight and the bias at once.
void add_convolution(Passes& passes, const ConvProblem& problem, const Machine& machine);

void convolve(const ConvProblem& problem, const Machine& machine = this_machine());
void convolve_backward(const ConvBackwardProblem& problem, const Machine& machine = this_machine());

}  // namespace wootz::detail::cpu
