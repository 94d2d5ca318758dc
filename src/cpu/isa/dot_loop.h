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

/// Adds the products of `Rows` rows of packed A and the first lines of `b` to the sums.
template <int Rows, class T>
[[gnu::noinline]] void dot_products(const float* a, Index a_stride, const AlongK<T>& b, Sums sums,
                                    Lookahead& shared_ahead) {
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
  Lookahead ahead = shared_ahead;
  if (b.whole < b.length) tile.step(a + b.whole, a_stride, [&](int i) { return tails[i]; });
  for (Index word = 0; word < b.whole; word += lanes) {
    ahead.fetch<dot_columns>();
    tile.step(a + word, a_stride,
              [&](int i) { return load_words(columns[i] + word * word_depth); });
  }
  shared_ahead = ahead;
  WOOTZ_UNROLL
  for (int row = 0; row < Rows; ++row) {
    using Four = float __attribute__((vector_size(4 * dot_columns)));
    const Floats total = sum_lanes(tile.sums[row]);
    float* const sum = sums.at(row, 0).data;
    store_bytes(sum, load_bytes<Four>(sum) + load_bytes<Four>(&total));
  }
}

inline void dot_loop(const Tile& tile, const Workspace& space) {
  const Index block_k = space.block_words * word_depth;
  const Index a_stride = space.block_words + line_words;
  const Index passes = ceil_div(tile.m, dot_rows);
  const Index rows_per_pass = ceil_div(tile.m, passes);
  update(space.sums, tile.m, tile.n, [](Floats, Index, Index) { return Floats{}; });
  for (Index first_k = 0; first_k < tile.k; first_k += block_k) {
    const Index k = std::min(block_k, tile.k - first_k);
    each_run(tile, 0, tile.m, [&](const Run& run, Index done) {
      pack_rows(run.a(tile).at(0, first_k), run.rows, k, space.a + done * a_stride, a_stride);
    });
    const Block b = tile.b.at(first_k, 0).transposed();
    const Index step = Lookahead::step_for(k * b.element_bytes(), passes * (words_in(k) / lanes));
    // One pass over long float32 columns only waits for memory, and a second stream would slow it.
    constexpr Index long_column = 1024;
    const bool looks_ahead = passes > 1 || b.dtype != DType::float32 || k < long_column;
    with_operand(b, [&]<class T>(const T* data) {
      for (Index column = 0; column < tile.n; column += dot_columns) {
        const AlongK<T> reader{data + column * b.row_stride, b.row_stride, 1, tile.n - column, k};
        Lookahead ahead = looks_ahead ? Lookahead::along(b.at(column + dot_columns, 0), step)
                                      : Lookahead::idle(space.a);
        for (Index row = 0; row < tile.m; row += rows_per_pass) {
          with_constant<dot_rows>(std::min(rows_per_pass, tile.m - row), [&](auto rows) {
            dot_products<decltype(rows)::value>(space.a + row * a_stride, a_stride, reader,
                                                space.sums.at(row, column), ahead);
          });
        }
      }
    });
  }
  finish_rows(tile, 0, tile.m, space.sums);
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
