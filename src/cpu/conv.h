#pragma once

#include <span>

#include "cpu/machine.h"
#include "ops/conv_problem.h"

namespace wootz::detail::cpu {

/// Computes the phases of one call. There is at least one.
void convolve(std::span<const ConvProblem> phases, const Machine& machine = this_machine());

}  // namespace wootz::detail::cpu
