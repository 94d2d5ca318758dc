#include "cpu/mask_table.h"

#include "cpu/halves.h"
#include "cpu/integers.h"

namespace wootz::detail::cpu {
namespace {

void read_row(const Matrices& mask, Index offset, std::span<float> factors) {
  const auto read = [&]<class T>(T, auto to_factor) {
    const T* source = static_cast<const T*>(mask.data) + offset;
    const Index stride = mask.column_stride;
    for (Index i = 0; i < std::ssize(factors); ++i) factors[i] = to_factor(source[i * stride]);
  };
  const auto cast = [](auto value) { return static_cast<float>(value); };
  switch (mask.dtype) {
    case DType::boolean:
      return read(std::uint8_t{}, [](int byte) { return static_cast<float>(std::min(byte, 1)); });
    case DType::float16:
      return read(std::uint16_t{}, [](std::uint16_t bits) { return from_float16(bits); });
    case DType::bfloat16:
      return read(std::uint16_t{}, [](std::uint16_t bits) { return from_bfloat16(bits); });
    case DType::float32:
      return read(float{}, cast);
    case DType::float64:
      return read(double{}, cast);
    default:
      return with_integer_type(mask.dtype, [&](auto zero) { read(zero, cast); });
  }
}

}  // namespace

MaskTable::MaskTable(const Matrices& mask, const Dims& batch, Index rows, Index columns)
    : batch_(batch),
      batch_strides_(batch),
      row_stride_(mask.row_stride != 0 ? columns : 0),
      columns_(columns) {
  Dims stored = batch;
  if (row_stride_ == 0) rows = 1;
  Index size = rows * columns;
  for (int axis = batch.size() - 1; axis >= 0; --axis) {
    if (mask.batch_strides[axis] == 0) stored[axis] = 1;
    batch_strides_[axis] = stored[axis] > 1 ? size : 0;
    size *= stored[axis];
  }
  values_.resize(size, 1.0F);
  if (mask.data == nullptr) return;
  for (Index row = 0; row * columns < size; ++row) {
    read_row(mask, offset_of(stored, mask.batch_strides, row / rows) + row % rows * mask.row_stride,
             {&values_[row * columns], columns_});
  }
}

}  // namespace wootz::detail::cpu
