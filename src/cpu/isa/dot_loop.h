#pragma once

// A few rows of A times a B that lies along K. Vectors run along K, so B is read in place,
// a few columns at a time from end to end, or block by block under a mask.

#include "cpu/isa/dot_coded.h"
#include "cpu/isa/tile_rows.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

inline constexpr int dot_rows = vector_registers == 32 ? 6 : 3;
inline constexpr int dot_columns = 4;

template <int Rows, int Columns>
struct DotTile {
  Floats accumulators[Rows][Columns];

  /// Takes in one vector along K. `b(column)` loads it.
  template <class B>
  WOOTZ_INLINE void step(const float* a, Index a_stride, const B& b) {
    Floats rows[Rows];
    WOOTZ_UNROLL
    for (int row = 0; row < Rows; ++row) rows[row] = load(a + row * a_stride);
    WOOTZ_UNROLL
    for (int column = 0; column < Columns; ++column) {
      const Floats words = b(column);
      WOOTZ_UNROLL
      for (int row = 0; row < Rows; ++row) {
        accumulators[row][column] = multiply_add(rows[row], words, accumulators[row][column]);
      }
    }
  }
};

/// Adds the products of `Rows` rows of packed A and the first lines of `b` to the accumulators.
template <int Rows, int Columns, class T, class Ahead>
[[gnu::noinline]] void dot_products(const float* a, Index a_stride, const AlongK<T>& b,
                                    Accumulators accumulators, Ahead& ahead) {
  // Past the edge the last column is repeated, into the padding of the accumulators.
  const T* columns[Columns];
  const Index rest = b.k - b.whole * word_depth;
  Floats tails[Columns] = {};
  WOOTZ_UNROLL
  for (int i = 0; i < Columns; ++i) {
    columns[i] = b.at(std::min<Index>(i, b.lines - 1), 0);
    if (rest > 0) tails[i] = load_few_words(columns[i] + b.whole * word_depth, 1, rest);
  }
  DotTile<Rows, Columns> tile{};
  if (rest > 0) tile.step(a + b.whole, a_stride, [&](int i) { return tails[i]; });
  Ahead in_registers = ahead;
  for (Index word = 0; word < b.whole; word += lanes) {
    in_registers.template fetch<Columns>();
    tile.step(a + word, a_stride,
              [&](int i) { return load_words(columns[i] + word * word_depth); });
  }
  ahead = in_registers;
  WOOTZ_UNROLL
  for (int i = 0; i < Rows * Columns; i += 4) {
    using Four = float __attribute__((vector_size(16)));
    const Floats* const sums = &tile.accumulators[i / Columns][i % Columns];
    Floats four[] = {sums[0], sums[1], sums[2], sums[3]};
    const Floats total = sum_lanes(four);
    float* const sum = accumulators.at(i / Columns, i % Columns).data;
    store_bytes(sum, load_bytes<Four>(sum) + load_bytes<Four>(&total));
  }
}

/// Adds the product of packed A and `k` rows of `b`. `ahead_of(column)` gives the lookahead that
/// runs beside `dot_columns` columns.
template <class T, class AheadOf>
WOOTZ_INLINE void dot_block(Index rows, Index columns, const T* b, Index b_stride, Index k,
                            const Workspace space, const AheadOf ahead_of) {
  const Index a_stride = space.block_words + line_words;
  const Index rows_per_pass = rows <= dot_rows ? rows : ceil_div(rows, ceil_div(rows, dot_rows));
  for (Index column = 0; column < columns; column += dot_columns) {
    const AlongK<T> reader{b + column * b_stride, b_stride, 1, columns - column, k};
    auto ahead = ahead_of(column);
    for (Index row = 0; row < rows; row += rows_per_pass) {
      with_constant<dot_rows>(std::min(rows_per_pass, rows - row), [&](auto count) {
        dot_products<decltype(count)::value, dot_columns>(
            space.a + row * a_stride, a_stride, reader, space.accumulators.at(row, column), ahead);
      });
    }
  }
}

/// `dot_block` for one row without a lookahead. More columns keep more loads in flight.
template <class T>
void dot_long_columns(Index columns, const T* b, Index b_stride, Index k, const Workspace& space) {
  constexpr int width = 2 * dot_columns;
  NoLookahead none;
  for (Index column = 0; column < columns; column += width, b += width * b_stride) {
    dot_products<1, width>(space.a, 0, AlongK<T>{b, b_stride, 1, columns - column, k},
                           space.accumulators.at(0, column), none);
  }
}

