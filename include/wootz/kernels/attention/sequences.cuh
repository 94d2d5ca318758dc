#pragma once

// How a tile of any loop finds its sequence.

#include "wootz/kernels/attention/params.h"
#include "wootz/kernels/loops/any_number.cuh"

namespace wootz::kernels {

WOOTZ_DEVICE int read_clipped(const IntegerArray& array, int batch, int most) {
  const uint64 bits = read_bits(array.data, array.bytes, array.offset(batch, 0, 0, 0));
  const int64 value = integer_of(bits, array.bytes, array.is_signed);
  return static_cast<int>(min(max(value, int64{0}), int64{most}));
}

// Whole warps call these. The shuffles tell the compiler that all lanes have one value.

WOOTZ_DEVICE int sequence_length(const IntegerArray& lengths, int batch, int capacity) {
  if (lengths.data == nullptr) return capacity;
  return __shfl_sync(~0U, read_clipped(lengths, batch, capacity), 0);
}

WOOTZ_DEVICE ListedTile listed_tile(const TileOrder& order, uint32 rank) {
  static_assert(sizeof(ListedTile) == 9 * sizeof(int));
  const int word = reinterpret_cast<const int*>(order.list->tiles() + rank)[threadIdx.x % 32 % 9];
  const auto field = [&](int index) { return __shfl_sync(~0U, word, index); };
  return {field(0), field(1), {field(2), field(3), field(4), field(5)},
          field(6), field(7), field(8)};
}

}  // namespace wootz::kernels
