#pragma once

#include "cpu/machine.h"
#include "ops/conv_problem.h"

namespace wootz::detail::cpu {

void convolve(const ConvProblem& problem, const Machine& machine = this_machine());
void convolve_backward(const ConvBackwardProblem& problem, const Machine& machine = this_machine());

}  // namespace wootz::detail::cpu
