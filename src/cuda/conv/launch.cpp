// A call is one or more planned steps.

#include "cuda/conv/gradient_planner.h"
#include "cuda/conv/planner.h"
#include "cuda/conv/reduce.h"
#include "cuda/conv/slope.h"
#include "cuda/operators.h"
#include "ops/conv_backward.h"
#include "ops/conv_phases.h"

namespace wootz::detail::cuda {
namespace {

void for_each_step(const ConvProblem& given, const auto& visit) {
  const ConvProblem problem = given.has_terms() ? simplified(given) : without_terms(given);
  if (problem.has_spacing() && !interleaves(problem)) {
    return for_each_phase(problem, [&](const ConvProblem& phase) { for_each_step(phase, visit); });
  }
  check_limits(problem);
  if (const auto product = as_product(problem)) return visit(*product);
  if (const auto parts = halves_if_large(problem)) {
    for (const ConvProblem& part : *parts) for_each_step(part, visit);
    return;
  }
  visit(problem);
}

/// Compiles every step and takes the scratch memory of the largest before any runs, so that a
/// failure leaves nothing half written.
void run_steps(Device device, const Context& context, const auto& for_each) {
  std::size_t bytes = 0;
  for_each([&]<class Step>(const Step& step) {
    if constexpr (std::is_same_v<Step, GemmProblem>) {
      bytes = std::max(bytes, prepare_gemm(step));
    } else {
      bytes = std::max(bytes, prepare(step, device));
    }
  });
  if (DryRun::current() != nullptr) return;
  ReservedScratch reserved(bytes, device, context);
  for_each([&]<class Step>(const Step& step) {
    if constexpr (std::is_same_v<Step, GemmProblem>) {
      gemm(step, reserved.anew());
    } else {
      run_planned(step, device, reserved.anew());
    }
  });
}

}  // namespace

void convolve(const ConvProblem& problem, const Context& context) {
  const DeviceScope scope(problem.device.index);
  run_steps(problem.device, context, [&](const auto& visit) { for_each_step(problem, visit); });
}

void convolve_backward(const ConvBackwardProblem& problem, const Context& context) {
  const ConvProblem& forward = problem.forward;
  const DeviceScope scope(forward.device.index);
  const std::int64_t activated = forward.activation == Activation::none
                                     ? 0
                                     : forward.pixels() * forward.groups * forward.filters;
  const Scratch sums(4 * activated, forward.device, context);
  const Scratch d_sums(size_of(forward.out.dtype) * activated, forward.device, context);
  ConvBackwardProblem linear = problem;
  if (activated > 0) linear.forward = sums_of(forward, d_sums.data(), forward.out.dtype);

  run_steps(forward.device, context, [&](const auto& visit) {
    if (activated > 0) {
      const ConvProblem repeated = sums_of(forward, sums.data(), DType::float32);
      for_each_step(repeated, visit);
      visit(SlopeProblem{forward, repeated.out, linear.forward.out});
    }
    if (linear.d_input.array.data != nullptr) for_each_step(input_gradient(linear), visit);
    if (linear.d_weight.array.data != nullptr) {
      for_each_weight_gradient(linear, [&](const auto& part) { visit(unfolding_less(part)); });
    }
    if (linear.d_bias.data != nullptr) visit(bias_gradient(linear));
  });
}

}  // namespace wootz::detail::cuda
