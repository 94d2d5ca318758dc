#pragma once

#include "cuda/conv/packed.h"
#include "cuda/planning/plans.h"

namespace wootz::detail::cuda {

std::string to_string(const ConvPlan& plan);

/// For a problem that has terms and is within the limits of reduce.h. Any spacing `interleaves`.
std::vector<ConvPlan> candidate_plans(const ConvProblem& problem, const GpuProperties& gpu);

double estimate_microseconds(const ConvProblem& problem, const ConvPlan& plan,
                             const GpuProperties& gpu);

inline void outline(ConvProblem& problem, Outline& outliner) {
  outliner.arrays(128, problem.input, problem.weight, problem.out, problem.bias);
  outliner.sizes(problem.pixels(), problem.taps(), problem.channels, problem.filters,
                 problem.axes[1].origin, problem.axes[2].origin);
}

void enqueue(const ConvProblem& problem, const ConvPlan& plan, Queue& queue);

}  // namespace wootz::detail::cuda
