#pragma once

// The part of kernels.h that only attention needs.

#include "cpu/kernels.h"
#include "wootz/kernels/attention/dropout.h"
#include "wootz/kernels/attention/query_terms.h"
#include "wootz/kernels/attention/score_options.h"

namespace wootz::detail::cpu {

inline constexpr float minus_infinity = -__builtin_inff();

/// The scores of a block of keys become one row of packed A, which is longest for AMX.
inline constexpr Index max_block_keys = max_amx_block_words;

/// Half open.
struct Range {
  Index begin = 0;
  Index end = 0;

  [[gnu::always_inline]] Index size() const { return end - begin; }
  [[gnu::always_inline]] bool empty() const { return end <= begin; }
  [[gnu::always_inline]] Range within(Range other) const {
    return {begin > other.begin ? begin : other.begin, end < other.end ? end : other.end};
  }
  [[gnu::always_inline]] Range hull(Range other) const {
    if (empty() || other.empty()) return empty() ? other : *this;
    return {begin < other.begin ? begin : other.begin, end > other.end ? end : other.end};
  }
};

/// A query of one head, and its softmax over the keys so far.
struct QueryRow {
  Range keys;                      ///< It sees no others.
  const void* mask;                ///< At the sequence's first key. Null if there is none.
  std::uint32_t first_counter;     ///< Of dropout.
  float maximum = minus_infinity;  ///< In its tile's `score_unit`.
  float denominator = 0;           ///< The sum of exp(score - maximum).
  // For the forward pass.
  void* query = nullptr;
  void* out = nullptr;
  float factor = 0;  ///< What turns its last accumulators into its result.
};

/// Where the keys or the values of a block lie.
struct CacheRows {
  Block layout;      ///< Its data is unused, and its row stride holds within a page.
  Index head_bytes;  ///< From a row to that of the next head.
  void* rows[max_block_keys];

  [[gnu::always_inline]] Block from(Index key, Index head = 0) const {
    return {static_cast<char*>(rows[key]) + head * head_bytes, layout.dtype, layout.row_stride,
            layout.column_stride};
  }
};

[[gnu::always_inline]] constexpr Index widened_depth(Index depth) {
  return round_up(depth, 2 * line_words);
}

struct KeyBlock {
  Range keys;  ///< In the sequence.
  CacheRows k;
  CacheRows v;
};

/// Queries that share their keys, in one thread's scratch memory.
struct QueryTile {
  Index depth;
  Index value_depth;
  wootz::kernels::ScoreOptions options;
  /// Positive. Scores count it, and it is applied with the exponential, where that costs nothing.
  float score_unit;
  wootz::kernels::Dropout dropout;
  DType mask_dtype;
  Index mask_stride;
  QueryRow* rows;
  float* q;  ///< Packed A, in rounds of `max_block_words` that lie `q_round_stride` apart.
  Index q_round_stride;
  float* k;  ///< Packed B.
  float* v;  ///< Packed B.
  Index block_keys;
  Accumulators scores;        ///< Of the rows of one step, with the stride of packed A.
  Accumulators accumulators;  ///< For each row, the sum of exp(score - maximum) * value.
};

inline constexpr Index most_task_heads = 8;

/// Some rows of the tiles of neighbouring heads meet some keys of a block.
struct AttentionStep {
  const KeyBlock& block;  ///< Of the first head.
  Index heads;
  Range rows;
  Range keys[most_task_heads];  ///< Of each head. Not all are empty.
  const KeyBlock& next;
  Range ahead;  ///< The keys to prefetch, counted from the start of `next`.
};

/// The queries that the backward pass multiplies by a block of keys at a time.
inline constexpr Index gradient_rows = 2 * strip_rows;

/// A block of keys in the backward pass, in one thread's scratch memory. A sum that is not wanted
/// has null data.
struct KeyTile {
  /// Its `k` and `v` are both transposed, and its `q` has room for a strip of packed A.
  QueryTile forward;
  float* upright_k;       ///< Packed B.
  float* packed_scores;   ///< Packed B.
  Accumulators d_scores;  ///< Like `forward.scores`.
  Accumulators d_k;       ///< Transposed, and not yet scaled.
  Accumulators d_v;       ///< Transposed.
};

/// Up to `gradient_rows` queries of one head meet some keys of a block.
struct GradientStep {
  Index rows;
  Range keys;
  Index block_begin;
  Block q;
  Block d_out;
  const wootz::kernels::QueryTerms* terms;
  Accumulators d_q = {};  ///< Not yet scaled.
};

struct AttentionKernels {
  Index a_stride;  ///< Of packed A.
  /// Packs the rows' queries, which are laid out like `q`, and clears their accumulators.
  void (*start_rows)(const QueryTile&, Range rows, const Block& q);
  /// Stores their results, which are laid out like `out`.
  void (*store_rows)(const QueryTile&, Range rows, const Block& out);
  /// Copies rows of 8-bit codes to `memory` as the kernels' own elements, `widened_depth` apart.
  void (*widen_codes)(CacheRows&, Index count, Index depth, float* memory);
  /// The block must lie in one page.
  void (*pack_keys)(const QueryTile&, const KeyBlock&);
  /// For up to `tile_rows` rows of one head, after `pack_keys`.
  void (*attend_packed)(const QueryTile*, const AttentionStep&);
  /// For contiguous keys and values, whose pages start a multiple of `stream_k` into the block.
  /// AMX has none.
  void (*attend_in_place)(const QueryTile*, const AttentionStep&) = nullptr;

  float (*dot)(const Block& x, const Block& y, Index columns);
  void (*pack_key_tile)(const KeyTile&, const Block& k, const Block& v, Index keys);
  void (*add_gradients)(const KeyTile&, const GradientStep&);
  /// Adds the gradient of each score, as the mask meets it, to its place in the block.
  void (*add_mask_gradients)(const KeyTile&, const GradientStep&, Accumulators sums);
};

}  // namespace wootz::detail::cpu
