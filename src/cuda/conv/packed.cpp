#include "cuda/conv/packed.h"

#include <bit>
#include <tuple>

#include "cuda/conv/windows.h"

namespace wootz::detail::cuda {
namespace {

using std::int64_t;

constexpr Block packing_block{kernels::pack_threads, 0, 3};

void point_at_copy(const Packing& copy, ConvProblem& problem, ConvArray& array,
                   int64_t ConvAxis::*stride) {
  const Dims strides = copy.stored_strides();
  const auto along = [&](int axis) { return copy.shape[axis] == 1 ? 0 : strides[axis]; };
  array = {nullptr, copy.element, along(0), 1};
  for (int i = 0; i < 3; ++i) problem.axes[i].*stride = along(i + 1);
}

}  // namespace

int Packing::unit() const { return size_of(element) == 4 || padded == 4 ? 4 : 8; }

Dims Packing::stored_strides() const {
  const int64_t row = groups * stored();
  return {round_up(shape[1] * shape[2] * shape[3] * row, 8), shape[2] * shape[3] * row,
          shape[3] * row, row};
}

std::size_t Packing::bytes() const { return shape[0] * stored_strides()[0] * size_of(element); }

double Packing::microseconds(const GpuProperties& gpu) const {
  return 2 + 2.5 * static_cast<double>(bytes()) / gpu.memory_bytes_per_microsecond;
}

Kernel Packing::kernel(Queue& queue) const {
  const auto describe = [&] {
    return KernelText({"PackChannels", "kernels/conv/pack_channels.cuh"})
        .type("Source", from.dtype)
        .type("Element", element)
        .constant("unit", unit())
        .constant("splits_floats", makes_pieces);
  };
  return queue.next_kernel(describe, packing_block);
}

void Packing::launch(const Kernel& kernel, void* to, const Queue& queue) const {
  const int64_t rows = shape[1] * shape[2] * shape[3];
  const int64_t units = groups * padded / unit();
  // Where pixels lie closer than channels, most lanes go down the rows. Two still fill a sector.
  const bool channels_first = shape[3] > 1 && std::abs(from.channel_stride) > std::abs(strides[3]);
  int lane_bits = std::min<int>(std::bit_width<uint64>(units - 1), channels_first ? 1 : 5);
  constexpr int tile_units = kernels::pack_threads * kernels::pack_thread_rows;
  while (1 << lane_bits < std::min<int64_t>(units, kernels::pack_threads) &&
         tile_units >> (lane_bits + 1) >= rows) {
    ++lane_bits;
  }
  const kernels::DenseWork work{rows, units, shape[0], tile_units >> lane_bits, 1 << lane_bits};
  kernels::PackParams params{
      .from = from.data,
      .to = to,
      .from_stride = from.outer_stride,
      .to_stride = stored_strides()[0],
      .rows = flat_layout({shape[1], shape[2], shape[3]}, {strides[1], strides[2], strides[3]}),
      .row_count = rows,
      .channel_stride = from.channel_stride,
      .channels = static_cast<int>(channels),
      .padded = static_cast<int>(padded),
      .groups = static_cast<int>(groups),
      .filters = static_cast<uint32>(filters),
      .joined = static_cast<uint32>(joined),
      .lane_bits = lane_bits,
      .scheduler = {work, {}}};
  kernel.launch(queue.shape(packing_block, work.tiles()), queue.context.stream, &params);
}

bool Packing::matches(const Packing& other) const {
  const auto key = [](const Packing& p) {
    return std::tie(p.from.data, p.shape, p.element, p.makes_pieces, p.groups, p.padded);
  };
  return key(*this) == key(other);
}

Packed::Packed(const ConvProblem& given, const ConvPlan& plan) : problem(given) {
  plan.loop == Loop::own ? pack_for_depthwise() : pack_for_product(plan);
}

void Packed::pack_input(DType element, bool makes_pieces, int64_t groups, int64_t padded) {
  input = {.from = problem.input,
           .shape = along_axes(problem.batch, problem, &ConvAxis::input),
           .strides = along_axes(problem.input.outer_stride, problem, &ConvAxis::input_stride),
           .element = element,
           .makes_pieces = makes_pieces,
           .groups = groups,
           .channels = problem.groups * problem.channels / groups,
           .padded = padded};
  // Broadcast axes stay so.
  for (int i = 0; i < 4; ++i) {
    if (input->strides[i] == 0) input->shape[i] = std::min<int64_t>(input->shape[i], 1);
  }
  point_at_copy(*input, problem, problem.input, &ConvAxis::input_stride);
}

void Packed::pack_for_depthwise() {
  if (std::abs(problem.input.channel_stride) > 1 && problem.groups > 4) {
    pack_input(problem.input.dtype, false, 1, round_up(problem.groups, 8));
  }
  // The filters become the channels of one image, so that neighbouring threads read neighbours.
  const ConvArray& filters = problem.weight;
  weight = {.from = {filters.data, filters.dtype, 0, filters.outer_stride},
            .shape = along_axes(1, problem, &ConvAxis::taps),
            .strides = along_axes(0, problem, &ConvAxis::weight_stride),
            .element = DType::float32,
            .channels = problem.groups * problem.filters,
            .padded = round_up(problem.groups * problem.filters, 32)};
  point_at_copy(*weight, problem, problem.weight, &ConvAxis::weight_stride);
}

void Packed::pack_for_product(const ConvPlan& plan) {
  const bool is_hopper = plan.loop == Loop::hopper;
  const bool pieces = plan.makes_pieces();
  const DType element = plan.element(problem.input.dtype);
  const int64_t block = 128 / size_of(element);
  const int64_t unit = plan.piece_bytes / size_of(element);
  const int64_t groups = problem.groups / plan.joined;
  const int64_t channels = problem.channels * plan.joined;
  const int64_t padded_tap = round_up(channels, is_hopper || pieces ? block : unit);
  tap_depth = pieces ? 3 * padded_tap : padded_tap;

  if (pieces || plan.joined > 1 || problem.weight.dtype != element || channels != padded_tap ||
      !reads_filters(plan, block)) {
    weight = {.from = problem.weight,
              .shape = along_axes(problem.groups * problem.filters, problem, &ConvAxis::taps),
              .strides = along_axes(problem.weight.outer_stride, problem, &ConvAxis::weight_stride),
              .element = element,
              .makes_pieces = pieces,
              .channels = problem.channels,
              .padded = padded_tap,
              .filters = problem.filters,
              .joined = plan.joined};
    point_at_copy(*weight, problem, problem.weight, &ConvAxis::weight_stride);
  }

  // TMA gives zeros past the last channel, but not past a group's.
  const bool fills_zeros = is_hopper && groups == 1 && !pieces;
  const bool is_gathered = plan.has_patches() && unit == 4;
  const bool in_place =
      is_gathered ||
      (!pieces && problem.input.dtype == element && (fills_zeros || channels == padded_tap) &&
       has_whole_units(problem, problem.input, &ConvAxis::input_stride, 0, unit));
  if (!in_place)
    pack_input(element, pieces, groups, fills_zeros ? round_up(channels, 16) : padded_tap);
  problem.channels = in_place ? channels : input->stored();
  problem.groups = groups;
  problem.filters *= plan.joined;
}

/// Hopper's loader takes taps that lie whole K blocks apart, and the portable one dense filters.
bool Packed::reads_filters(const ConvPlan& plan, int64_t block) const {
  int64_t span = problem.channels;
  for (int i = 2; i >= 0; --i) {
    const ConvAxis& axis = problem.axes[i];
    const bool suits_loader =
        plan.loop == Loop::hopper ? axis.weight_stride % block == 0 : axis.weight_stride == span;
    if (axis.taps > 1 && !suits_loader) return false;
    span += (axis.taps - 1) * std::abs(axis.weight_stride);
  }
  return problem.weight.outer_stride >= span && problem.weight.outer_stride < 1 << 30 &&
         has_whole_units(problem, problem.weight, &ConvAxis::weight_stride, 0, block / 8);
}

}  // namespace wootz::detail::cuda
