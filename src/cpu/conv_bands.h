#pragma once

// Convolutions with channels last whose filters are too few to pay for unfolded windows.

#include "cpu/machine.h"
#include "cpu/passes.h"
#include "ops/conv_problem.h"

namespace wootz::detail::cpu {

/// Returns false, and adds nothing, if the problem or the machine does better in another way.
bool add_bands(Passes& passes, const ConvProblem& problem, const Machine& machine);

}  // namespace wootz::detail::cpu
