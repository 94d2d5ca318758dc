#pragma once

// Picks, out of the thousands of kernels that plans can name, a few that have all their traits.

#include <set>
#include <string>
#include <vector>

#include "cuda/gather/plan.h"
#include "cuda/masked/plan.h"
#include "cuda/problems.h"
#include "ops/expert_problem.h"
#include "ops/scaled_problem.h"

namespace wootz::test {

using Traits = std::set<std::string>;

enum class Coverage {
  sample,  ///< Each kernel, and each arithmetic of the tiled ones.
  each,    ///< Each tile, arithmetic, layout, addend, loader and helper of each loop.
  /// The same, and the choices that compete for registers with each tile of the card's best loop.
  pairs,
};

struct KernelVariant {
  std::string origin;  ///< A plan and a problem that need it.
  std::string source;
  Traits traits;
};

/// The distinct kernels of all the candidate plans of the problems.
std::vector<KernelVariant> kernel_variants(const std::vector<GemmProblem>& problems,
                                           const GpuProperties& gpu, Coverage coverage);

std::vector<KernelVariant> kernel_variants(const std::vector<detail::cuda::RoutedProblem>& problems,
                                           const GpuProperties& gpu, Coverage coverage);

std::vector<KernelVariant> kernel_variants(const std::vector<detail::MaskedProblem>& problems,
                                           const GpuProperties& gpu, Coverage coverage);

std::vector<KernelVariant> kernel_variants(const std::vector<detail::AttentionProblem>& problems,
                                           const GpuProperties& gpu, Coverage coverage);

std::vector<KernelVariant> kernel_variants(
    const std::vector<detail::AttentionBackwardProblem>& problems, const GpuProperties& gpu,
    Coverage coverage);

std::vector<KernelVariant> kernel_variants(const std::vector<detail::ConvProblem>& problems,
                                           const GpuProperties& gpu, Coverage coverage);

std::vector<KernelVariant> kernel_variants(const std::vector<detail::ConvBackwardProblem>& problems,
                                           const GpuProperties& gpu, Coverage coverage);

std::vector<KernelVariant> kernel_variants(const std::vector<detail::QuantizedProblem>& problems,
                                           const GpuProperties& gpu, Coverage coverage);

std::vector<KernelVariant> kernel_variants(const std::vector<detail::ScaledProblem>& problems,
                                           const GpuProperties& gpu, Coverage coverage);

/// With the kernels of the weights' gradients, and of the passes between the products.
std::vector<KernelVariant> kernel_variants(
    const std::vector<detail::GatedProductsProblem>& problems, const GpuProperties& gpu,
    Coverage coverage);

Traits traits_of(const std::vector<KernelVariant>& variants);

/// A small subset with the same traits.
std::vector<KernelVariant> covering_subset(const std::vector<KernelVariant>& variants);

}  // namespace wootz::test
