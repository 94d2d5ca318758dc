#pragma once

#include "cuda/conv/packed.h"
#include "cuda/runtime/scratch.h"

namespace wootz::detail::cuda {

/// The packed input, which the phases of a call share.
struct InputCopy {
  std::optional<Packing> packing;
  std::optional<Scratch> memory;
};

/// The kernels of a plan, in launch order: packings, the main one, and the sum of its parts.
std::vector<KernelSource> kernel_sources(const ConvProblem& problem, const ConvPlan& plan,
                                         const GpuProperties& gpu);

/// A plan with its kernels loaded. It serves every problem that differs only in its addresses, and
/// not in their alignment to 16 bytes.
class LoadedConv {
 public:
  LoadedConv(const ConvProblem& problem, const ConvPlan& plan);

  void launch(const ConvProblem& problem, InputCopy& copy, const Context& context) const;

 private:
  ConvPlan plan_;
  std::vector<Kernel> kernels_;
};

}  // namespace wootz::detail::cuda
