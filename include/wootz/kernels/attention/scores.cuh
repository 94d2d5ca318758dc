#pragma once

// From q.k to what the softmax takes. A hidden key's score becomes -inf, whatever it was.

#include "wootz/kernels/attention/scheduler.cuh"
#include "wootz/tile/mma_tile.cuh"
#include "wootz/tile/online_softmax.cuh"

namespace wootz::kernels {

/// One warp's scores for one block. Their first column is the key `first`, which may lie before the
/// block's beginning.
template <class Config, class Scores>
class ScoreRules {
  using Mask = typename Config::Mask;
  static constexpr int blocks = Scores::columns / 8;

 public:
  WOOTZ_DEVICE ScoreRules(const AttentionParams& params, const AttentionTile<Config>& tile,
                          int warp_row)
      : params_(params), tile_(tile), warp_row_(warp_row) {}

  WOOTZ_DEVICE void apply(Scores& scores, KeyBlock block, int first) const {
    if constexpr (Config::caps) {
      const float factor = params_.scale / params_.softcap;
      scores.transform([&](float x, int, int) { return params_.softcap * tanh(factor * x); });
    } else if constexpr (Config::scales_first) {
      scores.transform([&](float x, int, int) { return params_.scale * x; });
    }
    if constexpr (Config::has_mask) {
      if (block.is_partial) apply_mask(scores, first);
    }
    if (!tile_.sees_all(block.begin)) apply_window(scores, block.begin, first);
  }

 private:
  // The tanh instruction has only 11 bits.
  WOOTZ_DEVICE static float tanh(float x) {
    if constexpr (sizeof(typename Config::Element) == 4) return tanhf(x);
    const float near_zero = fmaf(x * x, x * (-1.0F / 3.0F), x);
    const float far = fmaf(-2.0F, ptx::reciprocal(1.0F + ptx::exp2(2.0F * tile::log2_e * x)), 1.0F);
    return fabsf(x) < 0.05F ? near_zero : far;
  }

  WOOTZ_DEVICE AttentionPlace::Row row(int i) const {
    const AttentionSchedule& schedule = params_.schedule;
    const auto at =
        tile_.template locate<Config::packs>(schedule, warp_row_ + 8 * i + tile::lane_row());
    return {min(at.query, schedule.queries - 1), at.head};
  }

  /// A bit for each of this lane's columns that come before `column`.
  WOOTZ_DEVICE static uint64 before(int column) {
    const int inside = min(max(column, 0), Scores::columns);
    const int count = 2 * (inside >> 3) + min(max((inside & 7) - tile::lane_column(), 0), 2);
    return (uint64{1} << count) - 1;
  }

  WOOTZ_DEVICE void apply_window(Scores& scores, int begin, int first) const {
    static_assert(blocks < 32);
    const AttentionSchedule& schedule = params_.schedule;
#pragma unroll
    for (int i = 0; i < Scores::rows / 8; ++i) {
      const int position = row(i).query + tile_.length - schedule.queries;
      const int low = min(max(position - schedule.left, begin), tile_.length);
      const int high = max(min(position + schedule.right + 1, tile_.length), 0);
      const uint64 seen = before(high - first) & ~before(low - first);
#pragma unroll
      for (int j = 0; j < blocks; ++j) {
        if ((seen >> 2 * j & 1) == 0) scores.pairs[i][j].x = tile::minus_infinity();
        if ((seen >> 2 * j & 2) == 0) scores.pairs[i][j].y = tile::minus_infinity();
      }
    }
  }

  WOOTZ_DEVICE static void mask_score(float& score, Mask value) {
    if constexpr (is_same<Mask, unsigned char>) {
      if (value == 0) score = tile::minus_infinity();
    } else {
      score += ptx::to_float(value);
    }
  }

  WOOTZ_DEVICE void apply_mask(Scores& scores, int first) const {
    struct alignas(Config::mask_pairs ? 2 * sizeof(Mask) : sizeof(Mask)) Two {
      Mask x, y;
    };
    const int key = first + tile::lane_column();
    const auto has = [&](int right) { return uint32(key + right) < uint32(params_.schedule.keys); };
    const int64 stride = Config::mask_pairs ? 1 : params_.mask.column_stride;
#pragma unroll
    for (int i = 0; i < Scores::rows / 8; ++i) {
      const Mask* from =
          params_.mask.at<Mask>(tile_.batch, row(i).head, row(i).query) + key * stride;
#pragma unroll
      for (int j = 0; j < blocks; ++j, from += 8 * stride) {
        // The compiler moves no load past this, so that it cannot fill the registers with them.
        if ((!Config::mask_pairs || sizeof(Mask) == 4) && j % 8 == 0) __syncwarp();
        Two two{};
        if constexpr (Config::mask_pairs) {
          if (has(8 * j)) two = *reinterpret_cast<const Two*>(from);
        } else {
          two = {has(8 * j) ? from[0] : Mask{}, has(8 * j + 1) ? from[stride] : Mask{}};
        }
        mask_score(scores.pairs[i][j].x, two.x);
        mask_score(scores.pairs[i][j].y, two.y);
      }
    }
  }

  const AttentionParams& params_;
  const AttentionTile<Config>& tile_;
  int warp_row_;
};

}  // namespace wootz::kernels
