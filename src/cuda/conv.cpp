#include "cuda/conv.h"

#include "cuda/conv/launch.h"
#include "cuda/conv/reduce.h"
#include "cuda/gemm.h"
#include "cuda/plan_cache.h"

namespace wootz::detail::cuda {
namespace {

void launch(const ConvProblem& problem, InputCopy& copy, const Context& context) {
  thread_local PlanCache<LoadedConv> plans;
  const GpuProperties& gpu = gpu_properties(problem.device.index);
  plans.start();
  plans.add(problem.device.index, problem.batch, problem.groups, problem.channels, problem.filters,
            problem.axes, problem.activation, problem.precision, problem.bias.data != nullptr);
  for (const ConvArray* array : {&problem.input, &problem.weight, &problem.out, &problem.bias}) {
    const auto misalignment = static_cast<char>(reinterpret_cast<std::uintptr_t>(array->data) % 16);
    plans.add(array->dtype, misalignment, array->outer_stride, array->channel_stride);
  }
  plans.launch([&] { return LoadedConv(problem, plan_conv(problem, gpu)); }, problem, copy,
               context);
}

void run(const ConvProblem& problem, InputCopy& copy, const Context& context) {
  if (const auto product = as_product(problem)) return gemm(*product, context);
  if (const auto parts = halves_if_large(problem)) {
    for (const ConvProblem& part : *parts) run(part, copy, context);
    return;
  }
  launch(problem, copy, context);
}

}  // namespace

void convolve(std::span<const ConvProblem> phases, const Context& context) {
  for (const ConvProblem& phase : phases) check_limits(phase);
  const DeviceScope scope(phases.front().device.index);
  InputCopy copy;
  for (const ConvProblem& phase : phases) run(phase, copy, context);
}

}  // namespace wootz::detail::cuda
