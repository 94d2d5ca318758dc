#pragma once

#include <vector>

#include "cuda/gemm/setup.h"
#include "cuda/runtime/kernel.h"

namespace wootz::detail::cuda {

/// The kernels of a plan, in launch order: tables, repackings, the product, and the sum of its
/// parts. No size appears in them.
std::vector<KernelSource> kernel_sources(const GemmSetup& setup);

/// The same, loaded on the problem's device.
std::vector<Kernel> load_kernels(const GemmSetup& setup);

}  // namespace wootz::detail::cuda
