#pragma once

#include "cuda/conv/packed.h"
#include "cuda/planning/plans.h"

namespace wootz::detail::cuda {

/// The packed input, which the phases of a call share.
struct InputCopy {
  std::optional<Packing> packing;
  std::optional<Scratch> memory;
};

std::string to_string(const ConvPlan& plan);

/// For a problem that has terms and is within the limits of reduce.h.
std::vector<ConvPlan> candidate_plans(const ConvProblem& problem, const GpuProperties& gpu);

double estimate_microseconds(const ConvProblem& problem, const ConvPlan& plan,
                             const GpuProperties& gpu);

inline void outline(ConvProblem& problem, Outline& outliner) {
  outliner.arrays(128, problem.input, problem.weight, problem.out, problem.bias);
  outliner.sizes(problem.pixels(), problem.taps(), problem.channels, problem.filters,
                 problem.axes[1].origin, problem.axes[2].origin);
}

void enqueue(const ConvProblem& problem, const ConvPlan& plan, Queue& queue,
             InputCopy* shared = nullptr);

}  // namespace wootz::detail::cuda
