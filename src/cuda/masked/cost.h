#pragma once

#include "cuda/gemm/plan.h"
#include "ops/masked_problem.h"

namespace wootz::detail::cuda {

/// The host never sees a mask, so this is the time for masks that keep a typical share of their
/// blocks, at random. `problem` is already transposed if the plan says so.
double estimate_microseconds(const MaskedProblem& problem, const GemmPlan& plan,
                             const GpuProperties& gpu);

}  // namespace wootz::detail::cuda
