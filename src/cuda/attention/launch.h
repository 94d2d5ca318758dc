#pragma once

#include "cuda/attention/plan.h"
#include "cuda/runtime/kernel.h"
#include "wootz/context.h"

namespace wootz::detail::cuda {

/// A plan with its kernels loaded. It serves every problem of the same shapes, layouts and options.
class LoadedAttention {
 public:
  LoadedAttention(const AttentionProblem& problem, const AttentionPlan& plan);

  void launch(const AttentionProblem& problem, const Context& context) const;

 private:
  AttentionPlan plan_;
  std::vector<Kernel> kernels_;
};

}  // namespace wootz::detail::cuda
