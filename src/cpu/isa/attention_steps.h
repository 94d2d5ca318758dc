#pragma once

// A step of attention is queries times keys, the online softmax, and weights times values. Many
// queries meet packed keys in the micro-kernel. A few read the cache in place, with the kernels of
// the dot and stream loops.

#include "cpu/isa/cache_lookahead.h"
#include "cpu/isa/dot_loop.h"
#include "cpu/isa/online_softmax.h"
#include "cpu/isa/stream_loop.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

/// Calls `body(q, first, count)` for each round of packed queries, and its part of the head.
template <class Body>
WOOTZ_INLINE void each_query_round(const QueryTile& tile, Index row, const Body& body) {
  constexpr Index round = max_block_words * word_depth;
  float* q = tile.q + row * packed_a_stride;
  for (Index first = 0; first < tile.depth; first += round, q += tile.q_round_stride) {
    body(q, first, std::min(round, tile.depth - first));
  }
}

WOOTZ_INLINE PackedB packed_keys(const QueryTile& tile) {
  return PackedB::in(tile.k, round_up(words_in(tile.depth), lanes));
}

WOOTZ_INLINE PackedB packed_values(const QueryTile& tile) {
  return PackedB::in(tile.v, words_in(tile.block_keys));
}

inline void pack_query(const QueryTile& tile, Index row, const Block& q) {
  each_query_round(tile, row, [&](float* packed, Index first, Index count) {
    pack_rows(q.at(0, first), 1, count, packed, packed_a_stride);
  });
}

inline void widen_codes(CacheRows& cache, Index count, Index depth, float* memory) {
  constexpr Index rows_ahead = 16;
  constexpr Index run = 2 * lanes;
  const Index stride = cache.layout.column_stride;
  auto* target = reinterpret_cast<WordElement*>(memory);
  for (Index key = 0; key < count; ++key, target += widened_depth(depth)) {
    if (key + rows_ahead < count) prefetch_to_l2(cache.rows[key + rows_ahead], depth);
    for (Index first = 0; first < depth; first += run) {
      const Byte* codes = static_cast<const Byte*>(cache.rows[key]) + first * stride;
      Byte gathered[run];
      if (stride != 1 || first + run > depth) {
        for (Index i = 0; i < run; ++i) gathered[i] = first + i < depth ? codes[i * stride] : 0;
        codes = gathered;
      }
      store_two(target + first, e4m3_unit * load_small_e4m3(codes, 0),
                e4m3_unit * load_small_e4m3(codes, 1));
    }
    cache.rows[key] = target;
  }
  cache.layout = {nullptr, word_depth == 2 ? DType::bfloat16 : DType::float32, widened_depth(depth),
                  1};
}

inline void pack_keys(const QueryTile& tile, const KeyBlock& block) {
  pack_b(block.k.from(0).transposed(), tile.depth, block.keys.size(), packed_keys(tile));
  pack_b(block.v.from(0), block.keys.size(), tile.value_depth, packed_values(tile));
}

/// Multiplies panel by panel, and spreads the prefetching of `keys` between them.
inline void multiply_and_prefetch(PanelProduct product, Index rows, Index columns,
                                  const CacheRows& cache, Range keys, Index depth) {
  if (keys.empty()) return multiply(product, rows, columns);
  const Index share = ceil_div(keys.size(), ceil_div(columns, tile_columns));
  for (Index column = 0; column < columns; column += tile_columns, keys.begin += share) {
    prefetch_rows(cache, keys.within({keys.begin, keys.begin + share}), depth);
    multiply(product, rows, std::min<Index>(tile_columns, columns - column));
  }
}

inline void attend_packed(const QueryTile* tiles, const AttentionStep& step) {
  const QueryTile& tile = *tiles;
  const Index skipped = (step.keys->begin - step.block.keys.begin) / tile_columns * tile_columns;
  const Range keys{step.block.keys.begin + skipped, step.keys->end};
  const Index rows = step.rows.size();
  const PackedB k = packed_keys(tile);
  const PackedB v = packed_values(tile);
  const Lookahead idle = Lookahead::idle(tile.scores.data);

  each_query_round(tile, step.rows.begin, [&](float* q, Index first, Index count) {
    const PackedB b{k.at(words_in(first), skipped), k.panel_stride};
    // A tall tile's queries do not stay in L2 from one block to the next.
    const Index words = words_in(count);
    const Index fetches = ceil_div(keys.size(), tile_columns) * fetches_per_panel(words);
    const Lookahead next_q =
        Lookahead::along({q + rows * packed_a_stride, DType::float32, packed_a_stride},
                         Lookahead::step_for(words * sizeof(float), fetches));
    multiply_and_prefetch({q, b, words, tile.scores, first > 0, {next_q}, idle}, rows, keys.size(),
                          step.next.k, first == 0 ? step.ahead : Range{}, tile.depth);
  });
  online_softmax(tile, step.rows, keys);
  const PackedB b{v.at(words_in(skipped), 0), v.panel_stride};
  const Accumulators accumulators = tile.accumulators.at(step.rows.begin, 0);
  multiply_and_prefetch(
      {tile.scores.data, b, words_in(keys.size()), accumulators, true, {idle}, idle}, rows,
      tile.value_depth, step.next.v, step.ahead, tile.value_depth);
}

