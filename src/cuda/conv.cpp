#include "cuda/conv.h"

#include "cuda/conv/launch.h"
#include "cuda/conv/reduce.h"
#include "cuda/gemm.h"
#include "cuda/plan_cache.h"

namespace wootz::detail::cuda {
namespace {

const LoadedConv& loaded_plan(const ConvProblem& problem, const GpuProperties& gpu) {
  thread_local PlanCache<LoadedConv> plans;
  plans.start();
  plans.add(problem.device.index, problem.batch, problem.groups, problem.channels, problem.filters,
            problem.axes, problem.activation, problem.precision, problem.bias.data != nullptr);
  for (const ConvArray* array : {&problem.input, &problem.weight, &problem.out, &problem.bias}) {
    const auto misalignment = static_cast<char>(reinterpret_cast<std::uintptr_t>(array->data) % 16);
    plans.add(array->dtype, misalignment, array->outer_stride, array->channel_stride);
  }
  return plans.find_or([&] { return LoadedConv(problem, plan_conv(problem, gpu)); });
}

void run(const ConvProblem& problem, InputCopy& copy, const Context& context) {
  if (const auto product = as_product(problem)) return gemm(*product, context);
  if (const auto parts = halves_if_large(problem)) {
    for (const ConvProblem& part : *parts) run(part, copy, context);
    return;
  }
  loaded_plan(problem, gpu_properties(problem.device.index)).launch(problem, copy, context);
}

}  // namespace

void convolve(std::span<const ConvProblem> phases, const Context& context) {
  for (const ConvProblem& phase : phases) check_limits(phase);
  const DeviceScope scope(phases.front().device.index);
  InputCopy copy;
  for (const ConvProblem& phase : phases) run(phase, copy, context);
}

}  // namespace wootz::detail::cuda
