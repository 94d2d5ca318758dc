#pragma once

// Turns a step's products of queries and keys into weights, in place, as packed A.

#include "cpu/attention_kernels.h"
#include "cpu/isa/epilogue.h"
#include "cpu/isa/row_product.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

/// y if either is NaN.
WOOTZ_INLINE Floats larger(Floats x, Floats y) { return x > y ? x : y; }

/// e^(unit * x) for x <= 0, in two thirds of the multiplications of `exp_of_negative`. Its relative
/// error grows with |x|, where a weight no longer matters. The polynomial is a minimax fit of 2^x.
class SoftmaxWeight {
 public:
  explicit SoftmaxWeight(float unit) : to_power_of_two_(unit * 1.44269504F) {}

  WOOTZ_INLINE Floats operator()(Floats x) const {
    x = larger(least_, x);
    // This rounds to an integer and leaves its exponent field in the low bits. -127 gives 0.
    constexpr float rounder = 0x1.8p23F + 127;
    const Floats shifted = x * to_power_of_two_ + rounder;
    const Floats rest = x * to_power_of_two_ - (shifted - rounder);
    return as_floats(as_bits(shifted) << 23) * polynomial(rest, 0.00132647355F, 0.00967151765F,
                                                          0.0555073395F, 0.240222424F, 0.693147004F,
                                                          1.0F);
  }

 private:
  float to_power_of_two_;
  Floats least_ = broadcast(-127.0F / to_power_of_two_);
};

/// `load_some` for booleans.
WOOTZ_INLINE Bits load_flags(const std::uint8_t* source, Index stride, Index count) {
  using Bytes = std::uint8_t __attribute__((vector_size(lanes)));
  if (stride == 1 && count >= lanes) {
    return widen(__builtin_convertvector(load_bytes<Bytes>(source), Halves));
  }
  Bits flags{};
  for (Index lane = 0; lane < count && lane < lanes; ++lane) flags[lane] = source[lane * stride];
  return flags;
}

/// Multiplies `count` scores by `scale`, and applies a row of the mask from `first_key` on.
inline void apply_mask(const QueryTile& tile, const void* mask, Index first_key, float scale,
                       Accumulators scores, Index count) {
  const Index stride = tile.mask_stride;
  const Floats hidden = broadcast(minus_infinity);
  if (tile.mask_dtype == DType::boolean) {
    const auto* flags = static_cast<const std::uint8_t*>(mask) + first_key * stride;
    return update(scores, 1, count, [=](Floats x, Index, Index key) {
      return load_flags(flags + key * stride, stride, count - key) != 0 ? scale * x : hidden;
    });
  }
  with_elements(Block{const_cast<void*>(mask), tile.mask_dtype}, [=](const auto* data) {
    update(scores, 1, count, [=](Floats x, Index, Index key) {
      const auto* source = data + (first_key + key) * stride;
      const Floats bias = stride == 1 && key + lanes <= count
                              ? load(source)
                              : load_some(source, stride, count - key);
      return bias == hidden ? hidden : scale * x + bias;
    });
  });
}

/// Turns a row's products with `keys` into scores, counted in `tile.score_unit`. Keys that the row
/// does not see get -inf, and so does the rest of the last vector.
WOOTZ_INLINE void make_scores(const QueryTile& tile, const QueryRow& row, Range keys,
                              float* products) {
  const Range seen = row.keys.within(keys);
  const Index begin = seen.empty() ? 0 : seen.begin - keys.begin;
  const Index end = seen.empty() ? 0 : seen.end - keys.begin;
  const Accumulators scores{products + begin};
  float scale = tile.options.scale == tile.score_unit ? 1.0F : tile.options.scale;
  if (const float cap = tile.options.softcap; cap != 0) {
    update(scores, 1, end - begin,
           [=](Floats x, Index, Index) { return cap * hyperbolic_tangent(scale * x / cap); });
    scale = 1.0F;
  }
  if (row.mask != nullptr && begin < end) {
    apply_mask(tile, row.mask, seen.begin, scale, scores, end - begin);
  } else if (scale != 1.0F) {
    update(scores, 1, end - begin, [=](Floats x, Index, Index) { return scale * x; });
  }

  const auto hide_unseen = [&](Index key) {
    // Keys before `begin` wrap round to large numbers.
    const Bits position = lane_numbers(each_lane) + static_cast<std::uint32_t>(key - begin);
    const auto count = static_cast<std::uint32_t>(end - begin);
    store(products + key, position < count ? load(products + key) : broadcast(minus_infinity));
  };
  for (Index key = 0; key < begin; key += lanes) hide_unseen(key);
  for (Index key = end & -lanes; key < keys.size(); key += lanes) hide_unseen(key);
}

