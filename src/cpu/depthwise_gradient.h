#pragma once

// The weight's gradient of convolutions with several groups, each of which fits a vector.

#include "cpu/machine.h"
#include "cpu/passes.h"
#include "ops/conv_problem.h"

namespace wootz::detail::cpu {

bool has_narrow_groups(const WeightGradientProblem& problem, const Machine& machine);

void add_depthwise(Passes& passes, const WeightGradientProblem& problem, const Machine& machine);

}  // namespace wootz::detail::cpu
