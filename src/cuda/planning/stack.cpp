#include "cuda/planning/stack.h"

#include <cstdlib>
#include <numeric>
#include <utility>

#include "ops/broadcast.h"

namespace wootz::detail::cuda {

Stack::Stack(const Matrices& matrices, std::int64_t rows, std::int64_t columns, const Dims& batch)
    : array{matrices.data, matrices.row_stride, matrices.column_stride, 0},
      dtype(matrices.dtype),
      rows(rows),
      columns(columns),
      steps(matrices.batch_strides) {
  for (const std::int64_t stride : steps) array.batch_stride = std::gcd(array.batch_stride, stride);
  for (int axis = 0; axis < steps.size(); ++axis) {
    if (steps[axis] == 0) continue;
    steps[axis] /= array.batch_stride;
    span += std::abs(steps[axis]) * (batch[axis] - 1);
    distinct *= batch[axis];
    ascending = ascending && steps[axis] > 0;
  }
  reach = span * array.batch_stride + rows * std::abs(array.row_stride);
}

Stack Stack::transposed() const {
  Stack other = *this;
  std::swap(other.rows, other.columns);
  std::swap(other.array.row_stride, other.array.column_stride);
  return other;
}

Dims Stack::distinct_shape(Dims batch) const {
  for (int axis = 0; axis < batch.size(); ++axis) {
    if (steps[axis] == 0) batch[axis] = 1;
  }
  return batch;
}

void Stack::pack_batch(const Dims& batch) {
  ascending = true;
  span = 1;
  for (int axis = batch.size() - 1; axis >= 0; --axis) {
    if (steps[axis] == 0) continue;
    steps[axis] = span;
    span *= batch[axis];
  }
}

bool Stack::row_major() const {
  if (array.column_stride == 1 || array.row_stride == 1) return array.column_stride == 1;
  if (columns == 1 || rows == 1) return columns == 1;  // Runs of one element are contiguous.
  return std::abs(array.column_stride) <= std::abs(array.row_stride);
}

bool Stack::aligned_rows(std::int64_t bytes) const {
  const std::int64_t elements = bytes / size_of(dtype);
  return contiguous_rows() && reinterpret_cast<std::uintptr_t>(array.data) % bytes == 0 &&
         array.row_stride % elements == 0 && array.batch_stride % elements == 0;
}

bool Stack::fits_tensor_map() const {
  // Coordinates are 32-bit, and a tile may stick out by a cluster's width. Strides have 40 bits.
  constexpr std::int64_t extent_limit = (std::int64_t{1} << 31) - 4096;
  constexpr std::int64_t stride_limit = std::int64_t{1} << 38;
  return aligned_rows(16) && ascending && (rows == 1 || array.row_stride >= columns) &&
         std::max({rows, columns, span}) < extent_limit &&
         std::max(array.row_stride, array.batch_stride) < stride_limit;
}

bool Stack::repeats() const {
  return (rows > 1 && array.row_stride == 0) || (columns > 1 && array.column_stride == 0);
}

double Stack::bytes() const {
  return static_cast<double>(distinct * size_of(dtype)) *
         static_cast<double>(array.row_stride == 0 ? 1 : rows) *
         static_cast<double>(array.column_stride == 0 ? 1 : columns);
}

GemmStacks::GemmStacks(const GemmProblem& problem)
    : a(problem.a, problem.m, problem.k, problem.batch),
      b(problem.b.transposed(), problem.n, problem.k, problem.batch),
      c(problem.c, problem.m, problem.n, problem.batch),
      out(problem.out, problem.m, problem.n, problem.batch) {}

TiledLayout tiled(const Stack& stack, int box_rows, int box_bytes) {
  const std::int64_t size = size_of(stack.dtype);
  // An axis of one element has no stride, but the map must name a valid one.
  const std::int64_t row_bytes = stack.rows > 1 ? stack.array.row_stride * size : 16;
  const std::int64_t batch_bytes = stack.span > 1 ? stack.array.batch_stride * size : 16;
  const auto wide = [](std::int64_t value) { return static_cast<std::uint64_t>(value); };
  return {.data = stack.array.data,
          .element_bytes = static_cast<int>(size),
          .extents = {wide(stack.columns), wide(stack.rows), wide(stack.span)},
          .stride_bytes = {wide(row_bytes), wide(batch_bytes)},
          .box = {static_cast<std::uint32_t>(box_bytes / size),
                  static_cast<std::uint32_t>(box_rows), 1}};
}

bool in_whole_units(const void* data, DType dtype, const Dims& counts, std::int64_t unit) {
  auto bits = static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(data)) / size_of(dtype);
  for (const std::int64_t count : counts) bits |= count;
  return (bits & (unit - 1)) == 0;
}

kernels::FlatLayout flat_layout(Dims shape, Dims strides) {
  join_axes(shape, {&strides});  // Each axis costs the device a division.
  kernels::FlatLayout layout{};
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    layout.axes[layout.rank++] = {static_cast<uint64>(shape[axis]), strides[axis]};
  }
  return layout;
}

kernels::BatchAxes batch_axes(const Dims& batch, const Stack& a, const Stack& b, const Stack& c,
                              const Stack& out) {
  kernels::BatchAxes axes{};
  static_assert(std::size(axes.axes) == max_rank - 2);
  for (int axis = batch.size() - 1; axis >= 0; --axis) {
    if (batch[axis] == 1) continue;
    axes.axes[axes.rank++] = {static_cast<uint64>(batch[axis]),
                              {a.steps[axis], b.steps[axis], c.steps[axis], out.steps[axis]}};
  }
  return axes;
}

}  // namespace wootz::detail::cuda