/// Passes over scores that are NaN.
WOOTZ_INLINE float largest_score(const float* scores, Index count) {
  // With one chain, each comparison would wait for the last.
  constexpr int chains = 4;
  Floats largest[chains];
  WOOTZ_UNROLL
  for (Floats& x : largest) x = broadcast(minus_infinity);
  Index key = 0;
  for (; key + (chains - 1) * lanes < count; key += chains * lanes) {
    WOOTZ_UNROLL
    for (int i = 0; i < chains; ++i) {
      largest[i] = larger(load(scores + key + i * lanes), largest[i]);
    }
  }
  for (; key < count; key += lanes) largest[0] = larger(load(scores + key), largest[0]);
  WOOTZ_UNROLL
  for (int i = 1; i < chains; ++i) largest[0] = larger(largest[i], largest[0]);
  return across_lanes(
      largest[0], [](Floats x, Floats y) { return larger(x, y); }, each_lane)[0];
}

/// What dropout multiplies a row's weights by, from a key on.
[[gnu::flatten]] inline Floats dropout_factors(const QueryTile& tile, const QueryRow& row,
                                               Index key) {
  const Bits keys = lane_numbers(each_lane) + static_cast<std::uint32_t>(key);
  return tile.dropout.keeps(row.first_counter, keys) ? broadcast(tile.dropout.factor) : Floats{};
}

/// Replaces `count` scores by `kept(weights, first)`, as words, and returns the sum of all weights.
template <class Kept>
WOOTZ_INLINE float make_weights(float* scores, Index count, float shift, const SoftmaxWeight weight,
                                const Kept& kept) {
  Floats sum{};
#pragma GCC unroll 4
  for (Index key = 0; key < count; key += lanes) {
    const Floats weights = weight(load(scores + key) - shift);
    store_in_words(scores, key, kept(weights, key));
    sum += weights;
  }
  pad_stored_row(scores, count);
  return sum_of_lanes(sum);
}

/// `tile.scores` holds the products of `rows` and `keys`, and gets exp(score - maximum). Where the
/// maximum grows, what the row has summed so far shrinks to match.
inline void online_softmax(const QueryTile& tile, Range rows, Range keys) {
  // Two loops over the rows, so that no row waits for its maximum.
  for (Index i = rows.begin; i < rows.end; ++i) {
    QueryRow& row = tile.rows[i];
    float* const scores = tile.scores.at(i - rows.begin, 0).data;
    make_scores(tile, row, keys, scores);
    const float largest = largest_score(scores, keys.size());
    if (largest <= row.maximum) continue;
    if (row.maximum != minus_infinity) {
      const Floats factor = exp_of_negative(broadcast(tile.score_unit * (row.maximum - largest)));
      row.denominator *= factor[0];
      update(tile.accumulators.at(i, 0), 1, tile.value_depth,
             [=](Floats x, Index, Index) { return factor * x; });
    }
    row.maximum = largest;
  }
  const SoftmaxWeight weight(tile.score_unit);
  for (Index i = rows.begin; i < rows.end; ++i) {
    QueryRow& row = tile.rows[i];
    const float shift = row.maximum == minus_infinity ? 0.0F : row.maximum;
    float* const scores = tile.scores.at(i - rows.begin, 0).data;
    const auto all = [](Floats weights, Index) { return weights; };
    const auto some = [&](Floats weights, Index key) {
      return weights * dropout_factors(tile, row, keys.begin + key);
    };
    row.denominator += tile.dropout.threshold == 0
                           ? make_weights(scores, keys.size(), shift, weight, all)
                           : make_weights(scores, keys.size(), shift, weight, some);
  }
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
