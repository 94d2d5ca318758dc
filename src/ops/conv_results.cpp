// From a checked call and its results to the problems that the back ends take.

#include <vector>

#include "ops/broadcast.h"
#include "ops/conv.h"

namespace wootz::detail {
namespace {

StridedConvArray strided(const ConstView& view, bool flips = false) {
  const Dims strides = strides_of(view);
  const int last = strides.size() - 1;
  StridedConvArray result{{const_cast<void*>(view.data), view.dtype, strides[0], strides[last]}};
  for (int i = 1; i < last; ++i) {
    result.strides[3 - last + i] = flips ? -strides[i] : strides[i];
    if (flips && view.shape[i] > 0) move(result.array, (view.shape[i] - 1) * strides[i]);
  }
  return result;
}

ConvArray by_filter(const ConstView& view) {
  return {const_cast<void*>(view.data), view.dtype, 0, strides_of(view)[0]};
}

ConvProblem problem_of(const ConvCall& call, const ConstView& out_view) {
  const ConvGeneralOptions& options = call.options;
  const int last = call.shape.size() - 1;
  const StridedConvArray input = strided(call.input);
  const StridedConvArray weight = strided(call.weight, options.flip);
  const StridedConvArray out = strided(out_view);
  ConvProblem problem{.device = call.input.device,
                      .batch = call.shape[0],
                      .groups = options.groups,
                      .channels = call.weight.shape[last],
                      .filters = call.shape[last] / options.groups,
                      .input = input.array,
                      .out = out.array,
                      .bias = options.bias ? by_filter(*options.bias) : ConvArray{},
                      .activation = options.activation,
                      .precision = options.precision};
  for (int i = 1; i < last; ++i) {
    const int axis = 3 - last + i;
    problem.axes[axis] = {.input = call.input.shape[i],
                          .output = call.shape[i],
                          .taps = call.weight.shape[i],
                          .stride = options.stride[i - 1],
                          .dilation = options.kernel_dilation[i - 1],
                          .spacing = options.input_dilation[i - 1],
                          .origin = -options.padding[i - 1],
                          .input_stride = input.strides[axis],
                          .out_stride = out.strides[axis]};
  }
  set_weight(problem, weight);
  return problem;
}

void check_apart_from_inputs(const ConvCall& call, const ConstView& written, const char* name) {
  call.checks.apart(written, {"input", call.input}, name);
  call.checks.apart(written, {"weight", call.weight}, name);
  if (call.options.bias) call.checks.apart(written, {"bias", *call.options.bias}, name);
}

}  // namespace

std::optional<ConvProblem> conv_problem(const ConvCall& call, const View& out) {
  const ConstView result = out;
  call.checks.output(result, call.shape, {"input", call.input});
  check_apart_from_inputs(call, result, "out");
  if (element_count(call.shape) == 0) return std::nullopt;
  return problem_of(call, result);
}

std::optional<ConvBackwardProblem> conv_backward_problem(const ConvCall& call,
                                                         const ConstView& d_out,
                                                         const ConvGradients& gradients) {
  const Checks& checks = call.checks;
  const Argument input{"input", call.input};
  checks.float_arrays({input, {"d_out", d_out}});
  if (d_out.shape != call.shape) {
    checks.refuse_shape({"d_out", d_out},
                        "it must be " + to_string(call.shape) + ", as the forward call's result");
  }
  TakenMemory memory(checks, std::array{Argument{"d_out", d_out}});
  bool writes_any = false;
  const auto is_written = [&](const char* name, const View& view, const Dims& shape) {
    checks.output(view, shape, input, name);
    check_apart_from_inputs(call, view, name);
    memory.take({name, view});
    if (element_count(shape) == 0) return false;
    writes_any = true;
    return true;
  };
  ConvBackwardProblem problem{problem_of(call, d_out)};
  if (gradients.input && is_written("d_input", *gradients.input, call.input.shape))
    problem.d_input = strided(*gradients.input);
  if (gradients.weight && is_written("d_weight", *gradients.weight, call.weight.shape))
    problem.d_weight = strided(*gradients.weight, call.options.flip);
  if (gradients.bias && is_written("d_bias", *gradients.bias, {call.weight.shape[0]}))
    problem.d_bias = by_filter(*gradients.bias);
  if (!writes_any) return std::nullopt;
  return problem;
}

}  // namespace wootz::detail
