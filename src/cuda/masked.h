#pragma once

#include "ops/masked_problem.h"
#include "wootz/context.h"

namespace wootz::detail::cuda {

void block_masked_mm(const MaskedProblem& problem, const Context& context);

}  // namespace wootz::detail::cuda
