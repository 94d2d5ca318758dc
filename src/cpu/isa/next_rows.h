#pragma once

#include "cpu/isa/prefetch_list.h"
#include "cpu/isa/tile_rows.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

/// Lists what some rows of a tile will read and write for the block that starts at `first_k`.
inline void list_memory_of_rows(const Tile& tile, Index row, Index rows, Index first_k, Index k,
                                const Workspace& space, PrefetchList& list) {
  // Windows move along the rows of an image, which the hardware predicts.
  if (!unfolds_a(tile)) {
    each_piece_of_a(tile, row, rows, first_k, k,
                    [&](const Block& a, Index count, const Span& span, Index, Index) {
                      list.add(a, count, span.length);
                    });
  }
  if (k < tile.k) {
    const Accumulators accumulators = space.accumulators.at(row, 0);
    list.add({accumulators.data, DType::float32, accumulators.stride, 1}, rows, tile.n);
  }
  if (first_k + k < tile.k || !has_plain_columns(tile)) return;
  each_run(tile, row, rows, [&](const Run& run, Index /*done*/) {
    list.add(run.epilogue(tile).out, run.rows, tile.n);
  });
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
