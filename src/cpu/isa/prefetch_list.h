#pragma once

#include "cpu/isa/lookahead.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

/// Blocks of memory to bring into L2 at an even pace. A burst of prefetches would take the fill
/// buffers that a kernel needs for its own loads from L2.
class PrefetchList {
 public:
  /// Small enough for a kernel to keep in registers.
  struct Cursor {
    PrefetchList* list;
    Index pace;
    const char* position = nullptr;
    const char* end = nullptr;

    WOOTZ_INLINE void fetch() {
      for (Index left = pace; left > 0; --left, position += line_bytes) {
        if (position == end && !list->take_run(position, end)) [[unlikely]] {
          pace = 0;
          return;
        }
        prefetch_to_l2(position);
      }
    }
  };

  /// Ignores a block that is contiguous along neither axis, or for which there is no room.
  void add(const Block& block, Index rows, Index columns) {
    if (block.column_stride == 1) return add_runs(block, rows, columns);
    if (block.row_stride == 1) add_runs(block.transposed(), columns, rows);
  }

  /// A cursor that reaches the end in that many fetches.
  Cursor over(Index fetches) { return {this, fetches > 0 ? ceil_div(lines_, fetches) : 0}; }

 private:
  struct Rectangle {
    const char* first;
    Index runs, run_bytes, stride;
  };

  /// Enough for gathered rows of A and of the output.
  static constexpr Index capacity = 72;

  WOOTZ_INLINE bool take_run(const char*& first, const char*& end) {
    if (count_ == 0) return false;
    Rectangle& last = rectangles_[count_ - 1];
    first = last.first;
    end = first + last.run_bytes;
    last.first += last.stride;
    if (--last.runs == 0) --count_;
    return true;
  }

  void add_runs(const Block& block, Index runs, Index length) {
    if (count_ == capacity || runs == 0 || length == 0) return;
    const Index stride = block.row_stride * block.element_bytes();
    // Rows that leave no line out are one run.
    if (runs > 1 && stride >= 0 && stride < length * block.element_bytes() + line_bytes)
      return add_runs(block, 1, (runs - 1) * block.row_stride + length);
    const Index skew = stride % line_bytes == 0
                           ? reinterpret_cast<std::uintptr_t>(block.data) % line_bytes
                           : line_bytes - block.element_bytes();
    const Index run_lines = ceil_div(skew + length * block.element_bytes(), line_bytes);
    rectangles_[count_++] = {static_cast<const char*>(block.data), runs, run_lines * line_bytes,
                             stride};
    lines_ += runs * run_lines;
  }

  Index count_ = 0;
  Index lines_ = 0;
  Rectangle rectangles_[capacity];
};

}  // namespace wootz::detail::cpu::WOOTZ_ISA
