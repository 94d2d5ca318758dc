#pragma once

#include "ops/gather_problem.h"
#include "wootz/context.h"

namespace wootz::detail::cuda {

void gather_mm(const GatherProblem& problem, const Context& context);
void segmented_mm(const SegmentedProblem& problem, const Context& context);

}  // namespace wootz::detail::cuda
