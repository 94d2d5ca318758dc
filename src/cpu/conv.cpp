#include "cpu/conv.h"

#include <optional>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

#include "cpu/conv_blocks.h"
#include "cpu/conv_kernels.h"
#include "cpu/dense_copy.h"
#include "cpu/depthwise.h"
#include "cpu/gemm.h"
#include "cpu/plan.h"
#include "cpu/scratch.h"
#include "cpu/threads.h"
#include "ops/broadcast.h"
#include "ops/conv_phases.h"

namespace wootz::detail::cpu {
namespace {

/// The spatial axes' values of a field, between two others.
Dims around_axes(Index outer, const ConvProblem& problem, Index ConvAxis::*field, Index inner) {
  Dims values = along_axes(outer, problem, field);
  values.push_back(inner);
  return values;
}

/// Runs of pixels lie along the innermost axis, so that should not be an axis of one output.
ConvProblem with_long_rows(ConvProblem problem) {
  const auto is_trivial = [](const ConvAxis& axis) { return axis.output == 1 && axis.taps == 1; };
  auto& axes = problem.axes;
  for (int i = 0; i < 2 && is_trivial(axes[2]); ++i) axes = {axes[2], axes[0], axes[1]};
  return problem;
}

/// The input, or a copy of it if its channels lie apart and the phases read most of it.
class ChannelsLastInput {
 public:
  ChannelsLastInput(std::span<const ConvProblem> phases, const Machine& machine) {
    const ConvProblem& first = phases.front();
    const ConvArray& input = first.input;
    if (input.channel_stride == 0 || input.channel_stride == 1) return;
    const Index channels = first.groups * first.channels;
    Dims shape = around_axes(first.batch, first, &ConvAxis::input, channels);
    const Dims strides =
        around_axes(input.outer_stride, first, &ConvAxis::input_stride, input.channel_stride);
    // Broadcast axes stay so.
    for (int i = 0; i < shape.size(); ++i) shape[i] = strides[i] == 0 ? 1 : shape[i];
    double pixels_read = 0;
    for (const ConvProblem& phase : phases) pixels_read += 1.0 * phase.pixels() * phase.taps();
    if (4 * pixels_read * channels < element_count(shape)) return;
    copy_.emplace(ConstView{input.data, input.dtype, shape, strides}, machine);
    strides_ = strides_of({.shape = shape});
  }

  ConvProblem redirect(ConvProblem phase) const {
    if (!copy_) return phase;
    phase.input = {copy_->data(), phase.input.dtype, strides_[0], 1};
    for (int i = 0; i < 3; ++i) phase.axes[i].input_stride = strides_[i + 1];
    return phase;
  }

 private:
  std::optional<DenseCopy> copy_;
  Dims strides_;
};

/// The weight with a row for each filter. It is copied unless one stride leads along K.
class Filters {
 public:
  Filters(const ConvProblem& problem, const Machine& machine) {
    const ConvArray& weight = problem.weight;
    const Index k = problem.taps() * problem.channels;
    block_ = {weight.data, weight.dtype, weight.outer_stride, 0};
    if (k == 0) return;
    Dims shape = around_axes(1, problem, &ConvAxis::taps, problem.channels);
    Dims strides =
        around_axes(weight.outer_stride, problem, &ConvAxis::weight_stride, weight.channel_stride);
    Dims k_shape = shape;
    Dims k_strides = strides;
    join_axes(k_shape, {&k_strides});
    if (k_shape.size() == 1) block_.column_stride = k_strides[0];
    if (k_shape.size() <= 1) return;
    if (weight.outer_stride != 0) shape[0] = problem.groups * problem.filters;
    copy_.emplace(ConstView{weight.data, weight.dtype, shape, strides}, machine);
    block_ = {copy_->data(), weight.dtype, shape[0] > 1 ? k : 0, 1};
  }

  const Block& block() const { return block_; }