/// How many keys a head reads in place, from the start of the block.
WOOTZ_INLINE Index keys_read(const AttentionStep& step, Index head) {
  return step.keys[head].empty() ? 0 : step.keys[head].end - step.block.keys.begin;
}

/// Calls `body(head, key, count)` for each band of `stream_k` keys of each head. Heads go
/// innermost, which is the order of their memory.
template <class Body>
WOOTZ_INLINE void each_band(const AttentionStep& step, Index keys, const Body& body) {
  for (Index key = 0; key < keys; key += stream_k) {
    for (Index head = 0; head < step.heads; ++head) {
      const Index left = keys_read(step, head) - key;
      if (left > 0) body(head, key, std::min<Index>(stream_k, left));
    }
  }
}

template <class Streams>
void multiply_keys_in_place(const QueryTile* tiles, const AttentionStep& step, Index keys,
                            const Streams& streams) {
  const Index rows = step.rows.size();
  for (Index head = 0; head < step.heads; ++head) {
    update(tiles[head].scores, rows, keys_read(step, head),
           [](Floats, Index, Index) { return Floats{}; });
  }
  const CacheRows& k = step.block.k;
  const Index passes = ceil_div(rows, dot_rows);
  each_query_round(*tiles, step.rows.begin, [&](float* q, Index first, Index depth) {
    const Index step_bytes = ceil_div(tiles->depth * k.layout.element_bytes(),
                                      std::max<Index>(passes * (words_in(depth) / lanes), 1));
    with_operand(k.layout, [&]<class T>(const T*) {
      each_band(step, keys, [&](Index head, Index key, Index count) {
        const QueryTile& tile = tiles[head];
        const Workspace space{tile.q + (q - tiles->q), nullptr, tile.scores.at(0, key),
                              max_block_words};
        dot_block(rows, count, static_cast<const T*>(k.from(key, head).data) + first,
                  k.layout.row_stride, depth, space, [&](Index column) {
                    return streams.beside_keys(head, key + column, step_bytes);
                  });
      });
    });
  });
}

template <class Streams>
void multiply_values_in_place(const QueryTile* tiles, const AttentionStep& step, Index keys,
                              const Streams& streams) {
  const Index rows = step.rows.size();
  each_band(step, keys, [&](Index head, Index key, Index count) {
    const QueryTile& tile = tiles[head];
    const Accumulators accumulators = tile.accumulators.at(step.rows.begin, 0);
    const auto band = streams.beside_values(head, key);
    const Block v = step.block.v.from(key, head);
    const Workspace space{tile.scores.data + words_in(key), tile.v, {}, stream_k};
    const Index whole = count == stream_k ? tile.value_depth / tile_columns * tile_columns : 0;
    with_operand(v, [&](const auto* data) {
      stream_all_rows(space.a, rows, data, v.row_stride, whole, 1.0F, accumulators, band);
    });
    if (whole == tile.value_depth) return;
    multiply_edge(v.at(0, whole), {0, count, 1.0F}, rows, tile.value_depth - whole,
                  accumulators.at(0, whole), space);
  });
}

inline void attend_in_place(const QueryTile* tiles, const AttentionStep& step) {
  Index keys = 0;
  for (Index head = 0; head < step.heads; ++head) keys = std::max(keys, keys_read(step, head));
  const auto attend = [&](const auto& streams) {
    multiply_keys_in_place(tiles, step, keys, streams);
    for (Index head = 0; head < step.heads; ++head) {
      if (step.keys[head].empty()) continue;
      online_softmax(tiles[head], step.rows, {step.block.keys.begin, step.keys[head].end});
    }
    multiply_values_in_place(tiles, step, keys, streams);
  };
  if (step.heads == 1 && ManyStreams::suits(step.block.k, keys, tiles->depth)) {
    return attend(ManyStreams(step, keys));
  }
  attend(OneStream(*tiles, step, keys));
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
