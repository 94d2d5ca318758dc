#pragma once

#include "cpu/machine.h"
#include "ops/conv_problem.h"

namespace wootz::detail::cpu {

/// Whether the problem has terms and several groups, each of which fits a vector.
bool has_narrow_groups(const ConvProblem& problem, const Machine& machine);

/// Computes such a problem. `filters` is its weight, with a row for each filter.
void convolve_narrow_groups(const ConvProblem& problem, const Block& filters,
                            const Machine& machine);

}  // namespace wootz::detail::cpu
