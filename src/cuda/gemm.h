#pragma once

#include "ops/gemm_problem.h"
#include "wootz/context.h"

namespace wootz::detail::cuda {

/// Queues the problem on the context's stream. Only a variant's first use compiles or waits.
void gemm(const GemmProblem& problem, const Context& context);

}  // namespace wootz::detail::cuda
