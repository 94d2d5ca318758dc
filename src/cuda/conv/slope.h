#pragma once

#include "cuda/planning/plans.h"
#include "ops/conv_problem.h"

namespace wootz::detail::cuda {

/// From the gradient of a convolution's result to that of its sums, by kernels::ApplySlope.
struct SlopeProblem {
  ConvProblem forward;  ///< Its `out` is the given gradient.
  ConvArray sums;       ///< Both are laid out as `sums_of` does it.
  ConvArray to;

  bool operator==(const SlopeProblem&) const = default;
};

inline std::vector<OnlyPlan> candidate_plans(const SlopeProblem& /*problem*/,
                                             const GpuProperties& /*gpu*/) {
  return {{}};
}

inline void outline(SlopeProblem& problem, Outline& outliner) {
  ConvProblem& p = problem.forward;
  outliner.arrays(1, p.input, p.weight, p.out, p.bias, problem.sums, problem.to);
  outliner.sizes(p.pixels(), p.filters);
}

void enqueue(const SlopeProblem& problem, OnlyPlan plan, Queue& queue);

}  // namespace wootz::detail::cuda
