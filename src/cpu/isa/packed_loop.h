#pragma once

// The general product. A block of B is packed into L2; then rows of A pass through L1, a register
// tile's worth at a time, and each meets the whole block.

#include "cpu/isa/tile_rows.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

/// Leads a JumpingLookahead through what one round of packing reads of a row of A.
class RowPath {
 public:
  RowPath(const Tile& tile, Index first_k, Index k) {
    const Index bytes = tile.a.element_bytes();
    if (tile.windows != nullptr) {
      each_window_span(*tile.windows, first_k, k, [&](const WindowSpan& span, Index /*done*/) {
        visit(span.offset * bytes, span.length * bytes);
      });
      return;
    }
    if (tile.mask.along_k == nullptr) {
      const Index fetches = ceil_div(tile.n, tile_columns) * fetches_per_panel(words_in(k));
      first_k_ = first_k;
      step_bytes_ = Lookahead::step_for(k * bytes, fetches);
      return;
    }
    each_span(tile, first_k, k, [&](const Span& span, Index /*word*/) {
      visit(span.first * bytes, span.length * bytes);
    });
  }

  JumpingLookahead along(const Block& rows) const {
    return {Lookahead::along(rows.at(0, first_k_), step_bytes_), jumps_, jumps_ + count_};
  }

 private:
  /// One for each line, and for each span's end. The many short spans of a window may not all fit.
  static constexpr Index most_jumps = 2 * max_block_words / line_words;

  void visit(Index first, Index bytes) {
    const Index last = first + bytes - 1;
    for (Index next = first; position_ != last && count_ < most_jumps; next += line_bytes) {
      jumps_[count_] = std::min(next, last) - position_;
      position_ += jumps_[count_++];
    }
  }

  Index first_k_ = 0;
  Index step_bytes_ = 0;
  Index count_ = 0;
  Index position_ = 0;
  Index jumps_[most_jumps];
};

/// Multiplies all rows of the tile by the packed block of B that starts at `first_k`.
inline void multiply_block(const Tile& tile, Index first_k, Index k, PackedB b,
                           const Workspace& space) {
  // Rows go a strip at a time if they must be transposed, or are so short that a strip fits L1.
  // Windows take longer to find, which is worth more of L1.
  constexpr Index short_row = 64;
  constexpr Index short_window_words = 96;
  const bool is_short =
      tile.windows != nullptr ? words_in(k) <= short_window_words : k <= short_row;
  const Index pack_group = reads_across_k(tile.a) || is_short ? strip_rows : tile_rows;
  const Index finish_group =
      finishes_by_columns(tile.epilogue) || tile.n <= short_row ? strip_rows : tile_rows;
  const bool is_last_block = first_k + k == tile.k;
  const Block& a = tile.a;
  const Block& out = tile.epilogue.out;
  const RowPath path(tile, first_k, k);

  Index packed_row = 0;    // The first row in `space.a`.
  Index finished_row = 0;  // The first row that is not stored yet.
  for (Index row = 0; row < tile.m; row += tile_rows) {
    const Index end = std::min(row + tile_rows, tile.m);
    if (row == 0 || row == packed_row + pack_group) {
      packed_row = row;
      pack_a(tile, row, std::min(pack_group, tile.m - row), first_k, k, space.a);
    }
    // Sums that need not outlast a block reuse the same few rows, which stay in L1.
    const Sums unfinished = space.sums.at(k < tile.k ? finished_row : 0, 0);
    PanelProduct product{.a = space.a + (row - packed_row) * packed_a_stride,
                         .b = b,
                         .words = words_in(k),
                         .sums = unfinished.at(row - finished_row, 0),
                         .accumulates = first_k > 0,
                         .next_a = a.column_stride == 1 && row + pack_group < tile.m
                                       ? path.along(run_at(tile, row + pack_group, 1).a(tile))
                                       : JumpingLookahead{Lookahead::idle(space.a)},
                         .out = out.column_stride == 1 && is_last_block
                                    ? Lookahead::along(run_at(tile, row, 1).epilogue(tile).out,
                                                       lanes * out.element_bytes())
                                    : Lookahead::idle(space.a)};
    multiply(product, end - row, tile.n);
    if (is_last_block && (end == finished_row + finish_group || end == tile.m)) {
      finish_rows(tile, finished_row, end - finished_row, unfinished);
      finished_row = end;
    }
  }
}

inline void packed_loop(const Tile& tile, const Workspace& space) {
  const Index block_k = space.block_words * word_depth;
  const PackedB b = PackedB::in(space.b, space.block_words);
  // Runs once even if K is 0, for the epilogue.
  for (Index first_k = 0; first_k == 0 || first_k < tile.k; first_k += block_k) {
    const Index k = std::min(block_k, tile.k - first_k);
    pack_b(tile, first_k, k, b, space.a);
    multiply_block(tile, first_k, k, b, space);
  }
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
