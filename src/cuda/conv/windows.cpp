#include "cuda/conv/windows.h"

#include "ops/broadcast.h"

namespace wootz::detail::cuda {

using std::int64_t;

kernels::Radices radices(int64_t outer, int64_t middle, int64_t inner) {
  return {{divisor(outer), divisor(middle), divisor(inner)}};
}

std::optional<int64_t> pixel_stride(const ConvProblem& problem) {
  return even_stride(pixel_shape(problem), out_pixel_strides(problem));
}

std::optional<int64_t> tap_stride(const ConvProblem& problem) {
  const auto stride = even_stride(along_axes(1, problem, &ConvAxis::taps),
                                  along_axes(0, problem, &ConvAxis::weight_stride));
  return stride && std::abs(*stride) <= 1 << 30 ? stride : std::nullopt;
}

ConvArray first_corner(const ConvProblem& problem) {
  ConvArray input = problem.input;
  for (const ConvAxis& axis : problem.axes) move(input, axis.origin * axis.input_stride);
  return input;
}

Dims corner_strides(const ConvProblem& problem) {
  Dims strides{problem.input.outer_stride};
  for (const ConvAxis& axis : problem.axes)
    strides.push_back(axis.output > 1 ? axis.stride * axis.input_stride : 0);
  return strides;
}

int64_t samples_read(const ConvProblem& problem) {
  int64_t count = problem.batch;
  for (const ConvAxis& axis : problem.axes) count *= std::min(axis.input, axis.output * axis.taps);
  return count;
}

std::vector<int> joinings(const ConvProblem& problem) {
  std::vector<int> counts;
  for (const int width : {16, 32, 64}) {
    const int count = joining(problem, width);
    if (counts.empty() || count > counts.back()) counts.push_back(count);
  }
  return counts;
}

int joining(const ConvProblem& problem, int width) {
  auto count =
      static_cast<int>(std::max<int64_t>(width / std::max(problem.channels, problem.filters), 1));
  while (problem.groups % count != 0) --count;
  return count;
}

bool has_whole_units(const ConvProblem& problem, const ConvArray& array, int64_t ConvAxis::*stride,
                     int64_t run, int64_t unit) {
  Dims counts = along_axes(array.outer_stride, problem, stride);
  counts.push_back(run);
  return array.channel_stride == 1 && in_whole_units(array.data, array.dtype, counts, unit);
}

kernels::Windows windows_of(const ConvProblem& problem, int64_t unit, int run, int walk) {
  const auto& axes = problem.axes;
  kernels::Windows windows{
      .pixels = radices(axes[0].output, ceil_div<int64_t>(axes[1].output, walk),
                        ceil_div<int64_t>(axes[2].output, run)),
      .axes = {},
      .image_stride = problem.input.outer_stride / unit};
  for (int i = 0; i < 3; ++i) {
    const ConvAxis& axis = axes[i];
    windows.axes[i] = {.samples = axis.input,
                       .origin = axis.origin,
                       .stride = axis.stride,
                       .dilation = axis.dilation,
                       .sample_stride = axis.input_stride / unit,
                       .taps = static_cast<int>(axis.taps),
                       .is_padded = is_padded(axis)};
  }
  return windows;
}

kernels::PixelLayout pixel_layout(const ConvProblem& problem) {
  const Dims shape = pixel_shape(problem);
  const Dims strides = out_pixel_strides(problem);
  return {radices(shape[1], shape[2], shape[3]), {strides[0], strides[1], strides[2], strides[3]}};
}

kernels::ImageOperand image_operand(const ConvProblem& problem, int64_t unit) {
  return {.data = problem.input.data,
          .windows = windows_of(problem, unit),
          .depth = depth_radices(problem, problem.channels / unit),
          .group_stride = problem.channels / unit,
          .pixels = static_cast<uint32>(problem.pixels())};
}

kernels::MappedImage mapped_image(const ConvProblem& problem, int rows, int64_t tap_blocks) {
  Im2colLayout layout = im2col_layout(problem).value();
  layout.pixels = rows;
  kernels::MappedImage image{};
  image.map = encode_tensor_map(layout);
  image.pixels = pixel_layout(problem).radices;
  image.depth = depth_radices(problem, tap_blocks);
  for (int i = 0; i < 3; ++i) {
    image.origins[i] = static_cast<int>(problem.axes[i].origin);
    image.strides[i] = static_cast<int>(problem.axes[i].stride);
    image.dilations[i] = static_cast<int>(problem.axes[i].dilation);
  }
  image.axes = static_cast<int>(layout.rank) - 2;
  image.group_channels = static_cast<int>(problem.channels);
  image.blocks = static_cast<int>(problem.taps() * tap_blocks);
  return image;
}

kernels::Radices depth_radices(const ConvProblem& problem, int64_t per_tap) {
  return radices(problem.axes[1].taps, problem.axes[2].taps, per_tap);
}

bool fits_masks(const ConvProblem& problem) {
  int64_t bits = 0;
  int64_t reach = problem.channels + (problem.batch - 1) * problem.input.outer_stride;
  bool ascends = problem.input.outer_stride >= 0;
  for (const ConvAxis& axis : problem.axes) {
    if (is_padded(axis)) bits += axis.taps;
    reach += (axis.input - 1) * axis.input_stride;
    ascends = ascends && axis.input_stride >= 0;
  }
  // A piece has at least four elements.
  return bits < 32 && ascends && reach < int64_t{4} << 32;
}

std::optional<Im2colLayout> im2col_layout(const ConvProblem& problem) {
  const auto is_used = [](const ConvAxis& axis) {
    return axis.input > 1 || axis.output > 1 || axis.taps > 1 || axis.origin != 0;
  };
  const int axes = is_used(problem.axes[0]) ? 3 : is_used(problem.axes[1]) ? 2 : 1;
  // The corners and the shifts of all axes share 16 bits each.
  const int64_t half_range = int64_t{1} << (16 / axes - 1);
  const int64_t size = size_of(problem.input.dtype);
  Im2colLayout layout{.data = problem.input.data,
                      .element_bytes = static_cast<int>(size),
                      .rank = static_cast<unsigned>(axes) + 2,
                      .extents = {static_cast<std::uint64_t>(problem.groups * problem.channels)}};
  const auto set_axis = [&](int index, int64_t extent, int64_t stride) {
    layout.extents[index + 1] = extent;
    // An axis of one element has no stride, but the map must name a valid one.
    layout.stride_bytes[index] = extent > 1 ? stride * size : 16;
    return extent == 1 || (stride > 0 && stride < int64_t{1} << 38 && extent < 1 << 30);
  };
  for (int i = 0; i < axes; ++i) {
    const ConvAxis& axis = problem.axes[2 - i];
    const int64_t upper = axis.origin + (axis.output - 1) * axis.stride - (axis.input - 1);
    if (!set_axis(i, axis.input, axis.input_stride) || axis.stride > 8 ||
        std::min(axis.origin, upper) < -half_range || std::max(axis.origin, upper) >= half_range ||
        axis.reach() >= 2 * half_range) {
      return std::nullopt;
    }
    layout.lower[i] = static_cast<int>(axis.origin);
    layout.upper[i] = static_cast<int>(upper);
    layout.steps[i + 1] = static_cast<std::uint32_t>(axis.stride);
  }
  if (!set_axis(axes, problem.batch, problem.input.outer_stride)) return std::nullopt;
  return layout;
}

}  // namespace wootz::detail::cuda
