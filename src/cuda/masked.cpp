#include "cuda/masked.h"

#include "cuda/masked/launch.h"
#include "cuda/plan_cache.h"

namespace wootz::detail::cuda {

void block_masked_mm(const MaskedProblem& problem, const Context& context) {
  thread_local PlanCache<LoadedMasked> plans;
  const GpuProperties& gpu = gpu_properties(problem.gemm.device.index);
  const DeviceScope scope(problem.gemm.device.index);
  plans.start(problem.gemm);
  plans.add(problem.block_size);
  for (const Matrices* mask : {&problem.a_mask, &problem.b_mask, &problem.out_mask}) {
    plans.add(mask->data != nullptr, mask->dtype);
    plans.add(mask->batch_strides);
  }
  plans.launch([&] { return LoadedMasked(problem, plan_masked(problem, gpu)); }, problem, context);
}

}  // namespace wootz::detail::cuda
