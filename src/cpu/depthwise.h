#pragma once

// Convolutions that have terms and several groups, each of which fits a vector.

#include <span>

#include "cpu/machine.h"
#include "cpu/passes.h"
#include "ops/conv_problem.h"

namespace wootz::detail::cpu {

bool has_narrow_groups(const ConvProblem& phase, const Machine& machine);

/// The phases of one layer. They may still have a spacing of 2, whose zeros are multiplied.
void add_depthwise(Passes& passes, std::span<const ConvProblem> phases, const Machine& machine);

}  // namespace wootz::detail::cpu