 private:
  std::optional<DenseCopy> copy_;
  Block block_;
};

/// A product for each group. The rows of its A and its output do not lead anywhere yet.
GemmProblem product_of(const ConvProblem& problem, const Block& filters) {
  const auto by_channel = [](const ConvArray& array, Index group_size) {
    return Matrices{
        array.data, array.dtype, 0, array.channel_stride, {group_size * array.channel_stride}};
  };
  return {.batch = {problem.groups},
          .m = problem.pixels(),
          .n = problem.filters,
          .k = problem.taps() * problem.channels,
          .a = by_channel(problem.input, problem.channels),
          .b = {filters.data,
                filters.dtype,
                filters.column_stride,
                filters.row_stride,
                {problem.filters * filters.row_stride}},
          .c = by_channel(problem.bias, problem.filters),
          .out = by_channel(problem.out, problem.filters),
          .beta = 1.0F,
          .activation = problem.activation};
}

/// Gives the product its row strides, if it has one tap and its pixels are evenly spaced.
bool becomes_plain(GemmProblem& product, const ConvProblem& problem) {
  Dims pixels{problem.batch};
  Dims input_strides{problem.input.outer_stride};
  Dims out_strides{problem.out.outer_stride};
  Index first = 0;
  for (const ConvAxis& axis : problem.axes) {
    if (axis.taps != 1 || is_padded(axis)) return false;
    pixels.push_back(axis.output);
    input_strides.push_back(axis.stride * axis.input_stride);
    out_strides.push_back(axis.out_stride);
    first += axis.origin * axis.input_stride;
  }
  join_axes(pixels, {&input_strides, &out_strides});
  if (pixels.size() > 1) return false;
  product.a.data = input_of(problem).moved(first).data;
  product.a.row_stride = pixels.empty() ? 0 : input_strides[0];
  product.out.row_stride = pixels.empty() ? 0 : out_strides[0];
  return true;
}

/// With one tap and channels first, each image is the B of a product as it lies.
std::optional<GemmProblem> product_by_images(const ConvProblem& problem) {
  constexpr Index fewest_pixels = 32;  // Each image packs the weight again.
  Index pixels = 1;
  for (const ConvAxis& axis : problem.axes | std::views::reverse) {
    if (axis.taps != 1 || is_padded(axis) || axis.origin != 0) return std::nullopt;
    const bool is_dense = axis.stride * axis.input_stride == pixels && axis.out_stride == pixels;
    if (axis.output > 1 && !is_dense) return std::nullopt;
    pixels *= axis.output;
  }
  if (problem.groups > 1 || pixels < fewest_pixels) return std::nullopt;
  const auto by_image = [](const ConvArray& array) {
    return Matrices{array.data, array.dtype, array.channel_stride, 1, {array.outer_stride}};
  };
  const ConvArray& weight = problem.weight;
  const ConvArray& bias = problem.bias;
  return GemmProblem{
      .batch = {problem.batch},
      .m = problem.filters,
      .n = pixels,
      .k = problem.channels,
      .a = {weight.data, weight.dtype, weight.outer_stride, weight.channel_stride, {0}},
      .b = by_image(problem.input),
      .c = {bias.data, bias.dtype, bias.channel_stride, 0, {0}},
      .out = by_image(problem.out),
      .beta = 1.0F,
      .activation = problem.activation};
}

Windows windows_of(const ConvProblem& problem) {
  const auto& [z, y, x] = problem.axes;
  const ConvArray& input = problem.input;
  // With one channel, the steps of K are the taps, at whatever stride they have.
  const Index channel_stride = problem.channels == 1 ? x.input_stride : input.channel_stride;
  const bool taps_continue = x.dilation == 1 && x.input_stride == problem.channels * channel_stride;
  return {.axes = {z, y, x},
          .input_image_stride = input.outer_stride,
          .out_image_stride = problem.out.outer_stride,
          .channels = problem.channels,
          .channel_stride = channel_stride,
          .line_taps = taps_continue ? x.taps : 1};
}

void multiply_windows(const ConvProblem& problem, const GemmProblem& product,
                      const Machine& machine) {
  const Windows windows = windows_of(problem);
  const Plan plan = plan_windows(product, machine);
  const DenseScheduler scheduler(product, plan.tile);
  float* const memory = scratch(plan.workers * plan.workspace.words());
  parallel_for(scheduler.tasks(), plan.workers, [&](Index task, int worker) {
    const TilePlace place = scheduler.place(task);
    Tile tile = scheduler.tile(place);
    tile.a.row_stride = input_of(problem).row_stride;
    tile.a.column_stride = windows.channel_stride;
    tile.epilogue.out.row_stride = problem.axes[2].out_stride;
    tile.windows = &windows;
    tile.first_pixel = place.row;
    plan.main_loop(tile, plan.workspace.at(memory, worker));
  });
}

void run(ConvProblem problem, const Machine& machine) {
  // Without terms, only the bias is written, and groups would cut it into short rows.
  if (problem.taps() == 0) problem.filters *= std::exchange(problem.groups, 1);
  const Filters filters(problem, machine);
  if (has_narrow_groups(problem, machine)) {
    return convolve_narrow_groups(problem, filters.block(), machine);
  }
  GemmProblem product = product_of(problem, filters.block());
  if (becomes_plain(product, problem)) return gemm(product, machine);
  multiply_windows(problem, product, machine);
}

}  // namespace

void convolve(const ConvProblem& problem, const Machine& machine) {
  std::vector<ConvProblem> phases;
  for_each_phase(problem, [&](ConvProblem phase) {
    if (const auto stride = filter_stride(phase)) {
      phase.weight.outer_stride = *stride;
      return phases.push_back(phase);
    }
    for (Index groups = std::exchange(phase.groups, 1); groups > 0; --groups) {
      run(with_long_rows(phase), machine);
      move(phase.input, phase.channels * phase.input.channel_stride);
      move(phase.weight, phase.weight_group_stride);
      move(phase.out, phase.filters * phase.out.channel_stride);
      move(phase.bias, phase.filters * phase.bias.channel_stride);
    }
  });
  if (phases.empty()) return;
  if (phases.size() == 1) {
    if (const auto product = product_by_images(phases.front())) return gemm(*product, machine);
  }
  const ChannelsLastInput input(phases, machine);
  for (const ConvProblem& phase : phases) run(with_long_rows(input.redirect(phase)), machine);
}

}  // namespace wootz::detail::cpu
