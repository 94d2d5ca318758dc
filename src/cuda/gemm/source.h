#pragma once

#include <vector>

#include "cuda/gemm/setup.h"
#include "cuda/runtime/kernel.h"

namespace wootz::detail::cuda {

/// The kernels of a plan, in launch order: tables, repackings, the product, and the sum of its
/// parts. No size appears in them.
std::vector<KernelSource> kernel_sources(const GemmSetup& setup);

/// A Config's `Fused`. A kernel that writes the parts of a split K fuses nothing.
std::string fusion(const GemmProblem& problem, bool writes_parts);

/// A plan's kernels, loaded on the problem's device.
std::vector<Kernel> load_kernels(const GemmSetup& setup);

}  // namespace wootz::detail::cuda
