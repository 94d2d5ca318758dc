#pragma once

#include "cuda/gemm/cost_model.h"
#include "cuda/gemm/setup.h"

namespace wootz::detail::cuda {

/// The time of all of a plan's kernels, when the operands start outside the cache.
double estimate_microseconds(const GemmSetup& setup, const CostModel& model = {});

}  // namespace wootz::detail::cuda
