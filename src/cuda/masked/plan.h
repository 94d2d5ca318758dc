#pragma once

#include "cuda/gemm/setup.h"
#include "ops/masked_problem.h"

namespace wootz::detail::cuda {

inline MaskedProblem oriented(const MaskedProblem& problem, const GemmPlan& plan) {
  return plan.transposed ? problem.transposed() : problem;
}

std::vector<GemmPlan> candidate_plans(const MaskedProblem& problem, const GpuProperties& gpu);

/// Throws ValueError if the problem is too large for any plan.
GemmPlan plan_masked(const MaskedProblem& problem, const GpuProperties& gpu);

}  // namespace wootz::detail::cuda
