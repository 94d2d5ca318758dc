#include "cpu/dense_copy.h"

#include <cstring>

#include "cpu/plan.h"
#include "cpu/threads.h"
#include "ops/broadcast.h"

namespace wootz::detail::cpu {
namespace {

/// A transposition reads and writes whole cache lines if it moves this many rows at a time.
constexpr Index band_rows = 32;

template <class T>
void copy_band(const Block& band, Index rows, Index columns, T* target) {
  const T* const source = static_cast<const T*>(band.data);
  if (band.column_stride == 1) {
    for (Index row = 0; row < rows; ++row) {
      std::memcpy(target + row * columns, source + row * band.row_stride, columns * sizeof(T));
    }
    return;
  }
  // Channels a power of two apart share a cache set, so few are open at a time.
  constexpr Index open_columns = 8;
  for (Index first = 0; first < columns; first += open_columns) {
    const Index end = std::min(first + open_columns, columns);
    for (Index row = 0; row < rows; ++row) {
      for (Index column = first; column < end; ++column) {
        target[row * columns + column] =
            source[row * band.row_stride + column * band.column_stride];
      }
    }
  }
}

}  // namespace

DenseCopy::DenseCopy(const ConstView& source, const Machine& machine)
    : memory_(new std::byte[element_count(source.shape) * size_of(source.dtype)]) {
  Dims shape = source.shape;
  Dims strides = source.strides;
  join_axes(shape, {&strides});
  const auto take_last_axis = [&] {
    if (shape.empty()) return std::pair<Index, Index>(1, 0);
    const int last = shape.size() - 1;
    const std::pair axis(shape[last], strides[last]);
    shape.erase(last);
    strides.erase(last);
    return axis;
  };
  const auto columns = take_last_axis();
  const auto rows = take_last_axis();
  const Block matrix{const_cast<void*>(source.data), source.dtype, rows.second, columns.second};
  const Index bands = ceil_div(rows.first, band_rows);
  const int workers = useful_workers(element_count(source.shape), machine);
  parallel_for(element_count(shape) * bands, workers, [&](Index task, int /*worker*/) {
    const Index row = take_coordinate(task, bands) * band_rows;
    const Block band = matrix.moved(offset_of(shape, strides, task)).at(row, 0);
    const Index count = std::min(band_rows, rows.first - row);
    const Index done = (task * rows.first + row) * columns.first;
    if (source.dtype == DType::float32) {
      copy_band(band, count, columns.first, static_cast<float*>(data()) + done);
    } else {
      copy_band(band, count, columns.first, static_cast<std::uint16_t*>(data()) + done);
    }
  });
}

}  // namespace wootz::detail::cpu
