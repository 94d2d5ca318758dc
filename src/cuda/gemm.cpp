#include "cuda/gemm.h"

#include "cuda/gemm/launch.h"
#include "cuda/plan_cache.h"

namespace wootz::detail::cuda {

void gemm(const GemmProblem& problem, const Context& context) {
  thread_local PlanCache<LoadedGemm> plans;
  const GpuProperties& gpu = gpu_properties(problem.device.index);
  const DeviceScope scope(problem.device.index);
  plans.start(problem);
  plans.launch([&] { return LoadedGemm(problem, plan_gemm(problem, gpu)); }, problem, context);
}

}  // namespace wootz::detail::cuda
