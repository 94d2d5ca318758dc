#pragma once

#include "wootz/kernels/attention/soft_cap.cuh"
#include "wootz/kernels/attention/tile_terms.cuh"

namespace wootz::kernels {

/// From a warp's two products to P and dS, whichever side its 16 rows are. `ForMask` gives the
/// gradient of the scores as the mask meets them, and else that of the scaled products.
template <class Config, bool ForMask = false>
class ScoreGradients {
  using Mask = typename Config::Mask;
  static constexpr bool caps = !Config::only_scales;

 public:
  using Scores = tile::MMATile<float, 16, Config::streamed>;

  WOOTZ_DEVICE ScoreGradients(const GradientRules& rules, const GradientPlace& place, int warp_row)
      : rules_(rules), place_(place), warp_row_(warp_row) {}

  /// Returns P after dropout, but not yet scaled for it. `scores` becomes what `differentiate`
  /// takes: P before dropout, times the soft cap's slope, and negative where it is dropped.
  template <class Terms>
  WOOTZ_DEVICE Scores weigh(Scores& scores, GradientStep step, const Terms& terms) const {
    const ScoreOptions& options = rules_.scores;
    if constexpr (caps) {
      const float factor = options.scale / options.softcap;
      scores.transform([&](float x, int, int) {
        return options.softcap * hyperbolic_tangent<typename Config::Element>(factor * x);
      });
    } else if constexpr (Config::scales_first) {
      scores.transform([&](float x, int, int) { return options.scale * x; });
    }
    const Scores before_mask = scores;
    if constexpr (Config::has_mask) {
      if (step.is_partial) apply_mask(scores, step);
    }
    if (step.is_cut) apply_window(scores, step.begin);

    Scores weights;
    Scores::for_each_block([&](int i, int j) {
      const PairTerms pair = terms.of(i, j);
      const tile::Pair<float> capped =
          Config::adds_mask ? before_mask.pairs[i][j] : scores.pairs[i][j];
      const int column = step.begin + 8 * j + tile::lane_column();
      weights.pairs[i][j] = {
          weigh_one(scores.pairs[i][j].x, capped.x, pair.x, Config::owns_keys ? row(i) : column),
          weigh_one(scores.pairs[i][j].y, capped.y, pair.y,
                    Config::owns_keys ? row(i) : column + 1)};
    });
    return weights;
  }

  /// dS = P * (dP - delta), in the place of dP.
  template <class Terms>
  WOOTZ_DEVICE void differentiate(Scores& d_weights, const Scores& scores,
                                  const Terms& terms) const {
    const auto d_score = [&](float weight, float d_weight, float delta) {
      if constexpr (!Config::drops) return weight * (d_weight - delta);
      return weight < 0.0F ? weight * delta
                           : weight * fmaf(d_weight, rules_.dropout.factor, -delta);
    };
    Scores::for_each_block([&](int i, int j) {
      const PairTerms pair = terms.of(i, j);
      tile::Pair<float>& result = d_weights.pairs[i][j];
      result = {d_score(scores.pairs[i][j].x, result.x, pair.x.delta),
                d_score(scores.pairs[i][j].y, result.y, pair.y.delta)};
    });
  }

 private:
  WOOTZ_DEVICE int row(int i) const { return place_.begin + warp_row_ + 8 * i + tile::lane_row(); }

  WOOTZ_DEVICE float weigh_one(float& score, float capped, const ScoreTerms& terms,
                               uint32 key) const {
    const ScoreOptions& options = rules_.scores;
    float weight =
        ptx::exp2(Config::scales_first ? (score - terms.lse) * tile::log2_e
                                       : fmaf(score, options.scale * tile::log2_e, -terms.lse));
    if constexpr (Config::adds_mask) weight *= terms.share;
    score = weight;
    if constexpr (caps && !ForMask) {
      const float tangent = capped * (1.0F / options.softcap);
      score *= fmaxf(fmaf(-tangent, tangent, 1.0F), 0.0F);  // A hidden score is -inf.
    }
    if (!Config::drops || rules_.dropout.keeps(terms.first_counter, key)) return weight;
    score = -score;
    return 0.0F;
  }

  WOOTZ_DEVICE void apply_window(Scores& scores, int begin) const {
    const Visibility seen = place_.visibility(rules_);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const Interval own =
          Interval{row(i), row(i) + 1}.within(Config::owns_keys ? seen.keys : seen.queries);
      Interval met = Config::owns_keys ? seen.queries_of_any(own) : seen.keys_of_any(own);
      if (own.empty() || met.empty()) met = {};
      // Columns before the first wrap round to large numbers.
      const uint32 distance = begin + tile::lane_column() - met.begin;
      const uint32 count = met.end - met.begin;
#pragma unroll
      for (int j = 0; j < Scores::columns / 8; ++j) {
        if (distance + 8 * j >= count) scores.pairs[i][j].x = tile::minus_infinity();
        if (distance + 8 * j + 1 >= count) scores.pairs[i][j].y = tile::minus_infinity();
      }
    }
  }

  WOOTZ_DEVICE void apply_mask(Scores& scores, GradientStep step) const {
    constexpr bool keys = Config::owns_keys;
    const HeadArray& mask = rules_.mask;
    const int64 own_stride = keys ? mask.column_stride : mask.row_stride;
    const int64 stride = keys ? mask.row_stride : mask.column_stride;
    const int column = step.begin + tile::lane_column();
    int left = (keys ? rules_.queries : rules_.keys) - column;
    ptx::pin_register(left);
    const auto apply = [&](float& score, const Mask* from, bool is_inside) {
      const Mask value = is_inside ? *from : Mask{};
      if constexpr (Config::adds_mask) {
        score += ptx::to_float(value);
      } else if (value == 0) {
        score = tile::minus_infinity();
      }
    };
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int own = min(row(i), (keys ? rules_.keys : rules_.queries) - 1);
      const Mask* from =
          mask.at<Mask>(place_.batch, step.query_head, 0) + (own * own_stride + column * stride);
#pragma unroll
      for (int j = 0; j < Scores::columns / 8; ++j, from += 8 * stride) {
        // The compiler moves no load past this, so that it cannot fill the registers with them.
        if (j % 8 == 0) __syncwarp();
        ptx::pin_register(from);
        apply(scores.pairs[i][j].x, from, 8 * j < left);
        apply(scores.pairs[i][j].y, from + stride, 8 * j + 1 < left);
      }
    }
  }

  const GradientRules& rules_;
  const GradientPlace& place_;
  int warp_row_;
};

}  // namespace wootz::kernels
