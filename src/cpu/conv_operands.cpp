#include "cpu/conv_operands.h"

#include <cstdlib>

#include "cpu/dense_copy.h"
#include "ops/broadcast.h"

namespace wootz::detail::cpu {
namespace {

Index widest_stride(const Axes& axes) {
  Index widest = 0;
  for (int i = 0; i < axes.shape.size(); ++i) {
    if (axes.shape[i] > 1) widest = std::max(widest, std::abs(axes.strides[i]));
  }
  return widest;
}

Axes steps_by_channels(const ConvProblem& problem) {
  return {along_axes(problem.channels, problem, &ConvAxis::taps),
          along_axes(problem.weight.channel_stride, problem, &ConvAxis::weight_stride)};
}

bool is_trivial(const ConvAxis& axis) { return axis.output == 1 && axis.taps == 1; }

/// One channel, whose first axis runs through the planes of all. That axis must be free.
ConvProblem with_planes_as_taps(ConvProblem problem) {
  problem.axes[0] = {.input = problem.channels,
                     .taps = problem.channels,
                     .input_stride = problem.input.channel_stride,
                     .weight_stride = problem.weight.channel_stride};
  problem.channels = 1;
  return problem;
}

Windows windows_of(const ConvProblem& problem, bool along_pixels) {
  const auto& [z, y, x] = problem.axes;
  const ConvArray& input = problem.input;
  // With one channel, the steps of a window are its taps, at whatever stride they have.
  const Index channel_stride =
      problem.channels == 1 && !along_pixels ? x.input_stride : input.channel_stride;
  const bool taps_continue = x.dilation == 1 && x.input_stride == problem.channels * channel_stride;
  return {.axes = {z, y, x},
          .image_stride = input.outer_stride,
          .channels = problem.channels,
          .channel_stride = channel_stride,
          .along_pixels = along_pixels,
          .line_taps = taps_continue ? x.taps : 1,
          .rows_continue = rows_continue(y, x)};
}

}  // namespace

std::optional<Index> Axes::stride() const { return even_stride(shape, strides); }

Nest nest_of(Axes axes) {
  join_axes(axes.shape, {&axes.strides});
  Nest nest;
  std::reverse_copy(axes.shape.begin(), axes.shape.end(), nest.extents);
  std::reverse_copy(axes.strides.begin(), axes.strides.end(), nest.strides);
  return nest;
}

Matrices as_matrices(Passes& passes, const ConvArray& array, const Axes& batch, const Axes& rows,
                     const Axes& columns, const Machine& machine) {
  if (array.data == nullptr || rows.count() == 0) return {array.data, array.dtype, 0, 0, {0}};
  const auto is_near = [](std::optional<Index> stride) { return stride == 0 || stride == 1; };
  if (rows.stride() && columns.stride() && (is_near(rows.stride()) || is_near(columns.stride()))) {
    return {array.data, array.dtype, *rows.stride(), *columns.stride(), {*batch.stride()}};
  }
  // The outer side stays so, and elements move only a short way.
  if (widest_stride(columns) > widest_stride(rows)) {
    return as_matrices(passes, array, batch, columns, rows, machine).transposed();
  }
  ConstView source{array.data, array.dtype, {}};
  Dims counts;
  for (const Axes* axes : {&batch, &rows, &columns}) {
    // What is broadcast stays so.
    const bool varies = widest_stride(*axes) > 0;
    counts.push_back(varies ? axes->count() : 1);
    for (int i = 0; varies && i < axes->shape.size(); ++i) {
      source.shape.push_back(axes->shape[i]);
      source.strides.push_back(axes->strides[i]);
    }
  }
  const Dims strides = strides_of({.shape = counts});
  return {passes.make<DenseCopy>(source, machine).data(),
          array.dtype,
          strides[1],
          strides[2],
          {strides[0]}};
}

Axes out_pixels(const ConvProblem& problem) {
  return {along_axes(problem.batch, problem, &ConvAxis::output),
          along_axes(problem.out.outer_stride, problem, &ConvAxis::out_stride)};
}

Axes steps_by_taps(const ConvProblem& problem) {
  const auto& [z, y, x] = problem.axes;
  return {{z.taps, y.taps, x.taps, problem.channels},
          {z.weight_stride, y.weight_stride, x.weight_stride, problem.weight.channel_stride}};
}

ConvProblem with_long_rows(ConvProblem problem) {
  auto& axes = problem.axes;
  for (int i = 0; i < 2 && is_trivial(axes[2]); ++i) axes = {axes[2], axes[0], axes[1]};
  return problem;
}

ConvProblem with_out_as_input(ConvProblem problem) {
  problem.input = problem.out;
  problem.channels = problem.filters;
  for (ConvAxis& axis : problem.axes) {
    axis = {.input = axis.output,
            .output = axis.output,
            .input_stride = axis.out_stride,
            .out_stride = axis.out_stride};
  }
  return problem;
}

std::optional<Matrices> as_it_lies(const ConvProblem& problem) {
  ConvArray input = problem.input;
  Axes pixels{along_axes(problem.batch, problem, &ConvAxis::output),
              along_axes(input.outer_stride, problem, &ConvAxis::input_stride)};
  for (int i = 0; i < 3; ++i) {
    const ConvAxis& axis = problem.axes[i];
    if (axis.taps != 1 || is_padded(axis)) return std::nullopt;
    pixels.strides[i + 1] *= axis.stride;
    move(input, axis.origin * axis.input_stride);
  }
  const auto stride = pixels.stride();
  if (!stride || (*stride > 1 && input.channel_stride > 1)) return std::nullopt;
  return Matrices{input.data,
                  input.dtype,
                  *stride,
                  input.channel_stride,
                  {problem.channels * input.channel_stride}};
}

Unfolded unfold(const ConvProblem& phase, bool pixels_are_rows) {
  const ConvArray& input = phase.input;
  if (!phase.has_terms()) return {{input.data, input.dtype, 0, 1, {0}}, {}, steps_by_taps(phase)};
  if (const auto matrices = as_it_lies(phase)) return {*matrices, {}, steps_by_taps(phase)};
  ConvProblem problem = with_long_rows(phase);
  const ConvAxis& z = problem.axes[0];
  const ConvAxis& x = problem.axes[2];
  const bool has_planes = problem.channels == 1
                              ? std::abs(x.input_stride) <= 2
                              : std::abs(x.input_stride) < std::abs(input.channel_stride);
  // Past a stride of 2, a row of taps is read faster than a row of pixels. So it is if those would
  // have to be transposed.
  const bool prefers_taps =
      x.stride > 2 || (pixels_are_rows && problem.channels == 1 && x.input_stride == 1);
  const bool has_rows_of_taps = prefers_taps && x.taps > 2 && x.dilation == 1 &&
                                (problem.channels == 1 || (is_trivial(z) && z.origin == 0));
  if (has_planes && has_rows_of_taps && problem.channels > 1)
    problem = with_planes_as_taps(problem);
  const bool along_pixels = has_planes && !has_rows_of_taps;
  return {{input.data,
           input.dtype,
           along_pixels ? 1 : 0,
           along_pixels ? 0 : 1,
           {phase.channels * input.channel_stride}},
          windows_of(problem, along_pixels),
          along_pixels ? steps_by_channels(problem) : steps_by_taps(problem)};
}

}  // namespace wootz::detail::cpu
