#pragma once

// A step of attention's backward pass: S = Q K^T and dP = dO V^T give P and dS, and then
// dQ += dS K, dK^T += Q^T dS and dV^T += dO^T P.

#include "cpu/isa/online_softmax.h"
#include "cpu/isa/row_product.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

inline float dot_of_rows(const Block& x, const Block& y, Index columns) {
  const auto read = [=](const auto* row, Index stride, Index column) {
    return stride == 1 ? load_few(row + column, std::min<Index>(columns - column, lanes))
                       : load_some(row + column * stride, stride, columns - column);
  };
  Floats sum{};
  with_elements(x, [&](const auto* xs) {
    with_elements(y, [&](const auto* ys) {
      for (Index column = 0; column < columns; column += lanes)
        sum += read(xs, x.column_stride, column) * read(ys, y.column_stride, column);
    });
  });
  return sum_of_lanes(sum);
}

/// From `word` and `column` on, of packed B that is `k` deep.
WOOTZ_INLINE PackedB packed_at(float* memory, Index k, Index word = 0, Index column = 0) {
  const PackedB whole = PackedB::in(memory, round_up(words_in(k), lanes));
  return {whole.at(word, column), whole.panel_stride};
}

inline void pack_key_tile(const KeyTile& tile, const Block& k, const Block& v, Index keys) {
  const QueryTile& forward = tile.forward;
  pack_whole_steps(k.transposed(), forward.depth, keys, packed_at(forward.k, forward.depth));
  pack_whole_steps(v.transposed(), forward.value_depth, keys,
                   packed_at(forward.v, forward.value_depth));
  if (tile.upright_k == nullptr) return;
  pack_whole_steps(k, keys, forward.depth, packed_at(tile.upright_k, forward.block_keys));
}

struct ProductSize {
  Index rows, columns, k;
};

inline void multiply_packed(const float* a, PackedB b, ProductSize size, Accumulators sums,
                            bool adds) {
  for (Index row = 0; row < size.rows; row += tile_rows) {
    RowProduct(a + row * packed_a_stride, b, words_in(size.k), sums.at(row, 0), adds)
        .multiply_next(std::min<Index>(tile_rows, size.rows - row), size.columns);
  }
}

/// Packs `a` into `room`, a strip at a time.
inline void pack_and_multiply(const Block& a, float* room, PackedB b, ProductSize size,
                              Accumulators sums, bool adds) {
  constexpr Index round = max_block_words * word_depth;
  for (Index row = 0; row < size.rows; row += tiled_strip_rows) {
    for (Index first = 0; first < size.k; first += round) {
      const ProductSize part{std::min(tiled_strip_rows, size.rows - row), size.columns,
                             std::min(round, size.k - first)};
      pack_a(a.at(row, first), part.rows, part.k, room);
      multiply_packed(room, {b.at(words_in(first), 0), b.panel_stride}, part, sums.at(row, 0),
                      adds || first > 0);
    }
  }
}

/// The step's keys from the start of their first panel on.
WOOTZ_INLINE Range whole_panels(const GradientStep& step) {
  return {step.keys.begin - (step.keys.begin - step.block_begin) % tile_columns, step.keys.end};
}

/// Calls `use(row, key, p, d_score, slope)` for each vector of `keys`. `p` is after dropout, and
/// the soft cap's `slope` leads from `d_score` to the gradient of the scaled product.
template <class Use>
WOOTZ_INLINE void each_score_gradient(const KeyTile& tile, const GradientStep& step, Range keys,
                                      const Use& use) {
  const QueryTile& forward = tile.forward;
  const Index skipped = keys.begin - step.block_begin;
  pack_and_multiply(step.q, forward.q, packed_at(forward.k, forward.depth, 0, skipped),
                    {step.rows, keys.size(), forward.depth}, forward.scores, false);
  pack_and_multiply(step.d_out, forward.q, packed_at(forward.v, forward.value_depth, 0, skipped),
                    {step.rows, keys.size(), forward.value_depth}, tile.d_scores, false);
  const SoftmaxWeight weight(1.0F);
  const float cap = forward.options.softcap;
  const bool drops = forward.dropout.threshold != 0;
  alignas(line_bytes) float slopes[max_block_keys];
  for (Index row = 0; row < step.rows; ++row) {
    float* const scores = forward.scores.at(row, 0).data;
    const float* const d_weights = tile.d_scores.at(row, 0).data;
    for (Index key = 0; cap != 0 && key < keys.size(); key += lanes) {
      const Floats capped = hyperbolic_tangent(forward.options.scale * load(scores + key) / cap);
      store(slopes + key, 1.0F - capped * capped);
    }
    make_scores(forward, forward.rows[row], keys, scores);
    const wootz::kernels::QueryTerms terms = step.terms[row];
    for (Index key = 0; key < keys.size(); key += lanes) {
      const Floats p = terms.share * weight(load(scores + key) - terms.lse);
      const Floats kept =
          drops ? dropout_factors(forward, forward.rows[row], keys.begin + key) : broadcast(1.0F);
      const Floats d_score = p == 0.0F ? p : p * (kept * load(d_weights + key) - terms.delta);
      use(row, key, kept * p, d_score, cap != 0 ? load(slopes + key) : broadcast(1.0F));
    }
  }
}

inline void add_gradients(const KeyTile& tile, const GradientStep& step) {
  [[maybe_unused]] const KernelScope scope;
  const QueryTile& forward = tile.forward;
  const Range keys = whole_panels(step);
  const Index skipped = keys.begin - step.block_begin;
  const Accumulators weights = forward.scores;
  const Accumulators d_scores = tile.d_scores;
  each_score_gradient(tile, step, keys,
                      [=](Index row, Index key, Floats p, Floats d_score, Floats slope) {
                        store_in_words(weights.at(row, 0).data, key, p);
                        store_in_words(d_scores.at(row, 0).data, key, d_score * slope);
                      });
  if (step.d_q.data != nullptr) {
    for (Index row = 0; row < step.rows; ++row)
      pad_stored_row(d_scores.at(row, 0).data, keys.size());
    multiply_packed(d_scores.data, packed_at(tile.upright_k, forward.block_keys, words_in(skipped)),
                    {step.rows, forward.depth, keys.size()}, step.d_q, true);
  }
  const auto add_transposed = [&](const Block& a, Index depth, Accumulators words,
                                  Accumulators sums) {
    if (sums.data == nullptr) return;
    constexpr DType dtype = word_depth == 2 ? DType::bfloat16 : DType::float32;
    const PackedB b = packed_at(tile.packed_scores, gradient_rows);
    pack_whole_steps({words.data, dtype, words.stride * word_depth, 1}, step.rows, keys.size(), b);
    pack_and_multiply(a.transposed(), forward.q, b, {depth, keys.size(), step.rows},
                      sums.at(0, skipped), true);
  };
  add_transposed(step.q, forward.depth, d_scores, tile.d_k);
  add_transposed(step.d_out, forward.value_depth, weights, tile.d_v);
}

inline void add_mask_gradients(const KeyTile& tile, const GradientStep& step, Accumulators sums) {
  [[maybe_unused]] const KernelScope scope;
  const Range keys = whole_panels(step);
  sums = sums.at(0, keys.begin - step.block_begin);
  each_score_gradient(tile, step, keys, [=](Index row, Index key, Floats, Floats d_score, Floats) {
    store(sums.at(row, key).data, load(sums.at(row, key).data) + d_score);
  });
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
