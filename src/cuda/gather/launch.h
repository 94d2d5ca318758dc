#pragma once

#include "cuda/gather/plan.h"
#include "cuda/runtime/kernel.h"
#include "wootz/context.h"

namespace wootz::detail::cuda {

/// A routed plan with its two kernels loaded. It serves any index arrays of the same shape.
class LoadedRouted {
 public:
  LoadedRouted(const RoutedProblem& problem, const GemmPlan& plan);

  void launch(const RoutedProblem& problem, const Context& context) const;

 private:
  GemmPlan plan_;
  std::vector<Kernel> kernels_;
};

}  // namespace wootz::detail::cuda
