#pragma once

// A few rows of A times a B that is contiguous along N. B is read in place, a few of its rows at a
// time from end to end, while the sums wait in cache. The hardware predicts such reads.

#include "cpu/isa/tile_rows.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

/// Rows a power of two apart share a cache set, so no more are open than L1 has ways.
inline constexpr int stream_k = 8;

/// B where it lies, with the interface of PackedB.
template <class T>
struct InPlaceB {
  const T* data;
  Index k_stride;

  WOOTZ_INLINE Floats vector(int index) const {
    return make_words([&](int i) { return load(data + i * k_stride + index * lanes); });
  }
  WOOTZ_INLINE void next_word() { data += word_depth * k_stride; }
};

/// Adds the product of `stream_k` rows of B, `columns` wide, to the sums.
template <int Rows, class T>
[[gnu::noinline]] void stream_rows(const float* packed_a, const T* data, Index k_stride,
                                   Index columns, Sums sums) {
  for (Index column = 0; column < columns; column += tile_columns) {
    RegisterTile<Rows, tile_vectors> tile;
    tile.each(sums.at(0, column), [](Floats& x, const float* sum) { x = load(sum); });
    const float* a = packed_a;
    InPlaceB<T> b{data + column, k_stride};
#pragma GCC unroll 2
    for (int word = 0; word < stream_k / word_depth; ++word) tile.step(a, b);
    tile.each(sums.at(0, column), [](Floats x, float* sum) { store(sum, x); });
  }
}

/// Adds the product of the `k` x `columns` edge of B that `stream_rows` cannot take.
inline void multiply_edge(const Block& b, Index rows, Index columns, Index k, const float* a,
                          Sums sums, const Workspace& space) {
  const PackedB packed = PackedB::in(space.b, space.block_words);
  for (Index column = 0; k > 0 && column < columns; column += tile_columns) {
    const Index width = std::min<Index>(tile_columns, columns - column);
    pack_b(b.at(0, column), k, width, packed);
    for (Index row = 0; row < rows; row += tile_rows) {
      PanelProduct product{a + row * packed_a_stride, packed, words_in(k),
                           sums.at(row, column),      true,   Lookahead::idle(a),
                           Lookahead::idle(a)};
      multiply(product, rows - row, width);
    }
  }
}

inline void stream_loop(const Tile& tile, const Workspace& space) {
  const Index block_k = space.block_words * word_depth;
  const Index columns = tile.n / tile_columns * tile_columns;
  update(space.sums, tile.m, tile.n, [](Floats, Index, Index) { return Floats{}; });
  for (Index first_k = 0; first_k < tile.k; first_k += block_k) {
    const Index k = std::min(block_k, tile.k - first_k);
    const Block b = tile.b.at(first_k, 0);
    pack_a(tile, 0, tile.m, first_k, k, space.a);
    Index done = 0;
    for (; done + stream_k <= k; done += stream_k) {
      for (Index row = 0; row < tile.m; row += tile_rows) {
        with_operand(b.at(done, 0), [&](const auto* data) {
          with_constant<tile_rows>(tile.m - row, [&](auto rows) {
            stream_rows<decltype(rows)::value>(space.a + row * packed_a_stride + words_in(done),
                                               data, b.row_stride, columns, space.sums.at(row, 0));
          });
        });
      }
    }
    multiply_edge(b.at(done, 0), tile.m, columns, k - done, space.a + words_in(done), space.sums,
                  space);
    multiply_edge(b.at(0, columns), tile.m, tile.n - columns, k, space.a, space.sums.at(0, columns),
                  space);
  }
  finish_rows(tile, 0, tile.m, space.sums);
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
