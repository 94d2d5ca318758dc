#pragma once

// From q.k to what the softmax takes. A hidden key's score becomes -inf, whatever it was.

#include "wootz/kernels/attention/mask_readers.cuh"
#include "wootz/kernels/attention/page_table.cuh"
#include "wootz/kernels/attention/soft_cap.cuh"

namespace wootz::kernels {

/// For one warp's scores.
template <class Config, class Scores>
class ScoreRules {
  using Mask = Choose<sizeof(typename Config::Mask) == 1, MaskBits<Config, Scores>,
                      MaskTerms<Config, Scores>>;
  static constexpr int blocks = Scores::columns / 8;
  static_assert(!(Config::has_mask && Config::shifts_tail));

 public:
  WOOTZ_DEVICE ScoreRules(const AttentionParams& params, const AttentionPlace& tile, int warp_row)
      : params_(params), tile_(tile), warp_row_(warp_row) {}

  /// Call it before a block's product.
  WOOTZ_DEVICE void start(KeyBlock block) {
    if constexpr (Config::has_mask) {
      if (block.is_partial) mask_.start(params_, block.begin, mask_rows());
    }
  }

  WOOTZ_DEVICE void apply(Scores& scores, KeyBlock block) const {
    const ScoreOptions& options = params_.scores;
    float scale = options.scale;
    if constexpr (Config::scales_keys) scale *= *params_.k_scales.at<float>(0, tile_.key_head, 0);
    if constexpr (!Config::only_scales) {
      const float factor = scale / options.softcap;
      scores.transform([&](float x, int, int) {
        return __fmul_rn(options.softcap, hyperbolic_tangent<typename Config::Element>(factor * x));
      });
    } else if constexpr (Config::scales_first) {
      scores.transform([&](float x, int, int) { return __fmul_rn(scale, x); });
    }
    if constexpr (!is_same<typename Config::Modifier, void>) modify(scores, block.begin);
    if constexpr (Config::has_mask) {
      if (block.is_partial) mask_.apply(scores, params_, block.begin, mask_rows());
    }
    if (block.is_cut) apply_window(scores, block.begin);
    if (Config::is_paged && __any_sync(~0U, tile_.has_gaps)) hide_absent_pages(scores, block.begin);
  }

  /// Zeroes the weights that dropout drops. The results scale the rest.
  WOOTZ_DEVICE void drop(Scores& weights, KeyBlock block) const {
    if constexpr (Config::drops) {
#pragma unroll
      for (int i = 0; i < Scores::rows / 8; ++i) {
        const AttentionPlace::Row at = row(i);
        const uint32 first = params_.dropout.first_counter(tile_.batch, at.head, at.query);
#pragma unroll
        for (int j = 0; j < blocks; ++j) {
          const auto kept = [&](float weight, int column) {
            int key = block.begin + tile::lane_column() + column;
            if (Config::shifts_tail && key >= tile_.tail_begin) key -= tile_.tail_shift;
            return params_.dropout.keeps(first, static_cast<uint32>(key)) ? weight : 0.0F;
          };
          tile::Pair<float>& pair = weights.pairs[i][j];
          pair = {kept(pair.x, 8 * j), kept(pair.y, 8 * j + 1)};
        }
      }
    }
  }

 private:
  WOOTZ_DEVICE Visibility visibility() const { return tile_.visibility<Config>(params_.schedule); }

  WOOTZ_DEVICE AttentionPlace::Row row(int i) const {
    const AttentionSchedule& schedule = params_.schedule;
    int first = warp_row_;
    if constexpr (Config::packs) ptx::pin_register(first);  // Or each row would keep registers.
    const auto at =
        tile_.template locate<Config::packs>(schedule, first + 8 * i + tile::lane_row());
    return {min(at.query, visibility().queries - 1), at.head};
  }

  WOOTZ_DEVICE auto mask_rows() const {
    return [this](int i) {
      return params_.mask.at<typename Mask::Element>(tile_.batch, row(i).head, row(i).query);
    };
  }

  /// Keys past the end count as the last, so that the user's loads stay inside their arrays.
  WOOTZ_DEVICE void modify(Scores& scores, int begin) const {
    static_assert(Config::scales_first && !Config::shifts_tail);
    const auto& modifier = reinterpret_cast<const typename Config::Modifier&>(params_.user);
    const int length = max(tile_.sequence.keys, 1);
#pragma unroll
    for (int i = 0; i < Scores::rows / 8; ++i) {
      const AttentionPlace::Row at = row(i);
      const int position = visibility().position(at.query);
      const auto modified = [&](float score, int column) {
        const int key = min(begin + tile::lane_column() + column, length - 1);
        return modifier(score, tile_.batch, at.head, at.query, position, key);
      };
#pragma unroll
      for (int j = 0; j < blocks; ++j) {
        tile::Pair<float>& pair = scores.pairs[i][j];
        pair = {modified(pair.x, 8 * j), modified(pair.y, 8 * j + 1)};
      }
    }
  }

  /// A bit for each of this lane's columns that come before `column`.
  WOOTZ_DEVICE static uint64 before(int column) {
    const int inside = min(max(column, 0), Scores::columns);
    const int count = 2 * (inside >> 3) + min(max((inside & 7) - tile::lane_column(), 0), 2);
    return (uint64{1} << count) - 1;
  }

  WOOTZ_DEVICE void apply_window(Scores& scores, int begin) const {
    static_assert(blocks < 32);
#pragma unroll
    for (int i = 0; i < Scores::rows / 8; ++i) {
      const int query = row(i).query;
      const Interval keys = visibility().keys_of_any({query, query + 1});
      const int low = min(keys.begin, tile_.sequence.keys);  // So that no difference overflows.
      const int high = max(keys.end, 0);
      const auto between = [&](int first, int end) {
        return before(end - begin) & ~before(first - begin);
      };
      const int tail = tile_.tail_begin;
      const uint64 seen = Config::shifts_tail ? between(low, min(high, tail)) |
                                                    between(max(low, tail) + tile_.tail_shift,
                                                            high + tile_.tail_shift)
                                              : between(low, high);
#pragma unroll
      for (int j = 0; j < blocks; ++j) {
        if ((seen >> 2 * j & 1) == 0) scores.pairs[i][j].x = tile::minus_infinity();
        if ((seen >> 2 * j & 2) == 0) scores.pairs[i][j].y = tile::minus_infinity();
      }
    }
  }

  WOOTZ_DEVICE void hide_absent_pages(Scores& scores, int begin) const {
    const PageTable<Config> table(params_.paging, tile_);
#pragma unroll
    for (int first = 0; first < blocks; first += 4) {
      const bool is_absent = table.is_absent(begin + 8 * first + ptx::lane_index());
      const uint32 absent = __ballot_sync(~0U, is_absent) >> tile::lane_column();
      Scores::for_each_block([&](int i, int j) {
        if (j / 4 != first / 4) return;
        if ((absent >> 8 * (j % 4) & 1) != 0) scores.pairs[i][j].x = tile::minus_infinity();
        if ((absent >> 8 * (j % 4) & 2) != 0) scores.pairs[i][j].y = tile::minus_infinity();
      });
    }
  }

  const AttentionParams& params_;
  const AttentionPlace& tile_;
  int warp_row_;
  Mask mask_;
};

}  // namespace wootz::kernels
