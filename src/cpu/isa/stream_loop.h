#pragma once

// A few rows of A times a B that is contiguous along N. B is read in place, a few of its rows at a
// time from end to end, while the accumulators wait in cache. The hardware predicts such reads.
// Blocks that a mask scatters are read one by one instead, behind a prefetch.

#include "cpu/isa/tile_rows.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

// A band is the rows of B that a register tile takes in between loading and storing its
// accumulators.

/// Long rows, which need no prefetching.
struct LongBand {
  static constexpr Index rows = stream_k;
  static constexpr int vectors_for(int /*rows_of_a*/) { return tile_vectors; }

  template <int Rows, int Vectors, class T>
  WOOTZ_INLINE void take_in(RegisterTile<Rows, Vectors>& tile, const float* a, InPlaceB<T> b,
                            Index /*column*/) const {
#pragma GCC unroll 2
    for (int word = 0; word < rows / word_depth; ++word) tile.step(a, b);
  }
};

/// Rows of one kept block, or the last few of B. They arrive fastest if each is read whole, by a
/// wide register tile.
template <class T>
struct PatchBand {
  Index rows;
  const T* next;

  static constexpr int vectors_for(int rows_of_a) {
    int vectors = tile_vectors;
    while (vectors < 8 && 4 * vectors * rows_of_a <= vector_registers) vectors *= 2;
    return vectors;
  }

  template <int Rows, int Vectors>
  WOOTZ_INLINE void take_in(RegisterTile<Rows, Vectors>& tile, const float* a, InPlaceB<T> b,
                            Index column) const {
    constexpr Index distance = 16;
    PatchLookahead ahead(b.data, b.k_stride, rows, distance, next + column);
    for (Index row = 0; row < rows; row += word_depth) {
      for (int i = 0; i < word_depth; ++i) ahead.template fetch<Vectors * lanes>();
      tile.step(a, b);
    }
  }
};

/// Any number of rows and columns, a vector at a time. Nothing past them is read.
struct EdgeBand {
  Index rows;
  Index columns;

  static constexpr int vectors_for(int /*rows_of_a*/) { return 1; }

  template <int Rows, class T>
  WOOTZ_INLINE void take_in(RegisterTile<Rows, 1>& tile, const float* a, InPlaceB<T> b,
                            Index column) const {
    struct {
      AcrossK<T> edge;
      Index word = 0;

      WOOTZ_INLINE Floats vector(int /*index*/) const { return edge.part(word, 0); }
      WOOTZ_INLINE void next_word() { ++word; }
    } reader{{b.data, b.k_stride, columns - column, rows}};
    while (reader.word < reader.edge.lines) tile.step(a, reader);
  }
};

/// Adds the product of a band of B, `columns` wide, to the accumulators, with a factor.
template <int Rows, int Vectors, class T, class Band>
[[gnu::noinline]] void stream_rows(const float* a, const T* data, Index k_stride, Index columns,
                                   float scale, Accumulators accumulators, const Band band) {
  constexpr int width = Vectors * lanes;
  if constexpr (Vectors > tile_vectors) {
    if (columns % width != 0) {
      return stream_rows<Rows, Vectors / 2>(a, data, k_stride, columns, scale, accumulators, band);
    }
  }
  const bool is_scaled = scale != 1.0F;
  for (Index column = 0; column < columns; column += width) {
    RegisterTile<Rows, Vectors> tile{};
    const Accumulators target = accumulators.at(0, column);
    if (!is_scaled) tile.each(target, [](Floats& x, const float* sum) { x = load(sum); });
    band.take_in(tile, a, InPlaceB<T>{data + column, k_stride}, column);
    if (is_scaled)
      tile.each(target, [=](Floats& x, const float* sum) { x = scale * x + load(sum); });
    tile.each(target, [](Floats x, float* sum) { store(sum, x); });
  }
}

/// `stream_rows` for all rows of packed A.
template <class T, class Band = LongBand>
WOOTZ_INLINE void stream_all_rows(const float* a, Index rows, const T* data, Index k_stride,
                                  Index columns, float scale, Accumulators accumulators,
                                  const Band& band = {}) {
  for (Index row = 0; row < rows; row += tile_rows) {
    with_constant<tile_rows>(rows - row, [=]<int Rows>(std::integral_constant<int, Rows>) {
      stream_rows<Rows, Band::vectors_for(Rows)>(a + row * packed_a_stride, data, k_stride, columns,
                                                 scale, accumulators.at(row, 0), band);
    });
  }
}

/// Adds the product of a span of `b`, `columns` wide, where no whole band fits.
inline void multiply_edge(const Block& b, const Span& span, const float* a, Index rows,
                          Index columns, Accumulators accumulators) {
  with_operand(b.at(span.first, 0), [&](const auto* data) {
    stream_all_rows(a + words_in(span.first), rows, data, b.row_stride, columns, span.scale,
                    accumulators, EdgeBand{span.length, columns});
  });
}

/// Streams the runs of kept blocks in the first `k` rows and `columns` columns of `b`.
template <class T>
void stream_runs(const Tile& tile, const T* b, Index k, Index columns, KeptBlocks kept, Index width,
                 const Workspace& space) {
  const Index stride = tile.b.row_stride;
  for (Index done = 0; done < k; done += stream_k) {
    for (Index block = 0; block < kept.count;) {
      const auto [column, scale] = kept.blocks[block];
      Index end = column + width;
      while (++block < kept.count && kept.blocks[block].first == end &&
             kept.blocks[block].scale == scale) {
        end += width;
      }
      stream_all_rows(space.a + words_in(done), tile.m, b + done * stride + column, stride,
                      std::min(end, columns) - column, scale, space.accumulators.at(0, column));
    }
  }
}

