#include "ops/conv_backward.h"

#include <vector>

#include "cpu/conv.h"
#include "cpu/gemm.h"
#include "cpu/scheduler.h"
#include "cpu/scratch.h"

namespace wootz::detail::cpu {
namespace {

/// Each row of the output adds a product to the sums of each tap.
void sum_over_pixels(const WeightGradientProblem& p, const Machine& machine) {
  const auto& [z, y, x] = p.axes;
  const Index size = p.filters * p.channels;
  for (Index tap = 0; tap < p.taps(); ++tap) {
    const Index taps[] = {tap / x.taps / y.taps, tap / x.taps % y.taps, tap % x.taps};
    std::vector<float> sums(p.groups * size);
    const Matrices total{sums.data(), DType::float32, p.channels, 1, {size}};
    GemmProblem product{.batch = {p.groups},
                        .m = p.filters,
                        .n = p.channels,
                        .a = total,
                        .b = total,
                        .c = total,
                        .out = total,
                        .beta = 1.0F};
    const Index start = x.origin + taps[2] * x.dilation;
    const Index first = std::max<Index>(ceil_div(-start, x.stride), 0);
    product.k = std::min(ceil_div(x.input - start, x.stride), x.output) - first;
    for (Index row = 0; product.k > 0 && row < p.pixels() / x.output; ++row) {
      const Index place[] = {row / y.output % z.output, row % y.output, first};
      ConvArray input = p.input;
      ConvArray out = p.out;
      move(input, row / y.output / z.output * input.outer_stride);
      move(out, row / y.output / z.output * out.outer_stride);
      bool is_inside = true;
      for (int i = 0; i < 3 && is_inside; ++i) {
        const ConvAxis& axis = p.axes[i];
        const Index at = axis.origin + place[i] * axis.stride + taps[i] * axis.dilation;
        is_inside = at >= 0 && at < axis.input;
        if (is_inside) move(input, at * axis.input_stride);
        move(out, place[i] * axis.out_stride);
      }
      product.a = {
          out.data, out.dtype, out.channel_stride, x.out_stride, {p.filters * out.channel_stride}};
      product.b = {input.data,
                   input.dtype,
                   x.stride * x.input_stride,
                   input.channel_stride,
                   {p.channels * input.channel_stride}};
      if (is_inside) gemm(product, machine);
    }
    ConvArray weight = p.weight;
    for (int i = 0; i < 3; ++i) move(weight, taps[i] * p.axes[i].weight_stride);
    product.k = 0;
    product.out = {weight.data,
                   weight.dtype,
                   weight.outer_stride,
                   weight.channel_stride,
                   {p.weight_group_stride}};
    gemm(product, machine);
  }
}

/// The bias is the weight of a channel of ones.
WeightGradientProblem bias_gradient(const ConvBackwardProblem& problem) {
  static float one = 1.0F;
  const ConvProblem& forward = problem.forward;
  WeightGradientProblem ones{
      {.batch = forward.batch,
       .channels = 1,
       .filters = forward.groups * forward.filters,
       .input = {&one},
       .weight = {problem.d_bias.data, problem.d_bias.dtype, problem.d_bias.channel_stride},
       .out = forward.out}};
  for (int i = 0; i < 3; ++i) {
    const ConvAxis& axis = forward.axes[i];
    ones.axes[i] = {.input = axis.output, .output = axis.output, .out_stride = axis.out_stride};
  }
  return ones;
}

}  // namespace

void convolve_backward(const ConvBackwardProblem& whole, const Machine& machine) {
  ConvBackwardProblem problem = whole;
  const ConvProblem& forward = whole.forward;
  const Index filters = forward.groups * forward.filters;
  Allocation gradient;
  if (forward.activation != Activation::none && forward.pixels() * filters > 0) {
    std::vector<float> sums(forward.pixels() * filters);
    convolve(sums_of(forward, sums.data(), DType::float32), machine);
    gradient = Allocation(std::ssize(sums) * size_of(forward.out.dtype));
    problem.forward = sums_of(forward, gradient.memory.get(), forward.out.dtype);
    const Dims shape = along_axes(forward.batch, forward, &ConvAxis::output);
    const Dims strides = along_axes(forward.out.outer_stride, forward, &ConvAxis::out_stride);
    const Block d_out{forward.out.data, forward.out.dtype, 0, forward.out.channel_stride};
    const Block target{gradient.memory.get(), d_out.dtype, filters, 1};
    for (Index pixel = 0; pixel < forward.pixels(); ++pixel) {
      machine.isa.kernels->apply_slopes({.out = target.at(pixel, 0),
                                         .c = d_out.moved(offset_of(shape, strides, pixel)),
                                         .activation = forward.activation},
                                        &sums[pixel * filters], filters);
    }
  }
  if (problem.d_input.array.data != nullptr) convolve(input_gradient(problem), machine);
  const auto sum = [&](const WeightGradientProblem& part) { sum_over_pixels(part, machine); };
  if (problem.d_weight.array.data != nullptr) for_each_weight_gradient(problem, sum);
  if (problem.d_bias.data != nullptr) sum(bias_gradient(problem));
}

}  // namespace wootz::detail::cpu
