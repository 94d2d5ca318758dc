#pragma once

// A tile's way into a main loop and out of it. The rows or columns of a stack are gathered by the
// packers and scattered by the epilogue.

#include "cpu/isa/epilogue.h"
#include "cpu/isa/pack.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

/// Rows of a tile that lie in one matrix.
struct Run {
  Offsets matrix;
  Index row;  ///< In the matrix.
  Index rows;

  WOOTZ_INLINE Block a(const Tile& tile) const { return tile.a.moved(matrix.a).at(row, 0); }
  WOOTZ_INLINE Epilogue epilogue(const Tile& tile) const {
    Epilogue epilogue = tile.epilogue.at(row, 0);
    epilogue.c = epilogue.c.moved(matrix.c);
    epilogue.out = epilogue.out.moved(matrix.out);
    return epilogue;
  }
};

/// The longest run that starts at a row of the tile and has at most `rows` rows.
WOOTZ_INLINE Run run_at(const Tile& tile, Index row, Index rows) {
  const Stack& stack = tile.row_stack;
  if (stack.matrices == nullptr) return {{}, row, rows};
  const Index position = stack.first_row + row;
  if (stack.height == 1) return {stack.matrices[position], 0, 1};
  const Index inner = position % stack.height;
  return {stack.matrices[position / stack.height], inner, std::min(rows, stack.height - inner)};
}

/// Calls `body(run, done)` for the runs of `rows` rows, of which `done` precede that run.
template <class Body>
WOOTZ_INLINE void each_run(const Tile& tile, Index first_row, Index rows, const Body& body) {
  for (Index done = 0; done < rows;) {
    const Run run = run_at(tile, first_row + done, rows - done);
    body(run, done);
    done += run.rows;
  }
}

/// `pack_a` for rows of a tile. Each run overwrites the padding that the last one left.
inline void pack_a(const Tile& tile, Index first_row, Index rows, Index first_k, Index k,
                   float* packed) {
  each_run(tile, first_row, rows, [&](const Run& run, Index done) {
    pack_a(run.a(tile).at(0, first_k), run.rows, k, packed + done * packed_a_stride);
  });
}

/// `pack_b` for a tile. Stacked columns pass through `staging`, packed as rows of the transpose.
inline void pack_b(const Tile& tile, Index first_k, Index k, PackedB packed, float* staging) {
  if (tile.column_stack.matrices == nullptr)
    return pack_b(tile.b.at(first_k, 0), k, tile.n, packed);
  const Tile transposed = tile.transposed();
  for (Index column = 0; column < tile.n; column += lanes) {
    const Index count = std::min<Index>(lanes, tile.n - column);
    pack_a(transposed, column, count, first_k, k, staging);
    for (Index word = 0; word < words_in(k); word += lanes) {
      transpose_square({staging + word, packed_a_stride}, count,
                       {packed.at(word, column), tile_columns});
    }
  }
}

/// `finish` for rows of a tile whose columns are stacked.
inline void finish_stacked_columns(const Tile& tile, Index first_row, Index rows, Sums sums) {
  const Tile transposed = tile.transposed();
  each_transposed(sums, rows, tile.n, [&](Index column, Index count, Sums columns) {
    each_run(transposed, column, count, [&](const Run& run, Index done) {
      finish(run.epilogue(transposed).at(0, first_row), columns.at(done, 0), run.rows, rows);
    });
  });
}

/// `finish` for rows of a tile.
inline void finish_rows(const Tile& tile, Index first_row, Index rows, Sums sums) {
  if (tile.column_stack.matrices != nullptr)
    return finish_stacked_columns(tile, first_row, rows, sums);
  if (tile.row_stack.matrices == nullptr)
    return finish(tile.epilogue.at(first_row, 0), sums, rows, tile.n);
  each_run(tile, first_row, rows, [&](const Run& run, Index done) {
    finish(run.epilogue(tile), sums.at(done, 0), run.rows, tile.n);
  });
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
