#pragma once

#include "cpu/machine.h"
#include "ops/masked_problem.h"

namespace wootz::detail::cpu {

/// Multiplies the kept blocks, and reads no others. K is not 0.
void block_masked_mm(const MaskedProblem& problem, const Machine& machine = this_machine());

}  // namespace wootz::detail::cpu
