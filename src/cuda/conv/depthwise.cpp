#include "cuda/conv/depthwise.h"

#include "cuda/conv/windows.h"
#include "cuda/gemm/cost.h"
#include "cuda/gemm/entry.h"
#include "cuda/gemm/source.h"

namespace wootz::detail::cuda {

DepthwiseLoop::DepthwiseLoop(const ConvProblem& problem, const ConvPlan& plan)
    : problem_(problem), run_(plan.run) {
  if (problem.filters == 1 &&
      has_whole_units(problem, problem.input, &ConvAxis::input_stride, problem.groups, 2) &&
      has_whole_units(problem, problem.out, &ConvAxis::out_stride, problem.groups, 2)) {
    width_ = 2;
  }
  const ConvAxis& axis = problem.axes[2];
  if (axis.taps > axis.stride && axis.taps < 32 && axis.stride <= 2 && axis.dilation == 1 &&
      std::abs(axis.input_stride) < 1 << 30) {
    taps_ = static_cast<int>(axis.taps);
    stride_ = static_cast<int>(axis.stride);
  }
}

bool DepthwiseLoop::fits() const {
  return run_ + span() + taps_ <= 56 || run_ == depthwise_runs[0];
}

std::int64_t DepthwiseLoop::threads() const {
  const std::int64_t outputs = problem_.axes[2].output;
  return problem_.pixels() / outputs * ceil_div<std::int64_t>(outputs, run_) * lanes();
}

double DepthwiseLoop::microseconds(const GpuProperties& gpu) const {
  const auto rows = static_cast<double>(problem_.taps()) / taps_;
  const double instructions =
      150 + 6 * run_ + rows * (10 + span() * (3 + width_) + taps_ * (2 + run_ * width_));
  const double warps = static_cast<double>(threads()) / 32 / gpu.multiprocessors;
  // A multiprocessor issues four instructions a cycle, but a warp only one in about three.
  return longest(2, warps * instructions / 7000, instructions / 600 + rows * 0.3);
}

KernelSource DepthwiseLoop::source() const {
  const GemmProblem epilogue{.c = {problem_.bias.data, problem_.bias.dtype},
                             .out = {.dtype = problem_.out.dtype},
                             .activation = problem_.activation};
  const std::string config =
      join("using Source = ", spell(problem_.input.dtype), ";\n", fusion(epilogue, false),
           "static constexpr int width = ", width_, ", run = ", run_, ", taps = ", taps_,
           ", stride = ", stride_, ";\n");
  return Entry{"wootz_depthwise",          "Depthwise", {"kernels/conv/depthwise.cuh"},     config,
               kernels::depthwise_threads, 1,           run_ + span() + taps_ <= 46 ? 4 : 2}
      .source();
}

void DepthwiseLoop::launch(const Kernel& kernel, const GpuProperties& gpu, void* stream) const {
  kernels::OutputParams output{};
  output.out = {problem_.out.data, 0, problem_.out.channel_stride, 0};
  output.c = {problem_.bias.data, 0, problem_.bias.channel_stride, 0};
  output.pixels = pixel_layout(problem_);
  const kernels::DepthwiseParams params{
      .input = problem_.input.data,
      .windows = windows_of(problem_, 1, run_),
      .channel_stride = problem_.input.channel_stride,
      .weights = static_cast<const float*>(problem_.weight.data),
      .weight_pitch = problem_.axes[2].weight_stride,
      .output = output,
      .lanes = kernels::FastDivisor::of(static_cast<uint32>(lanes())),
      .multiplier = kernels::FastDivisor::of(static_cast<uint32>(problem_.filters)),
      .threads = static_cast<uint32>(threads())};
  kernel.launch({.blocks = ceil_div<unsigned>(params.threads, kernels::depthwise_threads),
                 .threads = kernels::depthwise_threads,
                 .overlaps_prior = gpu.hopper},
                stream, &params);
}

}  // namespace wootz::detail::cuda