/// `stream_runs` for scattered blocks. `later` is the patch to prefetch after the last.
template <class T>
void stream_patches(const Tile& tile, const T* b, Index k, Index columns, KeptBlocks kept,
                    const T* later, const Workspace& space) {
  const Index stride = tile.b.row_stride;
  // A whole block is the fastest patch, unless cache lines must last until another register tile,
  // or a neighbouring block, reads them too.
  const bool is_read_once =
      tile.m <= 2 && kept_share(kept, tile.mask.block_size) < share_with_few_neighbours;
  const Index band = is_read_once ? k : 2 * stream_k;
  for (Index done = 0; done < k; done += band) {
    const T* const rows = b + done * stride;
    const T* const next_band =
        done + band < k ? rows + band * stride + kept.blocks[0].first : later;
    for (Index block = 0; block < kept.count; ++block) {
      const auto [column, scale] = kept.blocks[block];
      const T* const next =
          block + 1 < kept.count ? rows + kept.blocks[block + 1].first : next_band;
      stream_all_rows(space.a + words_in(done), tile.m, rows + column, stride,
                      std::min(tile.mask.block_size, columns - column), scale,
                      space.accumulators.at(0, column),
                      PatchBand<T>{std::min(band, k - done), next});
    }
  }
}

/// Adds the product of packed A and `k` rows of `b`, in the kept blocks of `width` columns.
WOOTZ_INLINE void stream_block(const Tile& tile, const Block& b, Index k, KeptBlocks kept,
                               Index width, const void* later, const Workspace& space) {
  const Index whole_k = k / stream_k * stream_k;
  const Index whole_columns = tile.n / tile_columns * tile_columns;
  with_operand(b, [&]<class T>(const T* data) {
    if (tile.mask.along_n == nullptr ||
        (kept.count > 1 && kept_share(kept, width) >= share_with_long_runs)) {
      return stream_runs(tile, data, whole_k, whole_columns, kept, width, space);
    }
    stream_patches(tile, data, whole_k, whole_columns, kept, static_cast<const T*>(later), space);
  });
  for (Index block = 0; block < kept.count; ++block) {
    const auto [column, scale] = kept.blocks[block];
    const Index end = std::min(column + width, tile.n);
    const Index edge = std::min(end, whole_columns);
    // The last few rows are read in place too, unless they end in half a word.
    if (whole_k < k && k % word_depth == 0) {
      with_operand(b.at(whole_k, column), [&]<class T>(const T* data) {
        stream_all_rows(space.a + words_in(whole_k), tile.m, data, b.row_stride, edge - column,
                        scale, space.accumulators.at(0, column), PatchBand<T>{k - whole_k, data});
      });
    } else if (whole_k < k) {
      multiply_edge(b.at(0, column), {whole_k, k - whole_k, scale}, space.a, tile.m, edge - column,
                    space.accumulators.at(0, column));
    }
    if (edge < end) {
      multiply_edge(b.at(0, edge), {0, k, scale}, space.a, tile.m, end - edge,
                    space.accumulators.at(0, edge));
    }
  }
}

/// Adds the product of packed A and `k` rows of quantized weights.
[[gnu::noinline]] inline void stream_coded(const Tile& tile, Index first_k, Index k,
                                           const Workspace& space) {
  const KeptBlock everything{0, 1.0F};
  Tile part{.m = tile.m};
  each_decoded_patch(tile.coded_b->at(first_k, 0), k, tile.n,
                     [&](const Decoded& patch, Index row, Index column) {
                       part.n = patch.count;
                       part.b = patch.block();
                       stream_block(part, part.b, patch.lines, {&everything, 1}, part.n, nullptr,
                                    {space.a + words_in(row), space.b,
                                     space.accumulators.at(0, column), space.block_words});
                     });
}

/// With a mask, a round of packing must be one block.
inline void stream_loop(const Tile& tile, const Workspace& space) {
  const Index block_k = space.block_words * word_depth;
  const KeptBlocks* const along_n = tile.mask.along_n;
  const KeptBlock everything{0, 1.0F};
  update(space.accumulators, tile.m, tile.n, [](Floats, Index, Index) { return Floats{}; });
  for (Index first_k = 0, round = 0; first_k < tile.k; first_k += block_k, ++round) {
    const KeptBlocks kept = along_n != nullptr ? along_n[round] : KeptBlocks{&everything, 1};
    if (kept.count == 0) continue;
    const Index k = std::min(block_k, tile.k - first_k);
    pack_a(tile, 0, tile.m, first_k, k, space.a);
    if (tile.coded_b != nullptr) {
      stream_coded(tile, first_k, k, space);
      continue;
    }
    const bool goes_on = along_n != nullptr && first_k + k < tile.k && along_n[round + 1].count > 0;
    const Block later = goes_on ? tile.b.at(first_k + k, along_n[round + 1].blocks[0].first)
                                : tile.b.at(first_k, kept.blocks[0].first);
    stream_block(tile, tile.b.at(first_k, 0), k, kept,
                 along_n != nullptr ? tile.mask.block_size : tile.n, later.data, space);
  }
  if (along_n != nullptr) {
    update(space.accumulators, tile.m, tile.n, [&](Floats x, Index /*row*/, Index column) {
      return x * tile.mask.result_scales[column / tile.mask.block_size];
    });
  }
  finish_rows(tile, 0, tile.m, space.accumulators);
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
