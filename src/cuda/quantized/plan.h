#pragma once

#include "cuda/quantized/coded_plan.h"
#include "ops/quantized_problem.h"

namespace wootz::detail::cuda {

/// Its `b` is the words, but steps through the positions of their matrices.
GemmStacks arrays_of(const QuantizedProblem& problem);

GemmSetup setup_of(const QuantizedProblem& problem, const GemmStacks& arrays, const CodedPlan& plan,
                   const GpuProperties& gpu);

/// Main loops whose K step decodes B, or with Loop::own kernels::CodedGemv. They repack nothing.
std::vector<CodedPlan> candidate_plans(const QuantizedProblem& problem, const GpuProperties& gpu);
double estimate_microseconds(const QuantizedProblem& problem, const CodedPlan& plan,
                             const GpuProperties& gpu);
void outline(QuantizedProblem& problem, Outline& outliner);
void enqueue(const QuantizedProblem& problem, const CodedPlan& plan, Queue& queue);

}  // namespace wootz::detail::cuda