/// Adds the products of packed A and `Size` elements of a column to `accumulators`, whose lanes
/// stay apart.
template <int Size, class Rows, class T>
WOOTZ_INLINE void dot_column(const float* a, Index a_stride, Rows rows, const T* b,
                             Floats* accumulators) {
  constexpr int words = Size / word_depth;
  constexpr int vectors = std::min(words / lanes, vector_registers / 2);
  WOOTZ_UNROLL
  for (int word = 0; word < words; word += vectors * lanes) {
    Floats run[vectors];
    WOOTZ_UNROLL
    for (int v = 0; v < vectors; ++v) run[v] = load_words(b + (word + v * lanes) * word_depth);
    for (Index row = 0; row < rows; ++row) {
      Floats sum = accumulators[row];
      WOOTZ_UNROLL
      for (int v = 0; v < vectors; ++v) {
        sum = multiply_add(load(a + row * a_stride + word + v * lanes), run[v], sum);
      }
      accumulators[row] = sum;
    }
  }
}

WOOTZ_INLINE Index patch_columns(KeptBlocks kept, Index block_size, Index element_bytes) {
  const float share = kept_share(kept, block_size);
  if (share >= share_with_long_runs) return dot_columns;
  return share < share_with_few_neighbours && block_size * element_bytes > line_bytes ? 64 : 16;
}

/// Adds the product of packed A and whole kept blocks of `b`, a patch of columns at a time. Each
/// load then moves by a stride that the hardware can follow, and none runs on into a dropped block.
template <int Size, class Rows, class T>
[[gnu::noinline]] void dot_kept(Rows rows, Index columns, const T* b, Index b_stride,
                                KeptBlocks kept, const Workspace space) {
  constexpr Index most_accumulators = strip_rows * dot_columns;
  constexpr Index columns_ahead = 12;
  const Index a_stride = space.block_words + line_words;
  const Index group = std::min(patch_columns(kept, Size, sizeof(T)), most_accumulators / rows);
  Floats accumulators[most_accumulators];
  for (Index first = 0; first < columns; first += group, b += group * b_stride) {
    const Index count = std::min(group, columns - first);
    const T* const next_group = first + group < columns ? b + group * b_stride : b;
    std::fill_n(accumulators, count * rows, Floats{});
    for (Index block = 0; block < kept.count; ++block) {
      const T* const patch = b + kept.blocks[block].first;
      const T* const next = block + 1 < kept.count ? b + kept.blocks[block + 1].first
                                                   : next_group + kept.blocks[0].first;
      PatchLookahead ahead(patch, b_stride, count, columns_ahead, next);
      for (Index i = 0; i < count; ++i) {
        ahead.template fetch<Size>();
        dot_column<Size>(space.a + block * words_in(Size), a_stride, rows, patch + i * b_stride,
                         accumulators + i * rows);
      }
    }
    for (Index i = 0; i < count; ++i) {
      for (Index row = 0; row < rows; ++row) {
        *space.accumulators.at(row, first + i).data += sum_of_lanes(accumulators[i * rows + row]);
      }
    }
  }
}

/// Adds the product of packed A and `k` steps of a masked tile, whose last block may be short.
template <class T>
void dot_masked(const Tile& tile, const T* b, Index first_k, Index k, Workspace space) {
  const Index size = tile.mask.block_size;
  const Index b_stride = tile.b.column_stride;
  const KeptBlocks whole{tile.mask.along_k + first_k / size, k / size};
  const auto multiply_whole = [&](auto rows) {
    if (size == 32) return dot_kept<32>(rows, tile.n, b, b_stride, whole, space);
    if (size == 64) return dot_kept<64>(rows, tile.n, b, b_stride, whole, space);
    dot_kept<128>(rows, tile.n, b, b_stride, whole, space);
  };
  // Without a loop over rows, the processor sees further ahead.
  if (whole.count > 0 && tile.m == 1) multiply_whole(std::integral_constant<Index, 1>{});
  if (whole.count > 0 && tile.m > 1) multiply_whole(tile.m);
  if (k % size == 0) return;
  space.a += words_in(whole.count * size);
  dot_block(tile.m, tile.n, b + whole.blocks[whole.count].first, b_stride, k % size, space,
            [&](Index) { return Lookahead::idle(space.a); });
}

/// Adds the product of packed A and `k` codes of each column. A short group is decoded into L1.
inline void dot_groups(const Tile& tile, const CodedBlock& b, Index k, const Workspace& space) {
  const Index whole = b.groups_in(k) * b.group;
  if (whole > 0) dot_coded(tile.m, tile.n, b, whole, space);
  if (whole == k) return;
  each_decoded_patch(b.at(0, whole), tile.n, k - whole,
                     [&](const Decoded& patch, Index column, Index) {
                       const Workspace rest{space.a + words_in(whole), space.b,
                                            space.accumulators.at(0, column), space.block_words};
                       dot_block(tile.m, patch.lines, patch.data, patch.stride, patch.count, rest,
                                 [&](Index) { return Lookahead::idle(space.a); });
                     });
}

