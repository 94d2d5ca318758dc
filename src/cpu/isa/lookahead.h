#pragma once

#include "cpu/isa/simd.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

WOOTZ_INLINE void prefetch_to_l2(const void* address) { __builtin_prefetch(address, 0, 2); }

/// Brings the rows that are needed next into L2, a little at a time, while a kernel multiplies.
/// They are too short for the hardware to predict, and fetching them at once would stall it.
struct Lookahead {
  const char* position;
  Index row_bytes = 0;
  Index step_bytes = 0;

  /// Fetches only what is in cache anyway.
  static Lookahead idle(const void* cached) { return {static_cast<const char*>(cached)}; }

  /// Moves `step_bytes` along rows that are contiguous with each `fetch`.
  static Lookahead along(const Block& rows, Index step_bytes) {
    return {static_cast<const char*>(rows.data), rows.row_stride * rows.element_bytes(),
            step_bytes};
  }

  /// The step with which `fetches` calls reach from the start of a row to its end.
  static Index step_for(Index row_bytes, Index fetches) {
    return fetches > 1 ? ceil_div(row_bytes, fetches - 1) : 0;
  }

  template <int Rows>
  WOOTZ_INLINE void fetch() {
    const char* address = position;
    WOOTZ_UNROLL
    for (int row = 0; row < Rows; ++row, address += row_bytes) prefetch_to_l2(address);
    position += step_bytes;
  }
};

}  // namespace wootz::detail::cpu::WOOTZ_ISA
