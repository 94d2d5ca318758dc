#pragma once

#include "cuda/attention/plan.h"

namespace wootz::detail::cuda {

/// The host never sees lengths or a mask, so this is the time for a full cache and no hidden block.
double estimate_microseconds(const AttentionProblem& problem, const AttentionPlan& plan,
                             const GpuProperties& gpu);

}  // namespace wootz::detail::cuda
