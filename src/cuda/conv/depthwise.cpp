#include "cuda/conv/depthwise.h"

#include "cuda/conv/packed.h"
#include "cuda/conv/windows.h"
#include "cuda/gemm/source.h"

namespace wootz::detail::cuda {
namespace {

/// Long runs load less for each output, and short ones fill the card and the ends of rows better.
constexpr std::array depthwise_runs{4, 7, 8, 14, 16};
constexpr std::array walking_runs{2, 4, 7};

}  // namespace

std::vector<ConvPlan> depthwise_plans(const ConvProblem& problem, const GpuProperties& gpu) {
  std::vector<ConvPlan> plans;
  ConvPlan plan;
  const Packed packed(problem, plan);
  for (const int run : depthwise_runs) {
    plan.run = run;
    if (DepthwiseLoop(packed.problem, plan).fits()) plans.push_back(plan);
  }
  const std::int64_t rows = problem.axes[1].output;
  for (const int run : walking_runs) {
    plan.run = run;
    for (std::int64_t walks = 1; walks < rows; walks *= 2) {
      plan.walk = static_cast<int>(ceil_div(rows, walks));
      const DepthwiseLoop loop(packed.problem, plan);
      if (!loop.fits()) break;
      plans.push_back(plan);
      if (loop.threads() > 8192 * std::int64_t{gpu.multiprocessors}) break;
    }
  }
  return plans;
}

DepthwiseLoop::DepthwiseLoop(const ConvProblem& problem, const ConvPlan& plan)
    : problem_(problem), walk_(plan.walk), run_(plan.run) {
  if (walk_ > 1) rows_ = problem.axes[1].taps;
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
  if (walk_ == 1) return run_ + span() + taps_ <= 56 || run_ == depthwise_runs[0];
  const auto& [outer, middle, inner] = problem_.axes;
  return taps_ > 1 && rows_ > 1 && middle.stride == stride_ && middle.dilation == 1 &&
         std::max({middle.input, middle.output, std::abs(middle.origin)}) < 1 << 28 &&
         outer.taps == 1 && !is_padded(outer) && span() <= 32 && walk_registers() <= 230;
}

/// The filter, the open accumulators, two steps of samples, and what addresses take.
std::int64_t DepthwiseLoop::walk_registers() const {
  const std::int64_t sample_words =
      ceil_div<std::int64_t>(width_ * size_of(problem_.input.dtype), 4);
  return width_ * (rows_ * taps_ + ceil_div<std::int64_t>(rows_, stride_) * run_) +
         span() * stride_ * (sample_words + width_) + 40;
}

int DepthwiseLoop::resident_blocks() const {
  if (walk_ == 1) return run_ + span() + taps_ <= 46 ? 4 : 2;
  return std::clamp(static_cast<int>(480 / walk_registers()), 2, 4);
}

std::int64_t DepthwiseLoop::threads() const {
  const auto& [outer, middle, inner] = problem_.axes;
  return problem_.batch * outer.output * ceil_div<std::int64_t>(middle.output, walk_) *
         ceil_div<std::int64_t>(inner.output, run_) * lanes();
}

double DepthwiseLoop::microseconds(const GpuProperties& gpu) const {
  const auto taps = static_cast<double>(problem_.taps());
  double steps = taps / taps_;
  double step = 10 + span() * (5 + width_) + taps_ * (2 + run_ * width_);
  double start = 350 + 6 * run_;
  if (walk_ > 1) {
    steps = static_cast<double>(std::min(walk_ - 1 + ceil_div<std::int64_t>(rows_, stride_),
                                         ceil_div<std::int64_t>(problem_.axes[1].input, stride_)));
    step = 20 + stride_ * span() * (5 + width_) + run_ * (5 + taps * width_);
    start += 3 * taps;
  }
  const double instructions = start + steps * step;
  const double blocks =
      std::ceil(static_cast<double>(threads()) / kernels::depthwise_threads / gpu.multiprocessors);
  // A multiprocessor issues three instructions a cycle, but a warp only one in about three.
  return longest(2, blocks * instructions / 1400,
                 std::ceil(blocks / resident_blocks()) * (instructions / 800 + steps * 0.3));
}

void DepthwiseLoop::launch(std::int64_t weight_pitch, Queue& queue) const {
  const auto describe = [&] {
    KernelText text({"Depthwise", "kernels/conv/depthwise.cuh"});
    add_fusion(text, {.c = {problem_.bias.data, problem_.bias.dtype},
                      .out = {.dtype = problem_.out.dtype},
                      .activation = problem_.activation});
    return text.type("Source", problem_.input.dtype)
        .constant("width", width_)
        .constant("run", run_)
        .constant("rows", rows_)
        .constant("taps", taps_)
        .constant("stride", stride_);
  };
  kernels::OutputParams output{};
  output.out = {problem_.out.data, 0, problem_.out.channel_stride, 0};
  output.c = {problem_.bias.data, 0, problem_.bias.channel_stride, 0};
  const kernels::DepthwiseParams params{
      .input = problem_.input.data,
      .windows = windows_of(problem_, 1, run_, walk_),
      .channel_stride = problem_.input.channel_stride,
      .weights = static_cast<const float*>(problem_.weight.data),
      .weight_pitch = weight_pitch,
      .output = output,
      .pixels = pixel_layout(problem_),
      .lanes = kernels::FastDivisor::of(static_cast<uint32>(lanes())),
      .multiplier = kernels::FastDivisor::of(static_cast<uint32>(problem_.filters)),
      .threads = static_cast<uint32>(threads()),
      .walk = walk_};
  queue.launch(describe, {kernels::depthwise_threads, 0, resident_blocks()},
               ceil_div<unsigned>(params.threads, kernels::depthwise_threads), params);
}

}  // namespace wootz::detail::cuda
