#include "cuda/conv/depthwise_gradient.h"

#include <bit>

#include "cuda/conv/depthwise_runs.h"
#include "cuda/conv/sums.h"

namespace wootz::detail::cuda {

using std::int64_t;

DepthwiseGradientLoop::DepthwiseGradientLoop(const ConvProblem& problem, int run)
    : problem_(problem), run_(run), width_(depthwise_width(problem, has_input())) {
  if (!is_planar(problem))
    lane_bits_ = std::min<int>(std::bit_width<uint64>(filters() / width_ - 1), 5);
  if (!takes_whole_rows(problem.axes[2])) return;
  taps_ = static_cast<int>(problem.axes[2].taps);
  stride_ = static_cast<int>(problem.axes[2].stride);
  if (problem.axes[1].taps * taps_ * width_ <= 100) rows_ = static_cast<int>(problem.axes[1].taps);
}

std::vector<WeightPlan> DepthwiseGradientLoop::plans(const ConvProblem& problem) {
  std::vector<WeightPlan> plans;
  for (const int run : {2, 4, 7, 8, 14}) {
    const DepthwiseGradientLoop loop(problem, run);
    if (!plans.empty() && (loop.span() > 63 || loop.registers() > 220)) break;
    plans.emplace_back().run = run;
  }
  return plans;
}

int DepthwiseGradientLoop::shares() const { return kernels::depthwise_threads >> lane_bits_; }

int64_t DepthwiseGradientLoop::runs() const {
  const int64_t outputs = problem_.axes[2].output;
  return problem_.pixels() / outputs * ceil_div<int64_t>(outputs, run_);
}

/// Blocks fill the card once, or a few times if that is uneven. Long sums in order lose accuracy.
int64_t DepthwiseGradientLoop::split_runs(const GpuProperties& gpu) const {
  const int64_t room = int64_t{gpu.multiprocessors} * resident_blocks();
  const int64_t splits =
      std::max<int64_t>((4 * split_blocks() > room ? 4 : 1) * room / split_blocks(), 1);
  return shares() * std::clamp<int64_t>(ceil_div(runs(), splits * shares()), 2, 256);
}

/// The constants are fitted to an H200's times.
double DepthwiseGradientLoop::microseconds(const GpuProperties& gpu) const {
  const double run_bytes = real(run_ * stride_ * size_of(problem_.out.dtype));
  const double load =
      is_planar(problem_) ? 4.6 + 1.1 * blocks_touched(run_bytes, 0, 128, true) : 6.6 + width_;
  const double step = 110 + run_ * load + rows_ * (10 + span() * load + run_ * taps_ * width_);
  const double instructions =
      100 + 12 * rows_ * taps_ * width_ + step * real(split_runs(gpu) / shares());
  const double blocks =
      std::ceil(real(split_blocks() * ceil_div(runs(), split_runs(gpu))) / gpu.multiprocessors);
  const double bytes = real(problem_.pixels() * filters() * size_of(problem_.out.dtype));
  const double latency = instructions / 1100 + 0.38 * real(split_runs(gpu) / shares());
  return 3 + longest(2, blocks * instructions / 1200,
                     std::ceil(blocks / resident_blocks()) * latency,
                     bytes / gpu.memory_bytes_per_microsecond);
}

void DepthwiseGradientLoop::launch(Queue& queue) const {
  const auto& [outer, middle, inner] = problem_.axes;
  const auto describe = [&] {
    return KernelText({"DepthwiseGradient", "kernels/conv/depthwise_gradient.cuh"})
        .type("Source", has_input() ? spell(problem_.input.dtype) : "void")
        .type("Gradient", problem_.out.dtype)
        .constant("width", width_)
        .constant("run", run_)
        .constant("rows", rows_)
        .constant("taps", taps_)
        .constant("stride", stride_)
        .constant("adjacent_pixels",
                  inner.out_stride == 1 && (!has_input() || inner.input_stride == 1));
  };
  const int64_t share = split_runs(queue.gpu);
  const int64_t splits = ceil_div(runs(), share);
  const int64_t pitch = round_up(filters(), 4);
  const kernels::DepthwiseGradientParams params{
      .input = problem_.input.data,
      .gradient = problem_.out.data,
      .parts = reinterpret_cast<float*>(queue.scratch(4 * splits * problem_.taps() * pitch)),
      .part_stride = problem_.taps() * pitch,
      .tap_stride = pitch,
      .windows = windows_of(problem_, 1, run_),
      .pixels = pixel_layout(problem_),
      .channel_stride = problem_.input.channel_stride,
      .filter_stride = problem_.out.channel_stride,
      .multiplier = divisor(problem_.filters),
      .filters = static_cast<uint32>(filters()),
      .tap_units = radices(outer.taps, middle.taps / rows_, inner.taps / taps_),
      .chunks = divisor(chunks()),
      .lane_bits = lane_bits_,
      .runs = static_cast<uint32>(runs()),
      .split_runs = static_cast<uint32>(share)};
  queue.launch(describe, {kernels::depthwise_threads, 2048, resident_blocks()},
               splits * split_blocks(), params);

  PlacedSums sums{params.parts, params.part_stride, splits};
  sums.add_axis(outer.taps, middle.taps * inner.taps * pitch, outer.weight_stride);
  sums.add_axis(middle.taps, inner.taps * pitch, middle.weight_stride);
  sums.add_axis(inner.taps, pitch, inner.weight_stride);
  sums.add_axis(problem_.groups, problem_.filters, problem_.weight_group_stride);
  sums.add_axis(problem_.filters, 1, problem_.weight.outer_stride);
  sums.launch(problem_.weight, {}, Activation::none, queue);
}

}  // namespace wootz::detail::cuda
