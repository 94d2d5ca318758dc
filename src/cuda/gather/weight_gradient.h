#pragma once

// A product for each matrix of B, whose K runs over the rows that use it. Both operands are
// gathered as they are loaded.

#include "cuda/gemm/plan.h"
#include "cuda/planning/plans.h"
#include "ops/gather_problem.h"

namespace wootz::detail::cuda {

struct GatherGradientPlan : GemmPlan {};

std::string to_string(const GatherGradientPlan& plan);

std::vector<GatherGradientPlan> candidate_plans(const GatherGradientProblem& problem,
                                                const GpuProperties& gpu);
double estimate_microseconds(const GatherGradientProblem& problem, const GatherGradientPlan& plan,
                             const GpuProperties& gpu);
void outline(GatherGradientProblem& problem, Outline& outliner);
void enqueue(const GatherGradientProblem& problem, const GatherGradientPlan& plan, Queue& queue);

}  // namespace wootz::detail::cuda
