#include "cuda/conv/unfolded.h"

#include <numeric>

#include "cuda/conv/patches.h"
#include "cuda/conv/windows.h"
#include "cuda/gemm/call.h"
#include "ops/broadcast.h"

namespace wootz::detail::cuda {
namespace {

using std::int64_t;

/// How far before a filter's first tap its lowest one lies.
int64_t taps_behind(const ConvProblem& problem) {
  int64_t distance = 0;
  for (const ConvAxis& axis : problem.axes) {
    distance += (axis.taps - 1) * std::max<int64_t>(-axis.weight_stride, 0);
  }
  return distance;
}

/// Of rows that lie unevenly, only their alignment matters to the plan.
int64_t common_stride(const Dims& strides) {
  return std::accumulate(strides.begin(), strides.end(), int64_t{0}, std::gcd<int64_t, int64_t>);
}

GemmProblem product_of(const Packed& packed, const ConvPlan& plan) {
  const ConvProblem& conv = packed.problem;
  // Groups that share tiles are columns of one matrix.
  const int64_t matrices = plan.patching.groups > 1 ? 1 : conv.groups;
  const auto by_group = [&](int64_t stride) { return Dims{matrices > 1 ? stride : 0}; };
  const auto results = [&](const ConvArray& array, int64_t row_stride) {
    return Matrices{array.data, array.dtype, row_stride, array.channel_stride,
                    by_group(conv.filters * array.channel_stride)};
  };
  const ConvArray& weight = conv.weight;
  return {
      .device = conv.device,
      .batch = {matrices},
      .m = plan.has_patches() ? Patches(conv, plan).boxes() * plan.tile.rows : conv.pixels(),
      .n = conv.groups / matrices * conv.filters,
      .k = conv.taps() * packed.tap_depth / (plan.makes_pieces() ? 3 : 1),
      .a = {conv.input.data, conv.input.dtype,
            common_stride(along_axes(conv.input.outer_stride, conv, &ConvAxis::input_stride)), 1,
            by_group(conv.channels)},
      .b = {static_cast<char*>(weight.data) - taps_behind(conv) * size_of(weight.dtype),
            weight.dtype, 1, weight.outer_stride, by_group(conv.filters * weight.outer_stride)},
      .c = results(conv.bias, 0),
      .out = results(conv.out, pixel_stride(conv).value_or(common_stride(out_pixel_strides(conv)))),
      .beta = conv.bias.data != nullptr ? 1.0F : 0.0F,
      .activation = conv.activation,
      .precision = conv.precision};
}

/// In memory, A is the image, with a row for each sample that a window reads.
GemmStacks stacks_of(const GemmProblem& gemm, const Packed& packed) {
  const ConvProblem& conv = packed.problem;
  GemmStacks stacks(gemm);
  stacks.a.rows = conv.batch;
  stacks.a.columns = conv.channels;
  stacks.b.columns = packed.tap_depth;
  for (const ConvAxis& axis : conv.axes) {
    stacks.a.rows *= std::min(axis.input, axis.output * axis.taps);
    stacks.b.columns += (axis.taps - 1) * std::abs(axis.weight_stride);
  }
  return stacks;
}

kernels::ImageOperand image_operand(const ConvProblem& conv, int64_t unit) {
  return {.data = conv.input.data,
          .windows = windows_of(conv, unit),
          .depth = depth_radices(conv, conv.channels / unit),
          .group_stride = conv.channels / unit,
          .pixels = static_cast<uint32>(conv.pixels())};
}

kernels::MappedImage mapped_image(const Packed& packed, const GemmSetup& setup) {
  const ConvProblem& conv = packed.problem;
  Im2colLayout layout = im2col_layout(conv).value();
  layout.pixels = setup.plan.tile.rows;
  kernels::MappedImage image{};
  image.map = encode_tensor_map(layout);
  image.pixels = pixel_layout(conv).radices;
  image.depth = depth_radices(conv, packed.tap_depth * size_of(setup.a.element) / 128);
  for (int i = 0; i < 3; ++i) {
    image.origins[i] = static_cast<int>(conv.axes[i].origin);
    image.strides[i] = static_cast<int>(conv.axes[i].stride);
    image.dilations[i] = static_cast<int>(conv.axes[i].dilation);
  }
  image.axes = static_cast<int>(layout.rank) - 2;
  image.group_channels = static_cast<int>(conv.channels);
  return image;
}

kernels::MappedFilters mapped_filters(const Packed& packed, const GemmSetup& setup,
                                      const GemmCall& call) {
  const ConvProblem& conv = packed.problem;
  const auto blocks = [&](int64_t elements) {
    return static_cast<int>(elements * size_of(setup.a.element) / 128);
  };
  const auto& [outer, middle, inner] = conv.axes;
  return {call.mapped(setup.b),
          depth_radices(conv, blocks(packed.tap_depth)),
          blocks(taps_behind(conv)),
          {blocks(outer.weight_stride), blocks(middle.weight_stride), blocks(inner.weight_stride)}};
}

void exchange_parts(const ConvPlan& plan, LoopParts& parts) {
  const int threads = 32 * plan.tile.warps();
  parts.scheduler = {plan.scatters ? "ScatteringScheduler" : "ImageScheduler",
                     "kernels/conv/params.h"};
  if (plan.has_patches()) {
    const auto [groups, channels, box, bytes] = plan.patching;
    parts.scheduler.type = "PatchScheduler";
    parts.loader_a = {join("PatchLoader<TileA, ", threads, ", ", std::min(channels, 8), ">"),
                      "kernels/conv/patch_loader.cuh"};
    parts.k_step = {join("PatchStep<MMA, ", plan.piece_bytes, ", ", plan.tile.columns / groups,
                         ", ", groups > 1 ? 2 * channels : 0, ">"),
                    "kernels/conv/patch_step.cuh"};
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

std::optional<int64_t> pixel_stride(const ConvProblem& problem) {
  Dims shape = pixel_shape(problem);
  Dims strides = out_pixel_strides(problem);
  join_axes(shape, {&strides});
  if (shape.size() > 1) return std::nullopt;
  return shape.empty() ? 0 : strides[0];
}

GemmSetup setup_of(const Packed& packed, const ConvPlan& plan, const GpuProperties& gpu) {
  const GemmProblem gemm = product_of(packed, plan);
  GemmSetup setup(gemm, stacks_of(gemm, packed), plan, gpu,
                  {.rows = plan.scatters || plan.has_patches() ? Rows::placed : Rows::strided,
                   .a_access = Access::aligned,
                   .crowds_registers = true,
                   // TMA's pace of unfolding is the limit of tiles of up to 128 filters.
                   .a_row_microseconds = 0.002,
                   // A stride leaves fewer taps whose samples are in L2 already.
                   .a_stalled_share = packed.problem.axes[2].stride > 1 ? 0.3 : 0,
                   .has_own_step = plan.has_patches()});
  if (plan.has_patches()) Patches(packed.problem, plan).fit(setup);
  return setup;
}

void enqueue_unfolded(const Packed& packed, const ConvPlan& plan, Queue& queue) {
  const ConvProblem& conv = packed.problem;
  GemmSetup setup = setup_of(packed, plan, queue.gpu);
  GemmCall call(setup, queue);
  const auto matrices = static_cast<uint32>(setup.problem.batch_count());
  const kernels::ImageScheduler images{call.scheduler(), kernels::FastDivisor::of(matrices),
                                       static_cast<uint32>(call.most_tiles / matrices),
                                       static_cast<uint32>(conv.pixels()), pixel_layout(conv)};
  const auto exchange = [&](LoopParts& parts) { exchange_parts(plan, parts); };
  if (plan.has_patches()) {
    const Patches patches(conv, plan);
    call.launch_loop(exchange, kernels::PatchScheduler{images, patches.patch(setup)},
                     patches.operand(setup.block.threads));
  } else if (plan.loop == Loop::hopper) {
    call.launch_loop(exchange, images, mapped_image(packed, setup),
                     mapped_filters(packed, setup, call));
  } else {
    call.launch_loop(exchange, images,
                     image_operand(conv, plan.piece_bytes / size_of(setup.a.element)));
  }
  call.sum_parts();
}

}  // namespace wootz::detail::cuda
