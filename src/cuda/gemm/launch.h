#pragma once

#include <vector>

#include "cuda/gemm/plan.h"
#include "cuda/runtime/kernel.h"
#include "wootz/context.h"

namespace wootz::detail::cuda {

/// A plan with its kernels loaded. It serves every problem that differs only in its addresses
/// (not their alignment to 128 bytes), in beta, or in an alpha other than 1.
class LoadedGemm {
 public:
  LoadedGemm(const GemmProblem& problem, const GemmPlan& plan);

  void launch(const GemmProblem& problem, const Context& context) const;

 private:
  GemmPlan plan_;
  std::vector<Kernel> kernels_;
};

}  // namespace wootz::detail::cuda
