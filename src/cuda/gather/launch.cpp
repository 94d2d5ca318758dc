#include "cuda/gather/expert_passes.h"
#include "cuda/gather/gated_products.h"
#include "cuda/gather/weight_gradient.h"
#include "cuda/operators.h"

namespace wootz::detail::cuda {

void gather_mm(const GatherProblem& problem, const Context& context) {
  run_planned(RoutedProblem(problem), problem.gemm.device, context);
}

void segmented_mm(const SegmentedProblem& problem, const Context& context) {
  run_planned(RoutedProblem(problem), problem.gemm.device, context);
}

void weight_gradient(const GatherGradientProblem& problem, const Context& context) {
  run_planned(problem, problem.forward.gemm.device, context);
}

void expert_step(const GatedProductsProblem& problem, const Context& context) {
  run_planned(problem, problem.up.gemm.device, context);
}

void expert_step(const GatingProblem& problem, const Context& context) {
  run_planned(problem, problem.device, context);
}

void expert_step(const GateGradientProblem& problem, const Context& context) {
  run_planned(problem, problem.forward.device, context);
}

void expert_step(const RouteSumProblem& problem, const Context& context) {
  run_planned(problem, problem.device, context);
}

}  // namespace wootz::detail::cuda
