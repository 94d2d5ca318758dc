#pragma once

#include "cpu/machine.h"
#include "ops/gather_problem.h"

namespace wootz::detail::cpu {

/// Throws IndexError, before anything is written, for an index out of range.
void weight_gradient(const GatherGradientProblem& problem, const Machine& machine = this_machine());

}  // namespace wootz::detail::cpu
