#include "cuda/conv/packing.h"

#include <bit>
#include <utility>

#include "cuda/conv/windows.h"
#include "cuda/planning/stack.h"
#include "ops/broadcast.h"
#include "wootz/kernels/conv/pack_params.h"

namespace wootz::detail::cuda {
namespace {

using std::int64_t;

constexpr Block packing_block{kernels::pack_threads, 0, 3};

KernelText packing_text(const Part& body, DType source, const PackedRun& run) {
  return KernelText(body)
      .type("Source", source)
      .type("Element", run.element)
      .constant("unit", run.unit())
      .constant("splits_floats", run.makes_pieces);
}

double packing_microseconds(std::size_t bytes, const GpuProperties& gpu) {
  return 2.4 + 2.9 * static_cast<double>(bytes) / gpu.memory_bytes_per_microsecond;
}

}  // namespace

ImagePacking ImagePacking::of_input(ConvProblem& problem, int64_t groups, PackedRun run) {
  // Samples that a stride skips are left out.
  for (ConvAxis& axis : problem.axes) {
    if (axis.taps > 1 || axis.spacing > 1 || is_padded(axis)) continue;
    move(problem.input, std::exchange(axis.origin, 0) * axis.input_stride);
    axis.input_stride *= std::exchange(axis.stride, 1);
    axis.input = axis.output;
  }
  ImagePacking copy(problem.input, along_axes(problem.batch, problem, &ConvAxis::input),
                    along_axes(problem.input.outer_stride, problem, &ConvAxis::input_stride),
                    groups, problem.groups * problem.channels / groups, run);
  // Broadcast axes stay so.
  for (int i = 0; i < 4; ++i) {
    if (copy.strides_[i] == 0) copy.shape_[i] = 1;
  }
  copy.point_at_copy(problem, problem.input, &ConvAxis::input_stride);
  return copy;
}

ImagePacking ImagePacking::of_out(ConvProblem& problem, int64_t groups, PackedRun run) {
  const ImagePacking copy(problem.out, pixel_shape(problem), out_pixel_strides(problem), groups,
                          problem.groups * problem.filters / groups, run);
  copy.point_at_copy(problem, problem.out, &ConvAxis::out_stride);
  return copy;
}

void ImagePacking::point_at_copy(ConvProblem& problem, ConvArray& array,
                                 int64_t ConvAxis::*stride) const {
  const Dims strides = stored_strides();
  const auto along = [&](int axis) { return shape_[axis] == 1 ? 0 : strides[axis]; };
  array = {nullptr, run_.element, along(0), 1};
  for (int i = 0; i < 3; ++i) problem.axes[i].*stride = along(i + 1);
}

Dims ImagePacking::stored_strides() const {
  const int64_t row = groups_ * run_.stored();
  return {round_up(shape_[1] * shape_[2] * shape_[3] * row, 8), shape_[2] * shape_[3] * row,
          shape_[3] * row, row};
}

std::size_t ImagePacking::bytes() const {
  return shape_[0] * stored_strides()[0] * size_of(run_.element);
}

double ImagePacking::microseconds(const GpuProperties& gpu) const {
  return packing_microseconds(bytes(), gpu);
}

void* ImagePacking::launch(Queue& queue) const {
  constexpr int run = kernels::pack_thread_rows;
  Dims shape{shape_[1], shape_[2], shape_[3]};
  Dims strides{strides_[1], strides_[2], strides_[3]};
  join_axes(shape, {&strides});
  const int last = shape.size() - 1;
  // Where pixels lie closer than channels, most lanes go down the rows. Two still fill a sector.
  const bool channels_first = last >= 0 && std::abs(from_.channel_stride) > std::abs(strides[last]);
  Dims counts = joined_dims(strides, {from_.outer_stride, from_.channel_stride});
  if (channels_first) counts[last] = shape[last];
  const bool adjacent_rows =
      channels_first && strides[last] == 1 && in_whole_units(from_.data, from_.dtype, counts, run);

  const int64_t rows = element_count(shape);
  const int64_t units = groups_ * run_.padded / run_.unit();
  int lane_bits = std::min<int>(std::bit_width<uint64>(units - 1), adjacent_rows    ? 2
                                                                   : channels_first ? 1
                                                                                    : 5);
  constexpr int tile_units = kernels::pack_threads * run;
  while (1 << lane_bits < std::min<int64_t>(units, kernels::pack_threads) &&
         tile_units >> (lane_bits + 1) >= rows) {
    ++lane_bits;
  }
  const kernels::DenseWork work{.rows = rows,
                                .columns = units,
                                .matrices = shape_[0],
                                .tile_rows = tile_units >> lane_bits,
                                .tile_columns = 1 << lane_bits};
  const kernels::PackChannelsParams params{.from = from_.data,
                                           .to = queue.scratch(bytes()),
                                           .from_stride = from_.outer_stride,
                                           .to_stride = stored_strides()[0],
                                           .rows = flat_layout(shape, strides),
                                           .row_count = rows,
                                           .channel_stride = from_.channel_stride,
                                           .channels = static_cast<int>(channels_),
                                           .padded = static_cast<int>(run_.padded),
                                           .groups = static_cast<int>(groups_),
                                           .lane_bits = lane_bits,
                                           .scheduler = {work, {}}};
  const auto describe = [&] {
    return packing_text({"PackChannels", "kernels/conv/pack_channels.cuh"}, from_.dtype, run_)
        .constant("adjacent_rows", adjacent_rows);
  };
  queue.launch(describe, packing_block, work.tiles(), params);
  return params.to;
}

int64_t FilterPacking::pitch() const {
  return is_depthwise() ? round_up(columns(), columns() > 32 ? 32 : 2)
                        : round_up(phases.windows.taps() * run.stored(), 16 / size_of(run.element));
}

std::size_t FilterPacking::bytes() const {
  return (is_depthwise() ? phases.windows.taps() : columns()) * pitch() * size_of(run.element);
}

double FilterPacking::microseconds(const GpuProperties& gpu) const {
  return packing_microseconds(bytes(), gpu);
}

void* FilterPacking::launch(Queue& queue) const {
  const auto& [outer, middle, inner] = phases.windows.axes;
  const int64_t samples = phases.windows.taps();
  const int64_t units = run.padded / run.unit();
  const int lane_bits = std::min<int>(std::bit_width<uint64>(units - 1), 3);
  const kernels::PackFiltersParams params{
      .from = given.weight.data,
      .to = queue.scratch(bytes()),
      .columns = phases.columns(given.groups / joined, given.filters * joined),
      .window = radices(outer.taps, middle.taps, inner.taps),
      .group_filters = divisor(given.filters),
      .joined = static_cast<uint32>(joined),
      .channels = static_cast<int>(given.channels),
      .padded = static_cast<int>(run.padded),
      .group_stride = given.weight_group_stride,
      .filter_stride = given.weight.outer_stride,
      .channel_stride = given.weight.channel_stride,
      .tap_strides = {given.axes[0].weight_stride, given.axes[1].weight_stride,
                      given.axes[2].weight_stride},
      .to_column_stride = is_depthwise() ? 1 : pitch(),
      .to_sample_stride = is_depthwise() ? pitch() : run.stored(),
      .lane_bits = lane_bits,
      .lanes_apart = lane_bits == 3 && given.weight.channel_stride != 1,
      .samples_first = !is_depthwise() && std::abs(given.weight.outer_stride) != 1,
      .column_count = static_cast<uint32>(columns()),
      .sample_count = static_cast<uint32>(samples)};
  const auto describe = [&] {
    return packing_text({"PackFilters", "kernels/conv/pack_filters.cuh"}, given.weight.dtype, run);
  };
  const int64_t threads =
      columns() * samples * ceil_div<int64_t>(units, kernels::pack_thread_rows << lane_bits)
      << lane_bits;
  queue.launch(describe, packing_block, ceil_div<int64_t>(threads, kernels::pack_threads), params);
  return params.to;
}

}  // namespace wootz::detail::cuda
