#pragma once

// A few rows of A times a B that is contiguous along K. Vectors run along K, so B is read in place,
// a few columns at a time from end to end.

#include "cpu/isa/tile_rows.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

inline constexpr int dot_rows = vector_registers == 32 ? 6 : 3;
inline constexpr int dot_columns = 4;

template <int Rows>
struct DotTile {
  Floats sums[Rows][dot_columns];

  /// Takes in one vector along K. `b(column)` loads it.
  template <class B>
  WOOTZ_INLINE void step(const float* a, Index a_stride, const B& b) {
    Floats rows[Rows];
    WOOTZ_UNROLL
    for (int row = 0; row < Rows; ++row) rows[row] = load(a + row * a_stride);
    WOOTZ_UNROLL
    for (int column = 0; column < dot_columns; ++column) {
      const Floats words = b(column);
      WOOTZ_UNROLL
      for (int row = 0; row < Rows; ++row) {
        sums[row][column] = multiply_add(rows[row], words, sums[row][column]);
      }
    }
  }
};

// A walk calls `step(word, source)` for the whole vectors of a few columns: `word` counts along
// packed A, and `source` along B. It prefetches what the next steps or the next columns need.

/// Columns from end to end.
struct WholeWalk {
  Lookahead ahead;

  WOOTZ_INLINE Index words(Index source_words) const { return source_words; }

  template <class T, class Step>
  WOOTZ_INLINE void each_vector(const AlongK<T>& b, const Step& step) {
    Lookahead in_registers = ahead;
    for (Index word = 0; word < b.whole; word += lanes) {
      in_registers.fetch<dot_columns>();
      step(word, word);
    }
    ahead = in_registers;
  }
};

/// The kept blocks of columns. Each pass over them prefetches for its share of the columns.
struct KeptWalk {
  KeptBlocks kept;
  Index block_size;
  Index k;  ///< Of the kept blocks alone.
  Index passes;
  Index pass = 0;

  WOOTZ_INLINE Index words(Index /*source_words*/) const {
    return k / (lanes * word_depth) * lanes;
  }

  template <class T, class Step>
  WOOTZ_INLINE void each_vector(const AlongK<T>& b, const Step& step) {
    const Index bytes = block_size * sizeof(T);
    const Index block_words = words_in(block_size);
    const Index whole = words(b.whole);
    const Index first_line = pass * dot_columns / passes;
    const Index end_line = ++pass * dot_columns / passes;
    BlockCursor ahead(kept, dot_columns * bytes);
    for (Index block = 0, word = 0; word < whole; ++block, ahead.advance()) {
      const Index lines = ahead.laps * dot_columns;
      for (Index line = lines + first_line; line < std::min(lines + end_line, b.lines); ++line) {
        prefetch_to_l2(b.at(line, 0) + ahead.first(), bytes);
      }
      Index source = words_in(kept.blocks[block].first);
      for (const Index end = std::min(word + block_words, whole); word < end; word += lanes) {
        step(word, source);
        source += lanes;
      }
    }
  }
};

/// Adds the products of `Rows` rows of packed A and the first lines of `b` to the sums.
template <int Rows, class T, class Walk>
[[gnu::noinline]] void dot_products(const float* a, Index a_stride, const AlongK<T>& b, Sums sums,
                                    Walk& walk) {
  // Past the edge the last column is repeated, into the padding of the sums.
  const T* columns[dot_columns];
  Floats tails[dot_columns] = {};
  WOOTZ_UNROLL
  for (int i = 0; i < dot_columns; ++i) {
    const Index line = std::min<Index>(i, b.lines - 1);
    columns[i] = b.at(line, 0);
    if (b.whole < b.length) tails[i] = b.part(line, b.whole);
  }
  DotTile<Rows> tile{};
  if (b.whole < b.length) {
    tile.step(a + walk.words(b.whole), a_stride, [&](int i) { return tails[i]; });
  }
  walk.each_vector(b, [&](Index word, Index source) {
    tile.step(a + word, a_stride,
              [&](int i) { return load_words(columns[i] + source * word_depth); });
  });
  WOOTZ_UNROLL
  for (int row = 0; row < Rows; ++row) {
    using Four = float __attribute__((vector_size(4 * dot_columns)));
    const Floats total = sum_lanes(tile.sums[row]);
    float* const sum = sums.at(row, 0).data;
    store_bytes(sum, load_bytes<Four>(sum) + load_bytes<Four>(&total));
  }
}

