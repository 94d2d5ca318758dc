#pragma once

// A tile's way into a main loop and out of it. The rows or columns of a stack are gathered by the
// packers and scattered by the epilogue. The packers also gather the kept blocks along K.

#include "cpu/isa/decode_lines.h"
#include "cpu/isa/epilogue.h"
#include "cpu/isa/pack.h"
#include "cpu/isa/scatter.h"
#include "cpu/isa/unfold.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

/// Rows of a tile that lie in one matrix.
struct Run {
  Offsets matrix;
  Index row;  ///< In the matrix.
  Index rows;
  float scale = 1.0F;

  WOOTZ_INLINE Block a(const Tile& tile) const { return tile.a.moved(matrix.a).at(row, 0); }
  WOOTZ_INLINE CodedBlock coded_a(const Tile& tile, Index first_k) const {
    CodedBlock codes = tile.coded_a->at(row, first_k);
    codes.words = codes.words.moved(matrix.a);
    codes.scales = codes.scales.moved(matrix.a_scales);
    return codes;
  }
  WOOTZ_INLINE Epilogue epilogue(const Tile& tile) const {
    Epilogue epilogue = tile.epilogue.at(row, 0);
    epilogue.c = epilogue.c.moved(matrix.c);
    epilogue.out = epilogue.out.moved(matrix.out);
    epilogue.alpha *= scale;
    return epilogue;
  }
};

/// The longest run that starts at a row of the tile and has at most `rows` rows.
WOOTZ_INLINE Run run_at(const Tile& tile, Index row, Index rows) {
  const Stack& stack = tile.row_stack;
  if (stack.matrices == nullptr) return {{}, row, rows};
  const Index position = stack.first_row + row;
  if (stack.height == 1) return {stack.matrices[position], 0, 1};
  const Index matrix = position / stack.height;
  const Index inner = position % stack.height;
  return {stack.matrices[matrix], inner, std::min(rows, stack.height - inner),
          stack.scales != nullptr ? stack.scales[matrix] : 1.0F};
}

/// Some rows of A from `first_k` on, if they lie in one matrix, or null data.
WOOTZ_INLINE Block even_rows(const Tile& tile, Index row, Index rows, Index first_k) {
  if (unfolds_a(tile) || tile.mask.along_k != nullptr) return {};
  const Run run = run_at(tile, row, rows);
  return run.rows == rows ? run.a(tile).at(0, first_k) : Block{};
}

