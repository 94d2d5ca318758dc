#pragma once

// The general product. A block of B is packed into L2; then rows of A pass through L1, a register
// tile's worth at a time, and each meets the whole block.

#ifdef WOOTZ_AMX
#include "cpu/isa/amx_feed.h"
#else
#include "cpu/isa/vector_feed.h"
#endif
#include "cpu/isa/window_sums.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

/// A strip of rows that are no longer than this fits L1 beside the other operand.
inline constexpr Index short_row = 64;

/// The whole register tiles of a strip.
template <class Feeder>
inline constexpr Index strip_of = strip_rows / Feeder::rows_at_once* Feeder::rows_at_once;

template <class Feeder>
WOOTZ_INLINE Index rows_packed_together(const Tile& tile, Index k) {
  constexpr Index height = Feeder::rows_at_once;
  if (window_rows(tile) != nullptr) {
    // Windows take longer to find, which is worth more of L1.
    constexpr Index most_words = 96 * strip_rows;
    const Index tiles = most_words / height / std::max<Index>(words_in(k), 1);
    return clamped(tiles * height, height, strip_of<Feeder>);
  }
  const Block& a = tile.coded_a != nullptr ? tile.coded_a->words : tile.a;
  return unfolds_a(tile) || reads_across_k(a) || k <= short_row ? strip_of<Feeder> : height;
}

/// Multiplies all rows of the tile by the packed block of B that starts at `first_k`.
template <class Feeder>
void multiply_block(const Tile& tile, Index first_k, Index k, PackedB b, const Workspace& space) {
  constexpr Index height = Feeder::rows_at_once;
  const Index pack_group = rows_packed_together<Feeder>(tile, k);
  const Index finish_group =
      finishes_by_columns(tile.epilogue.out) || tile.n <= short_row ? strip_of<Feeder> : height;
  const bool is_last_block = first_k + k == tile.k;
  const Feeder feed(tile, first_k, k, b, space);

  Index packed_row = 0;    // The first row in `space.a`.
  Index finished_row = 0;  // The first row that is not stored yet.
  for (Index row = 0; row < tile.m; row += height) {
    const Index end = std::min(row + height, tile.m);
    if (row == 0 || row == packed_row + pack_group) {
      packed_row = row;
      if (!feed.reads_in_place(row)) {
        pack_a(tile, row, std::min(pack_group, tile.m - row), first_k, k, space.a);
      }
    }
    // Accumulators that need not outlast a block reuse the same few rows, which stay in L1.
    const Accumulators unfinished = space.accumulators.at(k < tile.k ? finished_row : 0, 0);
    if (feed.multiply_rows(row, space.a + (row - packed_row) * packed_a_stride, row + pack_group,
                           unfinished.at(row - finished_row, 0))) {
      finished_row = end;
    } else if (is_last_block && (end == finished_row + finish_group || end == tile.m)) {
      finish_rows(tile, finished_row, end - finished_row, unfinished);
      finished_row = end;
    }
  }
}

/// `multiply_block` for a tile that `broadcasts_a`. B has one panel, and is packed only if it must
/// be.
inline void sum_block(const Tile& tile, Index first_k, Index k, PackedB packed,
                      const Workspace& space) {
  constexpr Index height = strip_rows / summed_steps * summed_steps;
  InPlaceB<float> b{packed.data, tile_columns};
  if (!unfolds_b(tile) && tile.b.dtype == DType::float32 && tile.b.column_stride == 1 &&
      tile.b.row_stride > 0 && tile.n % lanes == 0) {
    b = {static_cast<const float*>(tile.b.at(first_k, 0).data), tile.b.row_stride};
  } else {
    pack_b(tile, first_k, k, packed, space.a);
  }
  for (Index row = 0; row < tile.m; row += height) {
    const Index rows = std::min(height, tile.m - row);
    const Accumulators sums = space.accumulators.at(k < tile.k ? row : 0, 0);
    if (first_k == 0) update(sums, rows, tile.n, [](Floats, Index, Index) { return Floats{}; });
    sum_windows(tile, row, rows, first_k, k, b, sums);
    if (first_k + k == tile.k) finish_rows(tile, row, rows, sums);
  }
}

template <class Feeder>
void packed_loop(const Tile& tile, const Workspace& space) {
  [[maybe_unused]] const typename Feeder::Scope scope;
  const Index block_k = space.block_words * word_depth;
  const PackedB b = PackedB::in(space.b, space.block_words);
  // Runs once even if K is 0, for the epilogue.
  const Index end_k = std::min(tile.k, space.end_k);
  for (Index first_k = space.first_k; first_k == 0 || first_k < end_k; first_k += block_k) {
    const Index k = std::min(block_k, tile.k - first_k);
    if (word_depth == 1 && tile.conv != nullptr && tile.conv->broadcasts_a) {
      sum_block(tile, first_k, k, b, space);
      continue;
    }
    pack_b(tile, first_k, k, b, space.a);
    pad_last_step(b, words_in(k), tile.n);
    multiply_block<Feeder>(tile, first_k, k, b, space);
  }
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
