#pragma once

// Tiny matrices take less time to multiply than to find, pack and store. So a strip holds several,
// and each of those steps takes them all at once where their rows continue each other.

#include "cpu/isa/epilogue.h"
#include "cpu/isa/pack.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

/// Makes the rows of one matrix lead on into those of the next, if they can.
WOOTZ_INLINE bool stack_rows(Block& matrix, Index rows, Index step) {
  if (rows == 1) matrix.row_stride = step;
  return step == rows * matrix.row_stride;
}

/// Calls `body(first, count)` for all the matrices at once, or else for each.
template <class Body>
WOOTZ_INLINE void each_stack(Index matrices, bool are_stacked, const Body& body) {
  const Index count = are_stacked ? matrices : 1;
  for (Index first = 0; first < matrices; first += count) body(first, count);
}

inline void series_loop(const Tile& tile, const Series& series, const Workspace& space) {
  const Index words = words_in(tile.k);
  const Index strip = std::min(strip_rows / tile.m, max_block_words / words);
  Block a = tile.a;
  Block b = tile.b;
  Epilogue epilogue = tile.epilogue;
  const bool stacks_a = stack_rows(a, tile.m, series.a);
  const bool stacks_b = tile.k % word_depth == 0 && stack_rows(b, tile.k, series.b);
  const bool stacks_out =
      stack_rows(epilogue.out, tile.m, series.out) && stack_rows(epilogue.c, tile.m, series.c);
  const PackedB packed = PackedB::in(space.b, space.block_words);
  const auto packed_b = [&](Index i) {
    return PackedB{packed.at(i * words, 0), packed.panel_stride};
  };
  const Lookahead idle = Lookahead::idle(space.a);
  for (Index done = 0; done < series.count; done += strip) {
    const Index matrices = std::min(strip, series.count - done);
    // Each overwrites the padding that the last one left.
    each_stack(matrices, stacks_a, [&](Index i, Index count) {
      pack_a(a.moved((done + i) * series.a), count * tile.m, tile.k,
             space.a + i * tile.m * packed_a_stride);
    });
    each_stack(matrices, stacks_b, [&](Index i, Index count) {
      pack_b(b.moved((done + i) * series.b), count * tile.k, tile.n, packed_b(i));
    });
    for (Index i = 0; i < matrices; ++i) {
      for (Index row = i * tile.m, end = row + tile.m; row < end; row += tile_rows) {
        PanelProduct product{space.a + row * packed_a_stride,
                             packed_b(i),
                             words,
                             space.accumulators.at(row, 0),
                             false,
                             {idle},
                             idle};
        multiply(product, std::min<Index>(tile_rows, end - row), tile.n);
      }
    }
    each_stack(matrices, stacks_out, [&](Index i, Index count) {
      Epilogue moved = epilogue;
      moved.out = epilogue.out.moved((done + i) * series.out);
      moved.c = epilogue.c.moved((done + i) * series.c);
      finish(moved, space.accumulators.at(i * tile.m, 0), count * tile.m, tile.n);
    });
  }
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
