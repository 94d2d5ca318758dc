#pragma once

// A step of attention for a few queries, which read the cache in place with the kernels of the dot
// and stream loops.

#include "cpu/isa/attention_steps.h"
#include "cpu/isa/cache_lookahead.h"
#include "cpu/isa/dot_loop.h"
#include "cpu/isa/stream_loop.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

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
    const float* const weights = tile.scores.data + words_in(key);
    const Index whole = count == stream_k ? tile.value_depth / tile_columns * tile_columns : 0;
    with_operand(v, [&](const auto* data) {
      stream_all_rows(weights, rows, data, v.row_stride, whole, 1.0F, accumulators, band);
    });
    if (whole == tile.value_depth) return;
    multiply_edge(v.at(0, whole), {0, count, 1.0F}, weights, rows, tile.value_depth - whole,
                  accumulators.at(0, whole));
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
