#pragma once

#include "wootz/kernels/loops/any_number.cuh"
#include "wootz/kernels/masked/params.h"
#include "wootz/ptx/math.cuh"

namespace wootz::kernels {

WOOTZ_DEVICE uint64 read_bits(const MaskArray& mask, int64 batch, int64 row, int64 column) {
  const StridedArray& array = mask.array;
  if (array.data == nullptr) return 1;
  return read_bits(
      array.data, mask.bytes,
      batch * array.batch_stride + row * array.row_stride + column * array.column_stride);
}

/// What a block is multiplied by. Zero drops it.
WOOTZ_DEVICE float factor_of(const MaskArray& mask, uint64 bits) {
  using detail::Encoding;
  if (mask.encoding == Encoding::boolean) return bits != 0 ? 1.0F : 0.0F;
  if (mask.encoding == Encoding::natural) return static_cast<float>(bits);
  if (mask.encoding == Encoding::integer) return static_cast<float>(extend_sign(bits, mask.bytes));
  if (mask.encoding == Encoding::bfloat) return ptx::to_float(bfloat16{static_cast<uint16>(bits)});
  if (mask.bytes == 2) return ptx::to_float(float16{static_cast<uint16>(bits)});
  if (mask.bytes == 4) return __uint_as_float(static_cast<uint32>(bits));
  return static_cast<float>(__longlong_as_double(static_cast<int64>(bits)));
}

}  // namespace wootz::kernels
