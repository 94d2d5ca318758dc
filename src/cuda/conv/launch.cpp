#include "cuda/conv/depthwise.h"
#include "cuda/conv/planner.h"
#include "cuda/conv/reduce.h"
#include "cuda/conv/unfolded.h"
#include "cuda/operators.h"
#include "ops/conv_phases.h"
#include "wootz/error.h"

namespace wootz::detail::cuda {
namespace {

void run_phase(const ConvProblem& problem, InputCopy& copy, const Context& context) {
  if (const auto product = as_product(problem)) return gemm(*product, context);
  if (const auto parts = halves_if_large(problem)) {
    for (const ConvProblem& part : *parts) run_phase(part, copy, context);
    return;
  }
  run_planned(problem, problem.device, context, &copy);
}

}  // namespace

void enqueue(const ConvProblem& problem, const ConvPlan& plan, Queue& queue, InputCopy* shared) {
  Packed packed(problem, plan);
  InputCopy own;
  InputCopy& copy = shared != nullptr ? *shared : own;
  if (packed.input) {
    const Kernel kernel = packed.input->kernel(queue);
    if (!copy.packing || !copy.packing->matches(*packed.input)) {
      copy.packing = packed.input;
      copy.memory.emplace(packed.input->bytes(), problem.device, queue.context);
      packed.input->launch(kernel, copy.memory->data(), queue);
    }
    packed.problem.input.data = copy.memory->data();
  }
  if (packed.weight) {
    packed.problem.weight.data = queue.scratch(packed.weight->bytes());
    packed.weight->launch(packed.weight->kernel(queue), packed.problem.weight.data, queue);
  }
  if (plan.loop == Loop::own)
    return DepthwiseLoop(packed.problem, plan).launch(packed.weight->padded, queue);
  enqueue_unfolded(packed, plan, queue);
}

void convolve_backward(const ConvBackwardProblem& /*problem*/, const Context& /*context*/) {
  throw ValueError("convolution: a GPU has no backward pass");
}

void convolve(const ConvProblem& problem, const Context& context) {
  std::vector<ConvProblem> phases;
  for_each_phase(problem, [&](ConvProblem phase) {
    phase.weight.outer_stride = filter_stride(phase).value();
    phases.push_back(phase);
  });
  for (const ConvProblem& phase : phases) check_limits(phase);
  const DeviceScope scope(phases.front().device.index);
  InputCopy copy;
  for (const ConvProblem& phase : phases) run_phase(phase, copy, context);
}

}  // namespace wootz::detail::cuda
