#pragma once

#include "cuda/masked/plan.h"
#include "cuda/runtime/kernel.h"
#include "wootz/context.h"

namespace wootz::detail::cuda {

/// A masked plan with its kernels loaded. It serves any masks of the same types and batches.
class LoadedMasked {
 public:
  LoadedMasked(const MaskedProblem& problem, const GemmPlan& plan);

  void launch(const MaskedProblem& problem, const Context& context) const;

 private:
  void launch_gemm(const MaskedProblem& problem, const Context& context) const;
  void launch_gemv(const MaskedProblem& problem, const Context& context) const;

  GemmPlan plan_;
  std::vector<Kernel> kernels_;
};

}  // namespace wootz::detail::cuda
