#pragma once

#include "cuda/attention/plan.h"
#include "cuda/runtime/kernel.h"

namespace wootz::detail::cuda {

/// Whether a first kernel must classify the mask's blocks, or clear the count of claimed tiles.
bool prepares(const AttentionProblem& problem, const AttentionPlan& plan, const GpuProperties& gpu);

/// The kernels of a plan, in launch order: that first one, the main loop, and the merge of its
/// splits.
std::vector<KernelSource> kernel_sources(const AttentionProblem& problem, const AttentionPlan& plan,
                                         const GpuProperties& gpu);

KernelSource merge_source(DType parts, DType out);

}  // namespace wootz::detail::cuda
