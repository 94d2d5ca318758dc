#include "cuda/conv/depthwise.h"

#include "cuda/conv/depthwise_runs.h"
#include "cuda/gemm/source.h"

namespace wootz::detail::cuda {
namespace {

/// Long runs load less for each output, and short ones fill the card and the ends of rows better.
constexpr std::array depthwise_runs{4, 7, 8, 12, 14, 16};
constexpr std::array walking_runs{2, 4, 7};

/// The most elements, up to 16 bytes, that divide the array's address and all the counts.
int widest_unit(const ConvArray& array, const Dims& counts) {
  auto count = static_cast<int>(16 / size_of(array.dtype));
  while (count > 1 && !in_whole_units(array.data, array.dtype, counts, count)) count /= 2;
  return count;
}

}  // namespace

std::vector<ConvPlan> depthwise_plans(const ConvProblem& problem, const GpuProperties& gpu) {
  std::vector<ConvPlan> plans;
  ConvPlan plan;
  const Packed packed(problem, plan);
  for (const int run : depthwise_runs) {
    plan.run = run;
    if (run == 12 && problem.axes[2].spacing % 3 != 0) continue;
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
    : problem_(problem), walk_(plan.walk), run_(plan.run), width_(depthwise_width(problem)) {
  if (walk_ > 1) rows_ = problem.axes[1].taps;
  const ConvAxis& axis = problem.axes[2];
  if (takes_whole_rows(axis)) {
    taps_ = static_cast<int>(axis.taps);
    stride_ = static_cast<int>(axis.stride);
  }
  spacing_ = static_cast<int>(axis.spacing);
  skipped_ = static_cast<int>((spacing_ - axis.origin % spacing_) % spacing_);
}

bool DepthwiseLoop::fits() const {
  if (run_ % spacing_ != 0 || (spacing_ > 1 && taps_ == 1)) return false;
  if (walk_ == 1) return run_ + span() + taps_ <= 56 || run_ == depthwise_runs[0];
  const auto& [outer, middle, inner] = problem_.axes;
  return !problem_.has_spacing() && taps_ > 1 && rows_ > 1 && middle.stride == stride_ &&
         middle.dilation == 1 &&
         std::max({middle.input, middle.output, std::abs(middle.origin)}) < 1 << 28 &&
         outer.taps == 1 && !is_padded(outer) && span() <= 32 && walk_registers() <= 230;
}

int DepthwiseLoop::loaded() const {
  const ConvArray& input = problem_.input;
  const auto& [outer, middle, inner] = problem_.axes;
  if (taps_ == 1 || spacing_ > 1 || inner.input_stride != 1 || !is_planar(problem_) || width_ > 1)
    return 1;
  const Dims counts{input.outer_stride, input.channel_stride,
                    outer.input_stride, middle.input_stride,
                    inner.input,        inner.output > run_ ? run_ * stride_ : 0};
  return widest_unit(input, counts);
}

int DepthwiseLoop::stored() const {
  const ConvArray& out = problem_.out;
  const auto& [outer, middle, inner] = problem_.axes;
  const Dims counts{out.outer_stride,  out.channel_stride, outer.out_stride,
                    middle.out_stride, inner.output,       run_};
  return inner.out_stride == 1 && is_planar(problem_) ? widest_unit(out, counts) : 1;
}

/// The filter, the open accumulators, two steps of samples, and what addresses take.
std::int64_t DepthwiseLoop::walk_registers() const {
  const std::int64_t sample_words =
      ceil_div<std::int64_t>(width_ * size_of(problem_.input.dtype), 4);
  return width_ * (rows_ * taps_ + ceil_div<std::int64_t>(rows_, stride_) * run_) +
         span() * stride_ * (sample_words + width_) + (width_ == 1 ? 52 : 40);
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

/// The constants are fitted to an H200's times.
double DepthwiseLoop::microseconds(const GpuProperties& gpu) const {
  const auto taps = static_cast<double>(problem_.taps());
  const auto& [outer, middle, inner] = problem_.axes;
  const bool planar = is_planar(problem_);
  const auto touched = [&](const ConvArray& array, double apart, double block_bytes) {
    const double size = real(size_of(array.dtype)) * apart;
    return blocks_touched(run_ * size, real(inner.output) * size, block_bytes, walk_ == 1);
  };
  const double loads = loaded() == 1 ? 1 : std::min(1.0, 1.0 / loaded() + 1.0 / span());
  const double load =
      planar ? 2.3 + 1.6 * loads * touched(problem_.input, real(inner.stride) / spacing_, 128)
             : 5 + width_;
  // Lanes that each write part of a sector take as long as if they filled it.
  const double store = planar ? 1.6 + 2.3 * touched(problem_.out, 1, 32) / stored() : 6;
  double steps = taps / taps_ / real(outer.spacing * middle.spacing);
  double step = 10 + span() * load + taps_ * (2 + real(run_) * width_ / spacing_);
  double start = 290 + store * run_;
  if (walk_ > 1) {
    steps = static_cast<double>(std::min(walk_ - 1 + ceil_div<std::int64_t>(rows_, stride_),
                                         ceil_div<std::int64_t>(middle.input, stride_)));
    step = 20 + stride_ * span() * load + run_ * (store - 1 + taps * width_);
    start += 3 * taps;
  }
  const double instructions = start + steps * step;
  const double blocks =
      std::ceil(static_cast<double>(threads()) / kernels::depthwise_threads / gpu.multiprocessors);
  // Memory wants many bytes in flight, and a warp's to be near each other.
  const double run_bytes = real(run_ * width_ * stride_ * size_of(problem_.input.dtype));
  const double row_bytes = real(inner.output * size_of(problem_.out.dtype));
  const double scatter = planar ? std::log2(walk_) * (0.066 + 6.2 / row_bytes) : 0;
  const double memory_ratio = 1.1 + 3.4 / run_bytes + scatter;
  const double bytes =
      real(problem_.pixels() * problem_.groups * problem_.filters * size_of(problem_.out.dtype) +
           samples_read(problem_) * problem_.groups * size_of(problem_.input.dtype));
  return 2.4 +
         longest(2.3, blocks * instructions / 2000,
                 memory_ratio * bytes / gpu.memory_bytes_per_microsecond,
                 std::ceil(blocks / resident_blocks()) * (instructions / 1900 + steps * 0.15));
}

void DepthwiseLoop::launch(const Packed& packed, Queue& queue) const {
  const auto& copy = packed.weight;
  const auto describe = [&] {
    KernelText text({"Depthwise", "kernels/conv/depthwise.cuh"});
    add_fusion(text, {.c = {problem_.bias.data, problem_.bias.dtype},
                      .out = {.dtype = problem_.out.dtype},
                      .activation = problem_.activation});
    return text.type("Source", problem_.input.dtype)
        .type("Weight", copy ? DType::float32 : problem_.weight.dtype)
        .constant("width", width_)
        .constant("run", run_)
        .constant("rows", rows_)
        .constant("taps", taps_)
        .constant("stride", stride_)
        .constant("spacing", spacing_)
        .constant("skipped", skipped_)
        .constant("is_spaced", problem_.has_spacing())
        .constant("planar", is_planar(problem_))
        .constant("adjacent_samples", problem_.axes[2].input_stride == 1)
        .constant("loaded", loaded())
        .constant("skew", problem_.axes[2].origin & (loaded() - 1))
        .constant("stored", stored());
  };
  kernels::OutputParams output{};
  output.out = {problem_.out.data, 0, problem_.out.channel_stride, 0};
  output.c = {problem_.bias.data, 0, problem_.bias.channel_stride, 0};
  kernels::DepthwiseParams params{
      .input = problem_.input.data,
      .windows = windows_of(problem_, 1, run_, walk_),
      .channel_stride = problem_.input.channel_stride,
      .weights = problem_.weight.data,
      .filter_stride = copy ? 1 : filter_stride(problem_).value(),
      .weight_pitch = copy ? copy->pitch() : tap_stride(problem_).value(),
      .output = output,
      .pixels = pixel_layout(problem_),
      .lanes = divisor(lanes()),
      .multiplier = divisor(problem_.filters),
      .threads = static_cast<uint32>(threads()),
      .walk = walk_,
      .spacings = {static_cast<int>(problem_.axes[0].spacing),
                   static_cast<int>(problem_.axes[1].spacing)}};
  params.windows.axes[2].origin = (problem_.axes[2].origin + skipped_) / spacing_;
  queue.launch(describe, {kernels::depthwise_threads, 0, resident_blocks()},
               ceil_div<unsigned>(params.threads, kernels::depthwise_threads), params);
}

}  // namespace wootz::detail::cuda
