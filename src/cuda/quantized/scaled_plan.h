#pragma once

#include "cuda/quantized/coded_plan.h"
#include "ops/scaled_problem.h"

namespace wootz::detail::cuda {

/// A main loop over two 8-bit operands.
using ScaledPlan = CodedPlan;

std::vector<ScaledPlan> candidate_plans(const ScaledProblem& problem, const GpuProperties& gpu);
double estimate_microseconds(const ScaledProblem& problem, const ScaledPlan& plan,
                             const GpuProperties& gpu);
void outline(ScaledProblem& problem, Outline& outliner);
void enqueue(const ScaledProblem& problem, const ScaledPlan& plan, Queue& queue);

}  // namespace wootz::detail::cuda
