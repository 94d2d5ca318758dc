#pragma once

#include "cpu/isa/simd.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

WOOTZ_INLINE void prefetch_to_l2(const void* address) { __builtin_prefetch(address, 0, 2); }

/// Brings the rows that are read next into L2, a little at a time, while a kernel multiplies.
/// They are too short for the hardware to predict, and fetching them at once would stall it.
struct Lookahead {
  const char* position;
  Index row_bytes = 0;
  Index step_bytes = 0;

  /// Fetches only what is in cache anyway.
  static Lookahead idle(const void* cached) { return {static_cast<const char*>(cached)}; }

  /// Covers `length` contiguous elements of each row, in `fetches` calls of `fetch`.
  static Lookahead over(const Block& rows, Index length, Index fetches) {
    const Index bytes = rows.element_bytes();
    return {static_cast<const char*>(rows.data), rows.row_stride * bytes,
            ceil_div(length * bytes, fetches > 1 ? fetches - 1 : 1)};
  }

  template <int Rows>
  WOOTZ_INLINE void fetch() {
    WOOTZ_UNROLL
    for (int row = 0; row < Rows; ++row) prefetch_to_l2(position + row * row_bytes);
    position += step_bytes;
  }
};

}  // namespace wootz::detail::cpu::WOOTZ_ISA
