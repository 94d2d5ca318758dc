#pragma once

#include "cuda/planning/plans.h"
#include "ops/quantized_problem.h"

namespace wootz::detail::cuda {

/// For kernels::Quantize or kernels::Dequantize.
struct CodingStep : CodingProblem {
  bool quantizes = false;

  bool operator==(const CodingStep&) const = default;
};

std::vector<OnlyPlan> candidate_plans(const CodingStep& step, const GpuProperties& gpu);
void outline(CodingStep& step, Outline& outliner);
void enqueue(const CodingStep& step, OnlyPlan plan, Queue& queue);

}  // namespace wootz::detail::cuda
