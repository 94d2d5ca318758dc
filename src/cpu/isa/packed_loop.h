#pragma once

// The general product. A block of B is packed into L2; then rows of A pass through L1, a register
// tile's worth at a time, and each meets the whole block.

#include "cpu/isa/epilogue.h"
#include "cpu/isa/pack.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

inline void packed_loop(const Tile& tile, const Workspace& space) {
  const Index block_k = space.block_words * word_depth;
  const PackedB b = PackedB::in(space.b, space.block_words);
  const Index pack_group = reads_across_k(tile.a) ? strip_rows : tile_rows;
  const Index finish_group = finishes_by_columns(tile.epilogue) ? strip_rows : tile_rows;

  // Runs once even if K is 0, for the epilogue.
  for (Index first_k = 0; first_k == 0 || first_k < tile.k; first_k += block_k) {
    const Index k = std::min(block_k, tile.k - first_k);
    const Index fetches = ceil_div(tile.n, tile_columns) * fetches_per_panel(words_in(k));
    const bool is_last_block = first_k + k == tile.k;
    pack_b(tile.b.at(first_k, 0), k, tile.n, b);

    Index packed_row = 0;    // The first row in `space.a`.
    Index finished_row = 0;  // The first row that is not stored yet.
    for (Index row = 0; row < tile.m; row += tile_rows) {
      const Index end = std::min(row + tile_rows, tile.m);
      if (row == 0 || row == packed_row + pack_group) {
        packed_row = row;
        pack_a(tile.a.at(row, first_k), std::min(pack_group, tile.m - row), k, space.a);
      }
      const Lookahead ahead = tile.a.column_stride == 1 && end < tile.m
                                  ? Lookahead::over(tile.a.at(end, first_k), k, fetches)
                                  : Lookahead::idle(space.a);
      // Sums that need not outlast a block reuse the same few rows, which stay in L1.
      const Sums unfinished = space.sums.at(tile.k > block_k ? finished_row : 0, 0);
      multiply({space.a + (row - packed_row) * packed_a_stride, words_in(k),
                unfinished.at(row - finished_row, 0), first_k > 0},
               b, end - row, tile.n, ahead);
      if (is_last_block && (end == finished_row + finish_group || end == tile.m)) {
        finish(tile.epilogue.at(finished_row, 0), unfinished, end - finished_row, tile.n);
        finished_row = end;
      }
    }
  }
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