/// Adds the product of packed A and `k` rows of `b`. `walk_from(column)` starts a walk.
template <class T, class WalkFrom>
void dot_block(Index rows, Index columns, const T* b, Index b_stride, Index k,
               const Workspace space, const WalkFrom walk_from) {
  const Index a_stride = space.block_words + line_words;
  const Index rows_per_pass = rows <= dot_rows ? rows : ceil_div(rows, ceil_div(rows, dot_rows));
  for (Index column = 0; column < columns; column += dot_columns) {
    const AlongK<T> reader{b + column * b_stride, b_stride, 1, columns - column, k};
    auto walk = walk_from(column);
    for (Index row = 0; row < rows; row += rows_per_pass) {
      with_constant<dot_rows>(std::min(rows_per_pass, rows - row), [&](auto count) {
        dot_products<decltype(count)::value>(space.a + row * a_stride, a_stride, reader,
                                             space.sums.at(row, column), walk);
      });
    }
  }
}

/// With a mask, a round of packing must be whole blocks.
inline void dot_loop(const Tile& tile, const Workspace& space) {
  const Index block_k = space.block_words * word_depth;
  const Index a_stride = space.block_words + line_words;
  const Index passes = ceil_div(tile.m, dot_rows);
  update(space.sums, tile.m, tile.n, [](Floats, Index, Index) { return Floats{}; });
  for (Index first_k = 0; first_k < tile.k; first_k += block_k) {
    const Index k = std::min(block_k, tile.k - first_k);
    each_piece_of_a(tile, 0, tile.m, first_k, k,
                    [&](const Block& a, Index rows, const Span& span, Index row, Index word) {
                      float* const packed = space.a + row * a_stride + word;
                      pack_rows(a, rows, span.length, packed, a_stride);
                      for (Index i = 0; span.scale != 1.0F && i < rows; ++i) {
                        scale_words(packed + i * a_stride, words_in(span.length), span.scale);
                      }
                    });
    if (tile.mask.along_k != nullptr) {
      const Index size = tile.mask.block_size;
      const KeptWalk walk{{tile.mask.along_k + first_k / size, ceil_div(k, size)}, size, k, passes};
      const Index end = span_at(tile.mask, first_k + k - 1, 1).first + 1;
      with_operand(tile.b, [&](const auto* data) {
        dot_block(tile.m, tile.n, data, tile.b.column_stride, end, space,
                  [=](Index) { return walk; });
      });
      continue;
    }
    const Block b = tile.b.at(first_k, 0);
    const Index step = Lookahead::step_for(k * b.element_bytes(), passes * (words_in(k) / lanes));
    // One pass over long float32 columns only waits for memory, and a second stream would slow it.
    constexpr Index long_column = 1024;
    const bool looks_ahead = passes > 1 || b.dtype != DType::float32 || k < long_column;
    const Lookahead ahead = looks_ahead ? Lookahead::along(b.at(0, dot_columns).transposed(), step)
                                        : Lookahead::idle(space.a);
    with_operand(b, [&](const auto* data) {
      dot_block(tile.m, tile.n, data, b.column_stride, k, space, [=](Index column) {
        return WholeWalk{
            {ahead.position + column * ahead.row_bytes, ahead.row_bytes, ahead.step_bytes}};
      });
    });
  }
  finish_rows(tile, 0, tile.m, space.sums);
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
