#pragma once

// The QueryTerms of a tile of scores, whose queries are its rows or its columns. `of(i, j)` gives
// those of one of a lane's pairs.

#include "wootz/kernels/attention/gradient_tile.cuh"
#include "wootz/tile/online_softmax.cuh"

namespace wootz::kernels {

struct ScoreTerms {
  float lse;  ///< To base 2, unless `Config::scales_first`.
  float delta;
  float share;
  uint32 first_counter;  ///< Of dropout.
};

struct PairTerms {
  ScoreTerms x, y;
};

template <class Config>
WOOTZ_DEVICE ScoreTerms load_terms(const GradientRules& rules, const GradientPlace& place, int head,
                                   int query) {
  QueryTerms terms;
  if (query >= 0 && query < place.sequence.queries) {
    terms = *rules.terms.at<QueryTerms>(place.batch, head, place.sequence.first_query + query);
  }
  return {Config::scales_first ? terms.lse : terms.lse * tile::log2_e, terms.delta, terms.share,
          Config::drops ? rules.dropout.first_counter(place.batch, head, query) : 0};
}

/// In the registers of a warp with 16 queries.
template <class Config>
class RowTerms {
 public:
  WOOTZ_DEVICE RowTerms(const GradientRules& rules, const GradientPlace& place, int head,
                        int warp_row) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int query = place.begin + warp_row + 8 * i + tile::lane_row();
      if constexpr (!Config::owns_keys) rows_[i] = load_terms<Config>(rules, place, head, query);
    }
  }

  WOOTZ_DEVICE PairTerms of(int i, int /*j*/) const { return {rows_[i], rows_[i]}; }

 private:
  ScoreTerms rows_[2];
};

/// In shared memory.
template <class Config>
class alignas(8) ColumnTerms {
  static constexpr int columns = Config::owns_keys ? Config::streamed : 2;

 public:
  WOOTZ_DEVICE void set(int column, const ScoreTerms& terms) {
    lse_[column] = terms.lse;
    delta_[column] = terms.delta;
    if constexpr (Config::adds_mask) share_[column] = terms.share;
    if constexpr (Config::drops) counter_[column] = __uint_as_float(terms.first_counter);
  }

  WOOTZ_DEVICE PairTerms of(int /*i*/, int j) const {
    using Two = tile::Pair<float>;
    const auto two = [=](const float* values, bool is_kept) {
      return is_kept ? reinterpret_cast<const Two&>(values[8 * j + tile::lane_column()]) : Two{};
    };
    const Two lse = two(lse_, true);
    const Two delta = two(delta_, true);
    const Two share = two(share_, Config::adds_mask);
    const Two counter = two(counter_, Config::drops);
    return {{lse.x, delta.x, share.x, __float_as_uint(counter.x)},
            {lse.y, delta.y, share.y, __float_as_uint(counter.y)}};
  }

 private:
  float lse_[columns];
  float delta_[columns];
  float share_[Config::adds_mask ? columns : 2];
  float counter_[Config::drops ? columns : 2];
};

template <class Config>
WOOTZ_DEVICE const auto& terms_of_tile(const RowTerms<Config>& rows,
                                       const ColumnTerms<Config>& columns) {
  if constexpr (Config::owns_keys) {
    return columns;
  } else {
    return rows;
  }
}

}  // namespace wootz::kernels
