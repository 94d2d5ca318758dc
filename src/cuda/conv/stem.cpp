#include "cuda/conv/stem.h"

#include "cuda/planning/stack.h"
#include "wootz/kernels/conv/pack_params.h"

namespace wootz::detail::cuda {
namespace {

using std::int64_t;

constexpr int cell_elements = 8;
constexpr int filter_rows = 8;  // Of a K block.

}  // namespace

bool Stem::suits(const ConvProblem& problem) {
  const auto& [depth, down, along] = problem.axes;
  const auto is_plain = [](const ConvAxis& axis) {
    return axis.dilation == 1 && axis.taps >= axis.stride &&
           std::max({axis.input, -axis.origin, last_sample(axis)}) < 1 << 24;
  };
  return is_half(problem.input.dtype) && problem.input.dtype == problem.weight.dtype &&
         problem.groups == 1 && !problem.has_spacing() && depth.output == 1 && depth.taps == 1 &&
         !is_padded(depth) && is_plain(down) && is_plain(along) && down.taps > 1 &&
         down.taps <= filter_rows && along.stride <= 2 &&
         along.stride * problem.channels <= cell_elements && Stem(problem).input_cells() < 1 << 28;
}

Stem::Stem(const ConvProblem& given)
    : problem(given), given_(given), rows_(last_sample(given.axes[1]) - given.axes[1].origin + 1) {
  auto& [depth, down, along] = problem.axes;
  const int64_t taps = ceil_div(along.taps, along.stride);
  constexpr int64_t tap_depth = filter_rows * cell_elements;
  depth = {};
  problem.channels = down.taps * cell_elements;
  down = {.input = down.output,
          .output = down.output,
          .input_stride = down.output > 1 ? down.stride * cell_elements : 0,
          .out_stride = down.out_stride};
  along = {.input = along.output + taps - 1,
           .output = along.output,
           .taps = taps,
           .input_stride = rows_ * cell_elements,
           .weight_stride = taps > 1 ? tap_depth : 0,
           .out_stride = along.out_stride};
  problem.input = {nullptr, given.input.dtype,
                   given.batch > 1 ? along.input * along.input_stride : 0, 1};
  problem.weight = {nullptr, given.weight.dtype, given.filters > 1 ? taps * tap_depth : 0, 1};
}

double Stem::microseconds(const GpuProperties& gpu) const {
  const double bytes = real(16 * input_cells() + 2 * given_.samples() * given_.channels);
  return 2 + 1.3 * bytes / gpu.memory_bytes_per_microsecond;
}

void Stem::launch(Queue& queue) {
  const auto& [depth, down, along] = given_.axes;
  const ConvAxis& cells = problem.axes[2];
  const auto narrow = [](int64_t value) { return static_cast<uint32>(value); };
  ConvArray input = given_.input;
  move(input, depth.origin * depth.input_stride);
  problem.input.data = queue.scratch(16 * input_cells());
  problem.weight.data = queue.scratch(16 * given_.filters * cells.taps * filter_rows);
  kernels::FoldParams params{
      .input = {input.data, problem.input.data, input.outer_stride, down.input_stride,
                along.input_stride, input.channel_stride, narrow(given_.batch), narrow(down.input),
                narrow(along.input), static_cast<int>(down.origin), static_cast<int>(along.origin),
                narrow(rows_), divisor(ceil_div<int64_t>(rows_, 4)), divisor(cells.input)},
      .weight = {given_.weight.data, problem.weight.data, given_.weight.outer_stride,
                 down.weight_stride, along.weight_stride, given_.weight.channel_stride,
                 narrow(given_.filters), narrow(down.taps), narrow(along.taps), 0, 0, filter_rows,
                 divisor(filter_rows / 4), divisor(cells.taps)},
      .channels = static_cast<int>(given_.channels),
      .input_blocks = 0};
  params.input_blocks = params.input.blocks();
  const auto describe = [&] {
    return KernelText({"FoldStem", "kernels/conv/fold_stem.cuh"})
        .constant("cell_columns", given_.axes[2].stride);
  };
  queue.launch(describe, {kernels::fold_threads, 0, 8},
               params.input_blocks + params.weight.blocks(), params);
}

}  // namespace wootz::detail::cuda
