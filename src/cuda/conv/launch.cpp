#include "cuda/conv/launch.h"

#include "cuda/conv/depthwise.h"
#include "cuda/conv/unfolded.h"
#include "cuda/gemm/source.h"

namespace wootz::detail::cuda {

std::vector<KernelSource> kernel_sources(const ConvProblem& problem, const ConvPlan& plan,
                                         const GpuProperties& gpu) {
  const Packed packed(problem, plan);
  std::vector<KernelSource> sources =
      plan.loop == Loop::depthwise ? std::vector{DepthwiseLoop(packed.problem, plan).source()}
                                   : kernel_sources(UnfoldedProduct(packed, plan, gpu).setup);
  if (packed.weight) sources.insert(sources.begin(), packed.weight->source());
  if (packed.input) sources.insert(sources.begin(), packed.input->source());
  return sources;
}

LoadedConv::LoadedConv(const ConvProblem& problem, const ConvPlan& plan) : plan_(plan) {
  const int device = problem.device.index;
  for (const KernelSource& source : kernel_sources(problem, plan, gpu_properties(device))) {
    kernels_.push_back(Kernel::load(device, source));
  }
}

void LoadedConv::launch(const ConvProblem& problem, InputCopy& copy, const Context& context) const {
  const GpuProperties& gpu = gpu_properties(problem.device.index);
  Packed packed(problem, plan_);
  auto kernel = kernels_.begin();
  if (packed.input) {
    if (!copy.packing || !copy.packing->matches(*packed.input)) {
      copy.packing = packed.input;
      copy.memory.emplace(packed.input->bytes(), problem.device, context);
      packed.input->launch(*kernel, copy.memory->data(), gpu, context.stream);
    }
    ++kernel;
    packed.problem.input.data = copy.memory->data();
  }
  const Scratch filters(packed.weight ? packed.weight->bytes() : 0, problem.device, context);
  if (packed.weight) {
    packed.weight->launch(*kernel++, filters.data(), gpu, context.stream);
    packed.problem.weight.data = filters.data();
  }
  if (plan_.loop == Loop::depthwise) {
    DepthwiseLoop(packed.problem, plan_).launch(*kernel, gpu, context.stream);
  } else {
    UnfoldedProduct(packed, plan_, gpu).launch({kernel, kernels_.end()}, context);
  }
}

}  // namespace wootz::detail::cuda
