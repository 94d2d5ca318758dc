#pragma once

#include "cpu/isa/simd.h"
#include "cpu/prefetch.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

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

struct NoLookahead {
  template <int Rows>
  WOOTZ_INLINE void fetch() {}
};

/// A Lookahead that also moves by a listed number of bytes with each fetch, to pass dropped blocks.
struct JumpingLookahead {
  Lookahead rows;
  const Index* jump = nullptr;
  const Index* end = nullptr;

  template <int Rows, bool Jumps>
  WOOTZ_INLINE void fetch() {
    if (Jumps && jump != end) rows.position += *jump++;
    if (Jumps || (rows.row_bytes | rows.step_bytes) != 0) rows.fetch<Rows>();
  }
};

/// A patch is some neighbouring lines of a kept block, where lines run along the contiguous axis.
/// This runs ahead of a loop down those lines, and on into the next patch, whose place the hardware
/// cannot predict.
template <class T>
class PatchLookahead {
 public:
  /// It runs `distance` lines ahead, or a whole patch if that has fewer.
  WOOTZ_INLINE PatchLookahead(const T* patch, Index stride, Index lines, Index distance,
                              const T* next)
      : stride_(stride),
        next_(next),
        left_(lines > distance ? lines - distance : 0),
        line_(patch + distance * stride) {}

  /// Asks for every other cache line, and leaves the rest to the hardware. A core can wait for only
  /// a few requests at once.
  template <Index Elements>
  WOOTZ_INLINE void fetch() {
    if (left_ == 0) line_ = next_;
    --left_;
    WOOTZ_UNROLL
    for (Index i = 0; i < Elements; i += 2 * line_bytes / sizeof(T)) prefetch_to_l2(line_ + i);
    prefetch_to_l2(line_ + Elements - 1);
    line_ += stride_;
  }

 private:
  Index stride_;
  const T* next_;
  Index left_;  ///< The lines to fetch before the next patch.
  const T* line_;
};

/// The share of blocks that are kept, from the first of them to the last. There must be one.
WOOTZ_INLINE float kept_share(KeptBlocks kept, Index block_size) {
  const Index extent = kept.blocks[kept.count - 1].first - kept.blocks[0].first + block_size;
  return static_cast<float>(kept.count * block_size) / extent;
}

/// From this share on, kept blocks form long runs, which are read fastest a few lines at a time.
inline constexpr float share_with_long_runs = 0.75F;
/// Below this share few kept blocks have a cache line in common, so patches can be tall.
inline constexpr float share_with_few_neighbours = 0.4F;

}  // namespace wootz::detail::cpu::WOOTZ_ISA
