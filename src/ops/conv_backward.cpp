#include "ops/conv_backward.h"

#include <algorithm>
#include <utility>

#include "ops/conv_phases.h"

namespace wootz::detail {
namespace {

using std::int64_t;

ConvProblem only_products(ConvProblem problem) {
  problem.bias = {};
  problem.activation = Activation::none;
  return problem;
}

WeightGradientProblem zeros_of(ConvProblem problem) {
  problem.batch = 0;
  for (ConvAxis& axis : problem.axes) {
    axis = {.taps = axis.taps, .weight_stride = axis.weight_stride};
  }
  return {problem};
}

}  // namespace

ConvProblem transposed(ConvProblem problem) {
  std::swap(problem.input, problem.out);
  std::swap(problem.channels, problem.filters);
  std::swap(problem.weight.outer_stride, problem.weight.channel_stride);
  for (ConvAxis& axis : problem.axes) {
    const int64_t last_tap = std::max<int64_t>(axis.taps - 1, 0);
    std::swap(axis.input, axis.output);
    std::swap(axis.stride, axis.spacing);
    std::swap(axis.input_stride, axis.out_stride);
    axis.origin = -axis.origin - last_tap * axis.dilation;
    move(problem.weight, last_tap * axis.weight_stride);
    axis.weight_stride = -axis.weight_stride;
  }
  return problem;
}

ConvProblem sums_of(ConvProblem problem, void* out, DType dtype) {
  int64_t stride = problem.groups * problem.filters;
  const auto next_stride = [&](int64_t extent) {
    return extent > 1 ? std::exchange(stride, stride * extent) : 0;
  };
  problem.out = {out, dtype, 0, stride > 1 ? 1 : 0};
  for (int i = 2; i >= 0; --i) problem.axes[i].out_stride = next_stride(problem.axes[i].output);
  problem.out.outer_stride = next_stride(problem.batch);
  problem.activation = Activation::none;
  return problem;
}

ConvProblem input_gradient(const ConvBackwardProblem& problem) {
  ConvProblem forward = only_products(problem.forward);
  forward.input = problem.d_input.array;
  for (int i = 0; i < 3; ++i) forward.axes[i].input_stride = problem.d_input.strides[i];
  return transposed(forward);
}

void for_each_weight_gradient(const ConvBackwardProblem& problem,
                              const std::function<void(const WeightGradientProblem&)>& visit) {
  ConvProblem whole = only_products(problem.forward);
  set_weight(whole, problem.d_weight);
  if (!whole.has_terms()) return visit(zeros_of(whole));
  if (whole.has_spacing() && !transposed(whole).has_spacing()) whole = transposed(whole);
  // A tap then belongs to one phase, or to none.
  if (whole.has_spacing()) visit(zeros_of(whole));
  for_each_phase(whole, [&](const ConvProblem& phase) {
    if (phase.has_terms()) visit({phase});
  });
}

}  // namespace wootz::detail
