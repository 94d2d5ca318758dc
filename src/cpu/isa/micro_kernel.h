#pragma once

// The register tile: words of A are broadcast, and multiply vectors of B.

#include <algorithm>

#include "cpu/isa/direct_results.h"
#include "cpu/isa/lookahead.h"
#include "cpu/isa/panels.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

/// Vector registers need no setting up.
struct KernelScope {};

template <int Rows, int Vectors>
struct RegisterTile {
  Floats accumulators[Rows][Vectors];

  /// Calls `body` with each vector of the tile and its place in `memory`.
  template <class Body>
  WOOTZ_INLINE void each(Accumulators memory, const Body& body) {
    WOOTZ_UNROLL
    for (int row = 0; row < Rows; ++row, memory = memory.at(1, 0)) {
      WOOTZ_UNROLL
      for (int v = 0; v < Vectors; ++v) body(accumulators[row][v], memory.data + v * lanes);
    }
  }

  /// Takes in one word along K.
  template <class B>
  WOOTZ_INLINE void step(const float*& a, B& b, Index a_stride = packed_a_stride) {
    Floats vectors[Vectors];
    WOOTZ_UNROLL
    for (int v = 0; v < Vectors; ++v) vectors[v] = b.vector(v);
    WOOTZ_UNROLL
    for (int row = 0; row < Rows; ++row) {
      const float* const word = a + row * a_stride;
      WOOTZ_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        Floats& sum = accumulators[row][v];
        sum = Vectors == 1 ? multiply_add(word, vectors[v], sum)
                           : multiply_add(broadcast(*word), vectors[v], sum);
      }
    }
    ++a;
    b.next_word();
  }
};

/// One block along K of a row of register tiles. It moves right as they are multiplied.
struct PanelProduct {
  const float* a;
  PackedB b;
  Index words;
  Accumulators accumulators;
  bool accumulates;         ///< Whether `accumulators` holds earlier blocks.
  JumpingLookahead next_a;  ///< Fetched `fetches_per_panel` times for each panel.
  Lookahead out;            ///< Fetched once for each vector of columns.
  DirectResults results = {};
};

WOOTZ_INLINE Index fetches_per_panel(Index words) { return words / line_words + 1; }

template <int Rows, int Vectors, bool Jumps>
[[gnu::noinline]] void multiply_panels(PanelProduct& product, Index panels) {
  for (; panels > 0; --panels) {
    RegisterTile<Rows, Vectors> tile{};
    const bool is_direct = Rows == tile_rows && product.results.out.data != nullptr;
    // Earlier accumulators are added last, so that there is time to fetch them.
    if (!is_direct)
      tile.each(product.accumulators, [](Floats, const float* sum) { __builtin_prefetch(sum); });
    for (int v = 0; v < Vectors; ++v) product.out.fetch<Rows>();
    const float* a = product.a;
    PackedB b = product.b;
    for (Index lines = product.words / line_words; lines > 0; --lines) {
      product.next_a.fetch<Rows, Jumps>();
#pragma GCC unroll 4
      for (int word = 0; word < line_words; ++word) tile.step(a, b);
    }
    product.next_a.fetch<Rows, Jumps>();
    for (Index words = product.words % line_words; words > 0; --words) tile.step(a, b);
    if (product.accumulates)
      tile.each(product.accumulators, [](Floats& x, float* sum) { x += load(sum); });
    if (is_direct) {
      product.results.take(tile.accumulators);
    } else {
      tile.each(product.accumulators, [](Floats x, float* sum) { store(sum, x); });
    }
    product.accumulators.data += tile_columns;
    product.b.data += product.b.panel_stride;
  }
}

template <int Rows, bool Jumps>
WOOTZ_INLINE void multiply_vectors(PanelProduct& product, Index vectors) {
  if (vectors >= tile_vectors)
    multiply_panels<Rows, tile_vectors, Jumps>(product, vectors / tile_vectors);
  if (vectors % tile_vectors == 0) return;
  with_constant<tile_vectors - 1>(vectors % tile_vectors, [&](auto vector_count) {
    multiply_panels<Rows, decltype(vector_count)::value, Jumps>(product, 1);
  });
}

/// Multiplies up to `tile_rows` rows of packed A by `columns` columns of packed B.
inline void multiply(PanelProduct& product, Index rows, Index columns) {
  const Index vectors = ceil_div(columns, lanes);
  // Testing for jumps slows a dense product. Only a whole register tile has rows after it to fetch.
  if (product.next_a.jump != product.next_a.end && rows == tile_rows) {
    return multiply_vectors<tile_rows, true>(product, vectors);
  }
  with_constant<tile_rows>(rows, [&](auto row_count) {
    multiply_vectors<decltype(row_count)::value, false>(product, vectors);
  });
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