WOOTZ_INLINE bool has_plain_columns(const Tile& tile) {
  return tile.column_stack.matrices == nullptr && !scatters(tile);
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

/// Steps of a tile's K that are neighbours in the operands too, and share a factor.
struct Span {
  Index first;  ///< In the operands.
  Index length;
  float scale;
};

/// The longest span that starts at a step of the tile's K and has at most `length` steps.
WOOTZ_INLINE Span span_at(const TileMask& mask, Index step, Index length) {
  if (mask.along_k == nullptr) return {step, length, 1.0F};
  const KeptBlock* block = mask.along_k + (step >> __builtin_ctzll(mask.block_size));
  const Index inner = step & (mask.block_size - 1);
  Span span{block->first + inner, mask.block_size - inner, block->scale};
  while (span.length < length && (++block)->first == span.first + span.length &&
         block->scale == span.scale) {
    span.length += mask.block_size;
  }
  span.length = std::min(span.length, length);
  return span;
}

/// Calls `body(span, words)` for the spans of `k` steps, of which `words` words precede that span.
template <class Body>
WOOTZ_INLINE void each_span(const Tile& tile, Index first_k, Index k, const Body& body) {
  for (Index done = 0; done < k;) {
    const Span span = span_at(tile.mask, first_k + done, k - done);
    body(span, words_in(done));
    done += span.length;
  }
}

/// Calls `pack(block, rows, span, row, word)` for each piece of A in those rows and steps of a
/// tile. The piece starts at that row and word of them.
template <class Pack>
WOOTZ_INLINE void each_piece_of_a(const Tile& tile, Index first_row, Index rows, Index first_k,
                                  Index k, const Pack& pack) {
  // Tiny dense matrices would feel the loops.
  if (tile.row_stack.matrices == nullptr && tile.mask.along_k == nullptr) {
    return pack(tile.a.at(first_row, first_k), rows, Span{first_k, k, 1.0F}, 0, 0);
  }
  each_run(tile, first_row, rows, [&](const Run& run, Index done) {
    const Block a = run.a(tile);
    each_span(tile, first_k, k, [&](const Span& span, Index word) {
      pack(a.at(0, span.first), run.rows, span, done, word);
    });
  });
}

/// `decode_rows` for rows of a tile.
[[gnu::noinline]] inline void decode_a(const Tile& tile, Index first_row, Index rows, Index first_k,
                                       Index k, float* packed, Index stride) {
  each_run(tile, first_row, rows, [&](const Run& run, Index done) {
    decode_rows(run.coded_a(tile, first_k), run.rows, k, packed + done * stride, stride);
  });
}

/// `pack_a` for rows of a tile. Each run overwrites the padding that the last one left.
inline void pack_a(const Tile& tile, Index first_row, Index rows, Index first_k, Index k,
                   float* packed) {
  if (tile.coded_a != nullptr) {
    return decode_a(tile, first_row, rows, first_k, k, packed, packed_a_stride);
  }
  if (unfolds_a(tile)) return unfold_a(tile, first_row, rows, first_k, k, packed);
  each_piece_of_a(tile, first_row, rows, first_k, k,
                  [=](const Block& a, Index count, const Span& span, Index row, Index word) {
                    pack_a(a, count, span.length, packed + row * packed_a_stride + word);
                  });
}

/// `pack_b` for a span, with its factor.
inline void pack_b(const Block& b, const Span& span, Index columns, PackedB packed) {
  pack_b(b.at(span.first, 0), span.length, columns, packed);
  if (span.scale == 1.0F) return;
  for (Index column = 0; column < columns; column += tile_columns) {
    scale_words(packed.at(0, column), words_in(span.length) * tile_columns, span.scale);
  }
  // An infinite factor has turned the zero that pads an odd span into NaN.
  for (Index column = 0; span.length % word_depth != 0 && column < columns; column += lanes) {
    float* const last = packed.at(span.length / word_depth, column);
    store(last, as_floats(as_bits(load(last)) & 0xFFFF));
  }
}

/// `pack_b` for rows of codes.
[[gnu::noinline]] inline void pack_b(const CodedBlock& b, Index k, Index columns, PackedB packed) {
  each_decoded_patch(b, k, columns, [&](const Decoded& patch, Index row, Index column) {
    const PackedB part{packed.at(words_in(row), column), packed.panel_stride};
    copy_lines<false>(AcrossK<WordElement>{patch.data, patch.stride, patch.count, patch.lines},
                      [=](Index word, Index i) { return part.at(word, i); });
  });
}

/// `pack_b` for a tile. Stacked or coded columns pass through `staging`, packed as rows of the
/// transpose.
inline void pack_b(const Tile& tile, Index first_k, Index k, PackedB packed, float* staging) {
  if (tile.coded_b != nullptr && !tile.coded_b->packs_k) {
    return pack_b(tile.coded_b->at(first_k, 0), k, tile.n, packed);
  }
  if (unfolds_b(tile)) return unfold_b(tile, first_k, k, packed);
  if (tile.column_stack.matrices == nullptr && tile.coded_b == nullptr) {
    if (tile.mask.along_k == nullptr) return pack_b(tile.b.at(first_k, 0), k, tile.n, packed);
    return each_span(tile, first_k, k, [&](const Span& span, Index word) {
      pack_b(tile.b, span, tile.n, {packed.at(word, 0), packed.panel_stride});
    });
  }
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
inline void finish_stacked_columns(const Tile& tile, Index first_row, Index rows,
                                   Accumulators accumulators) {
  const Tile transposed = tile.transposed();
  each_transposed(accumulators, rows, tile.n, [&](Index column, Index count, Accumulators columns) {
    each_run(transposed, column, count, [&](const Run& run, Index done) {
      finish(run.epilogue(transposed).at(0, first_row), columns.at(done, 0), run.rows, rows);
    });
  });
}

/// `finish` for rows of a tile.
inline void finish_rows(const Tile& tile, Index first_row, Index rows, Accumulators accumulators) {
  if (scatters(tile)) return finish_scattered(tile, first_row, rows, accumulators);
  if (tile.column_stack.matrices != nullptr)
    return finish_stacked_columns(tile, first_row, rows, accumulators);
  if (tile.row_stack.matrices == nullptr)
    return finish(tile.epilogue.at(first_row, 0), accumulators, rows, tile.n);
  each_run(tile, first_row, rows, [&](const Run& run, Index done) {
    finish(run.epilogue(tile), accumulators.at(done, 0), run.rows, tile.n);
  });
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