/// Adds the product of packed A and a span of columns that have gaps, which pass through L1.
template <class T>
void dot_spaced(const Tile& tile, const T* b, Index k, const Workspace& space) {
  constexpr Index piece = 512;
  alignas(line_bytes) float staged[dot_columns][piece / word_depth];
  const Index stride = tile.b.row_stride;
  for (Index column = 0; column < tile.n; column += dot_columns) {
    const Index columns = std::min<Index>(dot_columns, tile.n - column);
    for (Index first = 0; first < k; first += piece) {
      const Index count = std::min(piece, k - first);
      for (Index i = 0; i < columns; ++i) {
        const T* const source = b + (column + i) * tile.b.column_stride + first * stride;
        for (Index done = 0; done < count; done += lanes * word_depth) {
          prefetch_spaced(source + dot_columns * tile.b.column_stride + done * stride, stride,
                          lanes * word_depth);
          store(staged[i] + words_in(done),
                load_some_words(source + done * stride, stride, count - done));
        }
      }
      const Workspace part{space.a + words_in(first), nullptr, space.accumulators.at(0, column),
                           space.block_words};
      dot_block(tile.m, columns, reinterpret_cast<const WordElement*>(staged), piece, count, part,
                [&](Index) { return Lookahead::idle(space.a); });
    }
  }
}

/// Packs all rows of a tile for `dot_block`.
WOOTZ_INLINE void pack_dot_rows(const Tile& tile, Index first_k, Index k, const Workspace& space) {
  const Index a_stride = space.block_words + line_words;
  if (tile.coded_a != nullptr) return decode_a(tile, 0, tile.m, first_k, k, space.a, a_stride);
  each_piece_of_a(tile, 0, tile.m, first_k, k,
                  [&](const Block& a, Index rows, const Span& span, Index row, Index word) {
                    float* const packed = space.a + row * a_stride + word;
                    pack_rows(a, rows, span.length, packed, a_stride);
                    for (Index i = 0; span.scale != 1.0F && i < rows; ++i) {
                      scale_words(packed + i * a_stride, words_in(span.length), span.scale);
                    }
                  });
}

/// With a mask, a round of packing must be whole blocks.
inline void dot_loop(const Tile& tile, const Workspace& space) {
  const Index block_k = space.block_words * word_depth;
  const Index passes = ceil_div(tile.m, dot_rows);
  update(space.accumulators, tile.m, tile.n, [](Floats, Index, Index) { return Floats{}; });
  for (Index first_k = 0; first_k < tile.k; first_k += block_k) {
    const Index k = std::min(block_k, tile.k - first_k);
    pack_dot_rows(tile, first_k, k, space);
    if (tile.coded_b != nullptr) {
      dot_groups(tile, tile.coded_b->at(0, first_k), k, space);
      continue;
    }
    if (tile.b.row_stride != 1) {
      each_span(tile, first_k, k, [&](const Span& span, Index word) {
        const Workspace part{space.a + word, nullptr, space.accumulators, space.block_words};
        with_operand(tile.b.at(span.first, 0),
                     [&](const auto* data) { dot_spaced(tile, data, span.length, part); });
      });
      continue;
    }
    if (tile.mask.along_k != nullptr) {
      with_operand(tile.b, [&](const auto* data) { dot_masked(tile, data, first_k, k, space); });
      continue;
    }
    const Block b = tile.b.at(first_k, 0);
    const Index step = Lookahead::step_for(k * b.element_bytes(), passes * (words_in(k) / lanes));
    // One pass over long float32 columns only waits for memory, and a second stream would slow it.
    constexpr Index long_column = 1024;
    const bool looks_ahead = passes > 1 || b.dtype != DType::float32 || k < long_column;
    if (!looks_ahead && tile.m == 1) {
      with_operand(b, [&]<class T>(const T* data) {
        if constexpr (sizeof(T) == 4) dot_long_columns(tile.n, data, b.column_stride, k, space);
      });
      continue;
    }
    const Lookahead ahead = looks_ahead ? Lookahead::along(b.at(0, dot_columns).transposed(), step)
                                        : Lookahead::idle(space.a);
    with_operand(b, [&](const auto* data) {
      dot_block(tile.m, tile.n, data, b.column_stride, k, space, [=](Index column) {
        return Lookahead{ahead.position + column * ahead.row_bytes, ahead.row_bytes,
                         ahead.step_bytes};
      });
    });
  }
  finish_rows(tile, 0, tile.m, space.accumulators);
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
