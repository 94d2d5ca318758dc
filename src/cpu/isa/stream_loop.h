#pragma once

// A few rows of A times a B that is contiguous along N. B is read in place, a few of its rows at a
// time from end to end, while the sums wait in cache. The hardware predicts such reads.

#include "cpu/isa/tile_rows.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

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

/// `stream_rows` for all rows of packed A.
template <class T>
WOOTZ_INLINE void stream_all_rows(const float* a, Index rows, const T* data, Index k_stride,
                                  Index columns, float scale, Sums sums) {
  for (Index row = 0; row < rows; row += tile_rows) {
    with_constant<tile_rows>(rows - row, [=](auto count) {
      stream_rows<decltype(count)::value>(a + row * packed_a_stride, data, k_stride, columns, scale,
                                          sums.at(row, 0));
    });
  }
}

/// Streams the kept blocks of the first `k` rows and `columns` columns of `b`.
inline void stream_kept(const Tile& tile, const Block& b, Index k, Index columns, KeptBlocks kept,
                        const Workspace& space) {
  const Index size = tile.mask.block_size;
  with_operand(b, [&]<class T>(const T* data) {
    const Index bytes = size * sizeof(T);
    BlockCursor ahead(kept, stream_k * bytes);
    for (Index done = 0; done < k; done += stream_k) {
      for (Index block = 0; block < kept.count; ++block, ahead.advance()) {
        const Index next = ahead.laps * stream_k;
        for (Index row = next; row < std::min(next + stream_k, k); ++row) {
          prefetch_to_l2(data + row * b.row_stride + ahead.first(), bytes);
        }
        const auto [column, scale] = kept.blocks[block];
        stream_all_rows(space.a + words_in(done), tile.m, data + done * b.row_stride + column,
                        b.row_stride, std::min(size, columns - column), scale,
                        space.sums.at(0, column));
      }
    }
  });
}

/// Adds the product of packed A and `k` rows of `b`, in the kept blocks of `width` columns.
WOOTZ_INLINE void stream_block(const Tile& tile, const Block& b, Index k, KeptBlocks kept,
                               Index width, const Workspace& space) {
  const Index whole_k = k / stream_k * stream_k;
  const Index whole_columns = tile.n / tile_columns * tile_columns;
  if (tile.mask.along_n != nullptr) {
    stream_kept(tile, b, whole_k, whole_columns, kept, space);
  } else {
    with_operand(b, [&](const auto* data) {
      for (Index done = 0; done < whole_k; done += stream_k) {
        stream_all_rows(space.a + words_in(done), tile.m, data + done * b.row_stride, b.row_stride,
                        whole_columns, 1.0F, space.sums);
      }
    });
  }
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
