#include "cpu/dense_copy.h"

#include <cstring>
#include <utility>

#include "cpu/plan.h"
#include "cpu/threads.h"
#include "ops/broadcast.h"

namespace wootz::detail::cpu {
namespace {

/// A transposition reads and writes whole cache lines if it moves this many rows at a time.
constexpr Index band_rows = 32;

// Vectors of 16 bytes need no instruction set of their own.
using Words = std::uint32_t __attribute__((vector_size(16)));
using Halves = std::uint16_t __attribute__((vector_size(16)));

std::array<Words, 2> zip(Words x, Words y) {
  return {__builtin_shufflevector(x, y, 0, 4, 1, 5), __builtin_shufflevector(x, y, 2, 6, 3, 7)};
}

std::array<Halves, 2> zip(Halves x, Halves y) {
  return {__builtin_shufflevector(x, y, 0, 8, 1, 9, 2, 10, 3, 11),
          __builtin_shufflevector(x, y, 4, 12, 5, 13, 6, 14, 7, 15)};
}

template <class T>
constexpr int square_side = 16 / sizeof(T);

template <class T>
void transpose_square(const T* source, Index source_stride, T* target, Index target_stride) {
  constexpr int side = square_side<T>;
  std::array<std::conditional_t<side == 4, Words, Halves>, side> lines;
  for (int i = 0; i < side; ++i) std::memcpy(&lines[i], source + i * source_stride, 16);
  for (int done = 1; done < side; done *= 2) {
    const auto old = lines;
    for (int i = 0; i < side / 2; ++i) {
      const auto [low, high] = zip(old[i], old[i + side / 2]);
      lines[2 * i] = low;
      lines[2 * i + 1] = high;
    }
  }
  for (int i = 0; i < side; ++i) std::memcpy(target + i * target_stride, &lines[i], 16);
}

template <class T>
void copy_band(const Block& band, Index rows, Index columns, T* target, Index stride) {
  const T* const source = static_cast<const T*>(band.data);
  if (band.column_stride == 1) {
    for (Index row = 0; row < rows; ++row) {
      std::memcpy(target + row * stride, source + row * band.row_stride, columns * sizeof(T));
    }
    return;
  }
  constexpr Index side = square_side<T>;
  if (band.row_stride == 1 && rows >= side && columns >= side) {
    // The last square of each direction overlaps its neighbour.
    for (Index next_column = 0; next_column < columns; next_column += side) {
      const Index column = std::min(next_column, columns - side);
      for (Index next_row = 0; next_row < rows; next_row += side) {
        const Index row = std::min(next_row, rows - side);
        transpose_square(source + row + column * band.column_stride, band.column_stride,
                         target + row * stride + column, stride);
      }
    }
    return;
  }
  const auto copy = [&](Index row, Index column) {
    target[row * stride + column] = source[row * band.row_stride + column * band.column_stride];
  };
  if (columns < side) {
    for (Index column = 0; column < columns; ++column) {
      for (Index row = 0; row < rows; ++row) copy(row, column);
    }
    return;
  }
  for (Index row = 0; row < rows; ++row) {
    for (Index column = 0; column < columns; ++column) copy(row, column);
  }
}

/// The axis whose rows make a band with the last one: one that can be transposed, or else the
/// innermost that fills a band, or else the longest.
int axis_of_rows(const Dims& shape, const Dims& strides) {
  const int last = shape.size() - 1;
  const auto merit = [&](int axis) {
    return strides[axis] == 1 && shape[axis] >= 8
               ? 2 * band_rows
               : std::min(shape[axis] * shape[last], 8 * band_rows) / 8;
  };
  int best = last - 1;
  for (int axis = best - 1; axis >= 0; --axis) best = merit(axis) > merit(best) ? axis : best;
  return best;
}

}  // namespace

DenseCopy::DenseCopy(const ConstView& source, const Machine& machine)
    : block_(element_count(source.shape) * size_of(source.dtype)) {
  Dims shape = source.shape;
  Dims strides = source.strides;
  join_axes(shape, {&strides});
  while (shape.size() < 2) {
    shape = shape.empty() ? Dims{1} : Dims{1, shape[0]};
    strides = strides.empty() ? Dims{0} : Dims{0, strides[0]};
  }
  Dims target_strides = row_major_strides(shape);
  const int last = shape.size() - 1;
  const int axis = axis_of_rows(shape, strides);
  const Index rows = shape[axis];
  const Index columns = std::exchange(shape[last], 1);
  const Index stride = target_strides[axis];
  const Block matrix{const_cast<void*>(source.data), source.dtype, strides[axis], strides[last]};
  const Index height = band_rows * ceil_div(band_rows, columns);
  // What remains counts the bands.
  shape[axis] = ceil_div(rows, height);
  strides[axis] *= height;
  target_strides[axis] *= height;
  const Index bands_inside = row_major_strides(shape)[axis];
  const int workers = useful_workers(element_count(source.shape), machine);
  parallel_for(element_count(shape), workers, [&](Index task, int /*worker*/) {
    const Block band = matrix.moved(offset_of(shape, strides, task));
    const Index count = std::min(height, rows - task / bands_inside % shape[axis] * height);
    const Index done = offset_of(shape, target_strides, task);
    if (size_of(source.dtype) == 4) {
      copy_band(band, count, columns, static_cast<std::uint32_t*>(data()) + done, stride);
    } else {
      copy_band(band, count, columns, static_cast<std::uint16_t*>(data()) + done, stride);
    }
  });
}

}  // namespace wootz::detail::cpu
