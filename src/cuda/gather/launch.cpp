#include "cuda/gather/plan.h"
#include "cuda/operators.h"
#include "cuda/routing/routed_call.h"

namespace wootz::detail::cuda {

void enqueue(const RoutedProblem& problem, const RoutedPlan& plan, Queue& queue) {
  const GemmStacks arrays = arrays_of(problem);
  GemmSetup setup = routed_setup(problem, arrays, plan, plan.schedule, queue.gpu);
  RoutedCall(problem, arrays, setup, plan.schedule, queue)
      .launch([](LoopParts& /*parts*/) {},
              [](const auto& scheduler, auto... /*listed_rows*/) { return scheduler; });
}

void gather_mm(const GatherProblem& problem, const Context& context) {
  run_planned(RoutedProblem(problem), problem.gemm.device, context);
}

void segmented_mm(const SegmentedProblem& problem, const Context& context) {
  run_planned(RoutedProblem(problem), problem.gemm.device, context);
}

}  // namespace wootz::detail::cuda
