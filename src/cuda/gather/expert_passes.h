#pragma once

// The passes between an expert layer's products, which have one kernel each.

#include "cuda/planning/plans.h"
#include "ops/expert_problem.h"

namespace wootz::detail::cuda {

template <class Problem>
requires std::same_as<Problem, GatingProblem> || std::same_as<Problem, GateGradientProblem> ||
    std::same_as<Problem, RouteSumProblem>
        std::vector<OnlyPlan> candidate_plans(const Problem& /*problem*/,
                                              const GpuProperties& /*gpu*/) {
  return {{}};
}

void outline(GatingProblem& problem, Outline& outliner);
void outline(GateGradientProblem& problem, Outline& outliner);
void outline(RouteSumProblem& problem, Outline& outliner);

void enqueue(const GatingProblem& problem, OnlyPlan plan, Queue& queue);
void enqueue(const GateGradientProblem& problem, OnlyPlan plan, Queue& queue);
void enqueue(const RouteSumProblem& problem, OnlyPlan plan, Queue& queue);

}  // namespace wootz::detail::cuda
