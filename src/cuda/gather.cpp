#include "cuda/gather.h"

#include "cuda/gather/launch.h"
#include "cuda/plan_cache.h"

namespace wootz::detail::cuda {
namespace {

void run(const RoutedProblem& problem, const Context& context) {
  thread_local PlanCache<LoadedRouted> plans;
  const GpuProperties& gpu = gpu_properties(problem.gemm.device.index);
  const DeviceScope scope(problem.gemm.device.index);
  plans.start(problem.gemm);
  plans.add(problem.begins.has_value());
  for (const auto* selection : {&problem.a, &problem.b, &problem.c}) {
    plans.add(selection->has_value());
    if (!*selection) continue;
    plans.add((*selection)->shape);
    plans.add((*selection)->strides);
  }
  plans.launch([&] { return LoadedRouted(problem, plan_routed(problem, gpu)); }, problem, context);
}

}  // namespace

void gather_mm(const GatherProblem& problem, const Context& context) {
  run(RoutedProblem(problem), context);
}

void segmented_mm(const SegmentedProblem& problem, const Context& context) {
  run(RoutedProblem(problem), context);
}

}  // namespace wootz::detail::cuda
