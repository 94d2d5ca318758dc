#pragma once

#include "wootz/tile/mma_tile.cuh"

namespace wootz::tile {

inline constexpr float log2_e = 1.4426950408889634F;

WOOTZ_DEVICE float minus_infinity() { return __uint_as_float(0xff800000); }

/// The softmax of rows whose scores arrive a block at a time. With `FoldsScale`, scores are yet to
/// be multiplied by a positive `scale`, which then costs nothing, but they must stay far from
/// float32's limits. With `Slack`, a row's largest score is raised only when a weight would reach
/// 2^Slack, so that most blocks correct nothing.
template <int Rows, bool FoldsScale, int Slack = 0>
class OnlineSoftmax {
 public:
  WOOTZ_DEVICE explicit OnlineSoftmax(float scale = 1.0F) : factor_(scale * log2_e) {
#pragma unroll
    for (int i = 0; i < Rows / 8; ++i) {
      most_.values[i] = minus_infinity();
      totals_.values[i] = 0.0F;
    }
  }

  /// Turns scores into exp(score - the row's largest so far). Returns what earlier such weights
  /// must now be multiplied by.
  template <int Columns>
  WOOTZ_DEVICE RowValues<Rows> update(MMATile<float, Rows, Columns>& scores) {
    RowValues<Rows> base = scores.row_reduce([](float x, float y) { return fmaxf(x, y); });
    RowValues<Rows> corrections;
#pragma unroll
    for (int i = 0; i < Rows / 8; ++i) {
      const float before = most_.values[i];
      most_.values[i] = fmaxf(before, FoldsScale ? base.values[i] * factor_ : base.values[i]);
      if (Slack > 0 && most_.values[i] - before < Slack / (FoldsScale ? 1.0F : log2_e))
        most_.values[i] = before;
      // A row that has seen nothing yet must get weights of 0, not NaN.
      base.values[i] = most_.values[i] == minus_infinity() ? 0.0F : most_.values[i];
      corrections.values[i] = ptx::exp2((before - base.values[i]) * (FoldsScale ? 1.0F : log2_e));
      // Never fused, so that every kernel rounds it alike.
      totals_.values[i] = __fmul_rn(totals_.values[i], corrections.values[i]);
    }
    scores.row_apply(base, [&](float score, float most) {
      return ptx::exp2(FoldsScale ? fmaf(score, factor_, -most) : (score - most) * log2_e);
    });
    scores.for_each_block(
        [&](int i, int j) { totals_.values[i] += scores.pairs[i][j].x + scores.pairs[i][j].y; });
    return corrections;
  }

  /// The largest scaled score of the row with that index in RowValues.
  WOOTZ_DEVICE float most(int i) const {
    return most_.values[i] * (FoldsScale ? 1.0F / log2_e : 1.0F);
  }

  /// The sum of its weights. Whole warps call this.
  WOOTZ_DEVICE float total(int i) const {
    const float half = totals_.values[i] + __shfl_xor_sync(~0U, totals_.values[i], 1);
    return half + __shfl_xor_sync(~0U, half, 2);
  }

 private:
  float factor_;
  RowValues<Rows> most_;
  RowValues<Rows> totals_;  ///< Of this lane's columns.
};

}  // namespace wootz::tile
