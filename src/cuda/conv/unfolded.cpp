#include "cuda/conv/unfolded.h"

#include <numeric>

#include "cuda/conv/lines.h"
#include "cuda/conv/patches.h"
#include "cuda/conv/placing.h"
#include "cuda/conv/windows.h"
#include "cuda/gemm/call.h"

namespace wootz::detail::cuda {
namespace {

using std::int64_t;

/// The weight's taps as TMA sees them, in elements.
struct TapSpan {
  explicit TapSpan(const Packed& packed) {
    for (int i = 0; i < 3; ++i) {
      // A weight that is read in place has the taps of all phases.
      const kernels::PhaseAxis axis =
          packed.weight ? kernels::PhaseAxis{.taps = static_cast<int>(packed.problem.axes[i].taps)}
                        : packed.phases.axis(i);
      strides[i] = packed.problem.axes[i].weight_stride / axis.spacing;
      behind += (axis.taps - 1) * std::max<int64_t>(-strides[i], 0);
      length += (axis.taps - 1) * std::abs(strides[i]);
      first += axis.base * strides[i];
      unit = std::gcd(unit, strides[i]);
    }
    first += behind;
  }

  int64_t strides[3] = {};
  int64_t behind = 0;  ///< From the lowest tap to tap 0,
  int64_t length = 0;  ///< to the highest,
  int64_t first = 0;   ///< and to that of the first sample in phase 0.
  int64_t unit = 0;    ///< It divides all of these.
};

/// Of rows that lie unevenly, only their alignment matters to the plan.
int64_t common_stride(const Dims& strides) {
  return std::accumulate(strides.begin(), strides.end(), int64_t{0}, std::gcd<int64_t, int64_t>);
}

GemmProblem product_of(const Packed& packed, const ConvPlan& plan) {
  const ConvProblem& conv = packed.problem;
  // Groups that share tiles are columns of one matrix.
  const int64_t matrices = plan.patching.groups > 1 ? 1 : packed.matrices();
  const auto by_group = [&](int64_t stride) { return Dims{matrices > 1 ? stride : 0}; };
  const auto results = [&](const ConvArray& array, int64_t row_stride) {
    return Matrices{array.data, array.dtype, row_stride, array.channel_stride,
                    by_group(conv.filters * array.channel_stride)};
  };
  const ConvArray& weight = conv.weight;
  void* const lowest =
      static_cast<char*>(weight.data) - TapSpan(packed).behind * size_of(weight.dtype);
  return {
      .device = conv.device,
      .batch = {matrices},
      .m = plan.has_patches() ? Patches(conv, plan).boxes() * plan.tile.rows
           : plan.has_lines   ? Lines(packed, plan).rows.pixels()
                              : conv.pixels(),
      .n = packed.matrices() / matrices * conv.filters,
      .k = conv.taps() * packed.tap_depth / (plan.makes_pieces() ? 3 : 1),
      .a = {conv.input.data, conv.input.dtype,
            common_stride(along_axes(conv.input.outer_stride, conv, &ConvAxis::input_stride)), 1,
            by_group(conv.channels)},
      .b = plan.turns_filters ? Matrices{lowest, weight.dtype, weight.channel_stride, 1, {0}}
                              : Matrices{lowest, weight.dtype, 1, weight.outer_stride,
                                         by_group(conv.filters * weight.outer_stride)},
      .c = results(conv.bias, 0),
      .out = results(conv.out, pixel_stride(conv).value_or(common_stride(out_pixel_strides(conv)))),
      .beta = conv.bias.data != nullptr ? 1.0F : 0.0F,
      .activation = conv.activation,
      .precision = conv.precision};
}

/// In memory, A is the image, with a row for each sample that a window reads.
GemmStacks stacks_of(const GemmProblem& gemm, const Packed& packed, const ConvPlan& plan) {
  const ConvProblem& conv = packed.problem;
  GemmStacks stacks(gemm);
  stacks.a.rows = samples_read(conv);
  stacks.a.columns = conv.channels;
  const TapSpan taps(packed);
  stacks.b.columns = plan.turns_filters ? packed.given_channels : packed.tap_depth + taps.length;
  if (plan.turns_filters && taps.length > 0) {  // Each tap is a matrix.
    stacks.b.array.batch_stride = taps.unit;
    stacks.b.distinct = stacks.b.span = taps.length / taps.unit + 1;
  }
  return stacks;
}

kernels::MappedFilters mapped_filters(const Packed& packed, const GemmSetup& setup,
                                      const GemmCall& call) {
  const ConvProblem& conv = packed.problem;
  const TapSpan taps(packed);
  const int64_t block = 128 / size_of(setup.a.element);
  const int64_t unit = setup.b.k_major ? block : std::max<int64_t>(taps.unit, 1);
  kernels::MappedFilters filters{call.mapped(setup.b),
                                 depth_radices(conv, packed.tap_depth / block),
                                 static_cast<int>(taps.first / unit),
                                 {},
                                 {},
                                 {}};
  for (int i = 0; i < 3; ++i) {
    filters.sample_strides[i] = static_cast<int>(conv.axes[i].weight_stride / unit);
    if (setup.b.k_major) continue;
    filters.phases.of[i] = divisor(packed.phases.axis(i).spacing);
    filters.phase_strides[i] = static_cast<int>(-taps.strides[i] / unit);
  }
  return filters;
}

void exchange_parts(const Packed& packed, const ConvPlan& plan, LoopParts& parts) {
  const int threads = 32 * plan.tile.warps();
  parts.scheduler = {plan.has_patches() ? "PatchScheduler"
                     : plan.has_lines   ? "LineScheduler"
                                        : "ImageScheduler",
                     "kernels/conv/schedulers.h"};
  if (needs_placing(packed, plan) && plan.splits == 1) {
    parts.scheduler.type =
        packed.phases.separate > 1 ? "PhaseScheduler" : "Placing<" + parts.scheduler.type + ">";
    parts.epilogue = placing_epilogue(packed, plan);
  }
  if (plan.has_patches()) {
    const auto [groups, channels, box, bytes, gathers] = plan.patching;
    parts.loader_a = {
        join("PatchLoader<TileA, ", threads, ", ", std::min(channels, 8), ", ", gathers, ">"),
        "kernels/conv/patch_loader.cuh"};
    parts.k_step = {join("PatchStep<MMA, ", plan.piece_bytes, ", ", plan.tile.columns / groups,
                         ", ", groups > 1 ? 2 * channels : 0, ">"),
                    "kernels/conv/patch_step.cuh"};
  } else if (plan.has_lines) {
    Lines(packed, plan).exchange(parts);
  } else if (plan.loop == Loop::hopper) {
    parts.loader_a = {"Im2colLoader<TileA>", "kernels/conv/im2col_loader.cuh"};
    parts.loader_b = {"TapLoader<TileB>", "kernels/conv/im2col_loader.cuh"};
  } else {
    parts.loader_a = {
        join("ImageLoader<TileA, ", threads, ", ", plan.piece_bytes, ", ", plan.has_masks, ">"),
        "kernels/conv/image_loader.cuh"};
  }
}

}  // namespace

GemmSetup setup_of(const Packed& packed, const ConvPlan& plan, const GpuProperties& gpu) {
  const GemmProblem gemm = product_of(packed, plan);
  std::optional<double> store_ratio;
  if (plan.splits == 1 && needs_placing(packed, plan)) store_ratio = store_ratio_of(packed, plan);
  GemmSetup setup(gemm, stacks_of(gemm, packed, plan), plan, gpu,
                  {.rows = plan.has_patches() ? Rows::placed : Rows::strided,
                   .a_access = Access::aligned,
                   .crowds_registers = true,
                   // TMA's pace of unfolding is the limit of tiles of up to 128 filters.
                   .a_row_microseconds = 0.002,
                   // A stride leaves fewer taps whose samples are in L2 already.
                   .a_stalled_share = packed.problem.axes[2].stride > 1 ? 0.3 : 0,
                   .has_own_step = plan.has_patches(),
                   .own_store_ratio = store_ratio});
  if (plan.has_patches()) Patches(packed.problem, plan).fit(setup);
  if (plan.has_lines) Lines(packed, plan).fit(setup);
  return setup;
}

void enqueue_unfolded(const Packed& packed, const ConvPlan& plan, Queue& queue) {
  const ConvProblem& conv = packed.problem;
  GemmSetup setup = setup_of(packed, plan, queue.gpu);
  GemmCall call(setup, queue);
  const int64_t matrices = setup.problem.batch_count();
  const int64_t tap_blocks = packed.tap_depth * size_of(setup.a.element) / 128;
  const kernels::ImageScheduler images{
      {call.scheduler(), divisor(matrices / packed.phases.separate),
       divisor(call.most_tiles / matrices)},
      static_cast<uint32>(conv.pixels()),
      pixel_layout(conv)};
  const auto exchange = [&](LoopParts& parts) { exchange_parts(packed, plan, parts); };
  const auto launch = [&](const auto& scheduler) {
    if (plan.loop == Loop::hopper) {
      call.launch_loop(exchange, scheduler, mapped_image(conv, plan.tile.rows, tap_blocks),
                       mapped_filters(packed, setup, call));
    } else {
      call.launch_loop(exchange, scheduler,
                       image_operand(conv, plan.piece_bytes / size_of(setup.a.element)),
                       call.strided(setup.b));
    }
  };
  const bool places = setup.needs.own_store_ratio.has_value();
  if (plan.has_patches()) {
    const Patches patches(conv, plan);
    const kernels::PatchScheduler boxes{images, patches.patch(setup)};
    const kernels::PatchOperand operand = patches.operand(setup.block.threads);
    if (!places) return call.launch_loop(exchange, boxes, operand, call.strided(setup.b));
    call.launch_loop(exchange, kernels::Placing<kernels::PatchScheduler>{boxes, packed.placement()},
                     operand, call.strided(setup.b));
  } else if (plan.has_lines) {
    const ConvProblem rows = Lines(packed, plan).rows;
    const kernels::LineScheduler lines{
        {images, static_cast<uint32>(rows.pixels()), pixel_layout(rows)},
        static_cast<uint32>(conv.axes[2].output)};
    call.launch_loop(exchange, kernels::Placing<kernels::LineScheduler>{lines, packed.placement()},
                     mapped_image(rows, plan.tile.rows + kernels::line_reach, tap_blocks),
                     mapped_filters(packed, setup, call));
  } else if (packed.phases.separate > 1) {
    const auto samples = [&](int axis) { return static_cast<uint32>(conv.axes[axis].taps); };
    launch(kernels::PhaseScheduler{{images, packed.placement()},
                                   depth_radices(conv, setup.work.k_steps / conv.taps()),
                                   {samples(0), samples(1), samples(2)}});
  } else if (places) {
    launch(kernels::Placing<kernels::ImageScheduler>{images, packed.placement()});
  } else {
    launch(images);
  }
  if (plan.splits == 1) return;
  split_sums(packed, call.output.parts, plan.splits)
      .launch(conv.out, conv.bias, conv.activation, queue);
}

}  // namespace wootz::detail::cuda
