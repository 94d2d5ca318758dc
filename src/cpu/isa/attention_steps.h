#pragma once

// A step of attention is queries times keys, the online softmax, and weights times values. Here
// many queries meet packed keys in the micro-kernel.

#include "cpu/isa/codes.h"
#include "cpu/isa/online_softmax.h"
#include "cpu/isa/row_product.h"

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

inline void start_query_rows(const QueryTile& tile, Range rows, const Block& q) {
  constexpr Index run = lanes * word_depth;
  const Index stride = q.column_stride;
  with_operand(q, [&]<class T>(const T*) {
    each_query_round(tile, rows.begin, [&](float* packed, Index first, Index count) {
      for (Index row = rows.begin; row < rows.end; ++row, packed += packed_a_stride) {
        const T* const source = static_cast<const T*>(tile.rows[row].query) + first * stride;
        Index i = 0;
        for (; stride == 1 && i + run <= count; i += run)
          store(packed + i / word_depth, load_words(source + i));
        for (; i < count; i += run) {
          store(packed + i / word_depth,
                load_few_words(source + i * stride, stride, std::min(count - i, Index{run})));
        }
      }
    });
  });
  update(tile.accumulators.at(rows.begin, 0), rows.size(), tile.value_depth,
         [](Floats, Index, Index) { return Floats{}; });
}

inline void store_query_rows(const QueryTile& tile, Range rows, const Block& out) {
  const Index stride = out.column_stride;
  const Index depth = tile.value_depth;
  with_elements(out, [&]<class T>(T*) {
    for (Index row = rows.begin; row < rows.end; ++row) {
      T* const target = static_cast<T*>(tile.rows[row].out);
      const float* const sums = tile.accumulators.at(row, 0).data;
      const Floats factor = broadcast(tile.rows[row].factor);
      Index i = 0;
      for (; stride == 1 && i + lanes <= depth; i += lanes)
        store(target + i, factor * load(sums + i));
      for (; i < depth; i += lanes)
        store_few(target + i * stride, stride, depth - i, factor * load(sums + i));
    }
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
  pack_whole_steps(block.k.from(0).transposed(), tile.depth, block.keys.size(), packed_keys(tile));
  pack_whole_steps(block.v.from(0), block.keys.size(), tile.value_depth, packed_values(tile));
}

WOOTZ_INLINE void prefetch_rows(const CacheRows& cache, Range keys, Index depth, Index head = 0) {
  for (Index key = keys.begin; key < keys.end; ++key) {
    prefetch_to_l2(cache.from(key, head).data, depth * cache.layout.element_bytes());
  }
}

/// Multiplies panel by panel, and spreads the prefetching of `keys` between them.
inline void multiply_and_prefetch(RowProduct& product, Index rows, Index columns,
                                  const CacheRows& cache, Range keys, Index depth) {
  if (keys.empty()) return product.multiply_next(rows, columns);
  const Index share = ceil_div(keys.size(), ceil_div(columns, tile_columns));
  for (Index column = 0; column < columns; column += tile_columns, keys.begin += share) {
    prefetch_rows(cache, keys.within({keys.begin, keys.begin + share}), depth);
    product.multiply_next(rows, std::min<Index>(tile_columns, columns - column));
  }
}

inline void attend_packed(const QueryTile* tiles, const AttentionStep& step) {
  [[maybe_unused]] const KernelScope scope;
  const QueryTile& tile = *tiles;
  const Index skipped = (step.keys->begin - step.block.keys.begin) / tile_columns * tile_columns;
  const Range keys{step.block.keys.begin + skipped, step.keys->end};
  const Index rows = step.rows.size();
  const PackedB k = packed_keys(tile);
  const PackedB v = packed_values(tile);

  each_query_round(tile, step.rows.begin, [&](float* q, Index first, Index count) {
    RowProduct scores(q, {k.at(words_in(first), skipped), k.panel_stride}, words_in(count),
                      tile.scores, first > 0);
    // A tall tile does not stay in L2 from one block to the next.
    if (step.ahead.empty()) scores.fetch_next_a(rows, keys.size());
    multiply_and_prefetch(scores, rows, keys.size(), step.next.k, first == 0 ? step.ahead : Range{},
                          tile.depth);
  });
  online_softmax(tile, step.rows, keys);
  RowProduct values(tile.scores.data, {v.at(words_in(skipped), 0), v.panel_stride},
                    words_in(keys.size()), tile.accumulators.at(step.rows.begin, 0), true);
  if (step.ahead.empty()) values.fetch_next_sums(rows, tile.value_depth);
  multiply_and_prefetch(values, rows, tile.value_depth, step.next.v, step.ahead, tile.value_depth);
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
