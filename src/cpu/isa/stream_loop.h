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

/// Adds the product of `stream_k` rows of B, `columns` wide, to the sums, with a factor.
template <int Rows, class T>
[[gnu::noinline]] void stream_rows(const float* packed_a, const T* data, Index k_stride,
                                   Index columns, float scale, Sums sums) {
  const bool is_scaled = scale != 1.0F;
  for (Index column = 0; column < columns; column += tile_columns) {
    RegisterTile<Rows, tile_vectors> tile{};
    const Sums target = sums.at(0, column);
    if (!is_scaled) tile.each(target, [](Floats& x, const float* sum) { x = load(sum); });
    const float* a = packed_a;
    InPlaceB<T> b{data + column, k_stride};
#pragma GCC unroll 2
    for (int word = 0; word < stream_k / word_depth; ++word) tile.step(a, b);
    if (is_scaled)
      tile.each(target, [=](Floats& x, const float* sum) { x = scale * x + load(sum); });
    tile.each(target, [](Floats x, float* sum) { store(sum, x); });
  }
}

/// Adds the product of a span of `b`, `columns` wide: an edge that `stream_rows` cannot take.
inline void multiply_edge(const Block& b, const Span& span, Index rows, Index columns, Sums sums,
                          const Workspace& space) {
  const PackedB packed = PackedB::in(space.b, space.block_words);
  const float* const a = space.a + words_in(span.first);
  for (Index column = 0; span.length > 0 && column < columns; column += tile_columns) {
    const Index width = std::min<Index>(tile_columns, columns - column);
    pack_b(b.at(0, column), span, width, packed);
    for (Index row = 0; row < rows; row += tile_rows) {
      PanelProduct product{a + row * packed_a_stride, packed, words_in(span.length),
                           sums.at(row, column),      true,   {Lookahead::idle(a)},
                           Lookahead::idle(a)};
      multiply(product, rows - row, width);
    }
  }
}

/// Adds the product of packed A and `k` rows of `b`, in the kept blocks of `width` columns.
inline void stream_block(const Tile& tile, const Block& b, Index k, KeptBlocks kept, Index width,
                         const Workspace& space) {
  const Index whole_k = k / stream_k * stream_k;
  const Index whole_columns = tile.n / tile_columns * tile_columns;
  const bool is_masked = tile.mask.along_n != nullptr;
  with_operand(b, [&]<class T>(const T* data) {
    const Index bytes = width * sizeof(T);
    BlockCursor ahead(kept, stream_k * bytes);
    for (Index done = 0; done < whole_k; done += stream_k) {
      for (Index block = 0; block < kept.count; ++block, ahead.advance()) {
        for (Index i = 0; is_masked && i < stream_k && ahead.laps * stream_k + i < k; ++i) {
          prefetch_to_l2(data + (ahead.laps * stream_k + i) * b.row_stride + ahead.first(), bytes);
        }
        const Index column = kept.blocks[block].first;
        for (Index row = 0; row < tile.m; row += tile_rows) {
          with_constant<tile_rows>(tile.m - row, [&](auto rows) {
            stream_rows<decltype(rows)::value>(space.a + row * packed_a_stride + words_in(done),
                                               data + done * b.row_stride + column, b.row_stride,
                                               std::min(width, whole_columns - column),
                                               kept.blocks[block].scale,
                                               space.sums.at(row, column));
          });
        }
      }
    }
  });
  for (Index block = 0; block < kept.count; ++block) {
    const auto [column, scale] = kept.blocks[block];
    const Index end = std::min(column + width, tile.n);
    const Index edge = std::min(end, whole_columns);
    if (whole_k < k) {
      multiply_edge(b.at(0, column), {whole_k, k - whole_k, scale}, tile.m, edge - column,
                    space.sums.at(0, column), space);
    }
    if (edge < end) {
      multiply_edge(b.at(0, edge), {0, k, scale}, tile.m, end - edge, space.sums.at(0, edge),
                    space);
    }
  }
}

/// With a mask, a round of packing must be one block.
inline void stream_loop(const Tile& tile, const Workspace& space) {
  const Index block_k = space.block_words * word_depth;
  const KeptBlocks* const along_n = tile.mask.along_n;
  const KeptBlock everything{0, 1.0F};
  update(space.sums, tile.m, tile.n, [](Floats, Index, Index) { return Floats{}; });
  for (Index first_k = 0, round = 0; first_k < tile.k; first_k += block_k, ++round) {
    const KeptBlocks kept = along_n != nullptr ? along_n[round] : KeptBlocks{&everything, 1};
    if (kept.count == 0) continue;
    const Index k = std::min(block_k, tile.k - first_k);
    pack_a(tile, 0, tile.m, first_k, k, space.a);
    stream_block(tile, tile.b.at(first_k, 0), k, kept,
                 along_n != nullptr ? tile.mask.block_size : tile.n, space);
  }
  if (along_n != nullptr) {
    update(space.sums, tile.m, tile.n, [&](Floats x, Index /*row*/, Index column) {
      return x * tile.mask.result_scales[column / tile.mask.block_size];
    });
  }
  finish_rows(tile, 0, tile.m, space.sums);
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
