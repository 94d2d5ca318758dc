#pragma once

// Reads of numbers whose types are known only at run time. Reading the bits is apart
// from interpreting them, so that several reads can be under way.

#include "wootz/ptx/types.h"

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

}  // namespace wootz::kernels
