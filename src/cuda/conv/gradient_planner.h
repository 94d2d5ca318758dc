#pragma once

#include "cuda/conv/gradient_plan.h"
#include "cuda/planning/plans.h"

namespace wootz::detail::cuda {

/// As the gradient of a depthwise weight of one tap, whose `input` is null and stands for ones.
WeightGradientProblem bias_gradient(const ConvBackwardProblem& problem);

/// Without a stride, either operand can be the one that is unfolded. Few filters make it `out`.
WeightGradientProblem unfolding_less(const WeightGradientProblem& problem);

std::string to_string(const WeightPlan& plan);

std::vector<WeightPlan> candidate_plans(const WeightGradientProblem& problem,
                                        const GpuProperties& gpu);

double estimate_microseconds(const WeightGradientProblem& problem, const WeightPlan& plan,
                             const GpuProperties& gpu);

inline void outline(WeightGradientProblem& problem, Outline& outliner) {
  outliner.arrays(128, problem.input, problem.weight, problem.out);
  outliner.sizes(problem.pixels(), problem.taps(), problem.channels, problem.filters,
                 problem.groups);
}

void enqueue(const WeightGradientProblem& problem, const WeightPlan& plan, Queue& queue);

}  // namespace wootz::detail::cuda
