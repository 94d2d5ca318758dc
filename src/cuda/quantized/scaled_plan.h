#pragma once

#include "cuda/quantized/coded_plan.h"
#include "ops/scaled_problem.h"

namespace wootz::detail::cuda {

/// Main loops over two 8-bit operands.
std::vector<CodedPlan> candidate_plans(const ScaledProblem& problem, const GpuProperties& gpu);
double estimate_microseconds(const ScaledProblem& problem, const CodedPlan& plan,
                             const GpuProperties& gpu);
void outline(ScaledProblem& problem, Outline& outliner);
void enqueue(const ScaledProblem& problem, const CodedPlan& plan, Queue& queue);

}  // namespace wootz::detail::cuda
