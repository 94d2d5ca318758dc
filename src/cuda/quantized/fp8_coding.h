#pragma once

#include "cuda/planning/plans.h"
#include "ops/scaled_problem.h"

namespace wootz::detail::cuda {

std::vector<OnlyPlan> candidate_plans(const Fp8Problem& problem, const GpuProperties& gpu);
void outline(Fp8Problem& problem, Outline& outliner);
void enqueue(const Fp8Problem& problem, OnlyPlan plan, Queue& queue);

}  // namespace wootz::detail::cuda
