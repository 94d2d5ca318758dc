#pragma once

// Reads of indices and masks, whose types are known only at run time. Reading the bits is apart
// from interpreting them, so that several reads can be under way.

#include "wootz/kernels/masks.h"
#include "wootz/ptx/math.cuh"

namespace wootz::kernels {

WOOTZ_DEVICE uint64 read_bits(const void* data, int bytes, int64 offset) {
  if (bytes == 8) return static_cast<const uint64*>(data)[offset];
  if (bytes == 4) return static_cast<const uint32*>(data)[offset];
  if (bytes == 2) return static_cast<const uint16*>(data)[offset];
  return static_cast<const unsigned char*>(data)[offset];
}

WOOTZ_DEVICE int64 extend_sign(uint64 bits, int bytes) {
  const int unused = 64 - 8 * bytes;
  return int64(bits << unused) >> unused;
}

/// An unsigned value past the largest signed one counts as that.
WOOTZ_DEVICE int64 integer_of(uint64 bits, int bytes, bool is_signed) {
  return is_signed ? extend_sign(bits, bytes) : int64(min(bits, ~uint64{} >> 1));
}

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
