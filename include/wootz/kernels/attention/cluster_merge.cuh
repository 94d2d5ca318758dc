#pragma once

#include "wootz/kernels/attention/results.cuh"
#include "wootz/ptx/barrier.cuh"

namespace wootz::kernels {

/// Merges the splits of a decoding tile without a second kernel. Each block of a `Config::cluster`
/// has one split. It sends every block a slice of its columns, and finishes the slice that it gets.
template <class Config>
class ClusterMerge {
  static constexpr int blocks = Config::cluster;
  static constexpr int threads = 32 * cluster_merge_rows / 8;
  using Slice = tile::MMATile<float, 8, Config::value_depth / blocks>;
  static constexpr int pairs = Slice::columns / 8;

  /// Stands in for the softmax of all splits.
  struct Weight {
    WOOTZ_DEVICE float most(int /*row*/) const { return largest; }
    WOOTZ_DEVICE float total(int /*row*/) const { return sum; }
    float largest, sum;
  };

 public:
  /// The cluster must synchronise after this.
  WOOTZ_DEVICE void init() {
    landed_.init(1);
    landed_.arrive_expecting(sizeof(inbox_));
  }

  /// For each warp of the warpgroup, which has eight rows.
  template <class Values, class Softmax>
  WOOTZ_DEVICE void store(const AttentionParams& params, AttentionPlace place, const Values& values,
                          const Softmax& softmax) {
    if (threadIdx.x >= threads) return;
    float total = softmax.total(0);
    if (Config::is_paged && place.is_broken) total = __uint_as_float(0x7fffffff);
    auto& own = inbox_[place.split];
#pragma unroll
    for (int block = 0; block < blocks; ++block) {
      ptx::send(&own[pairs][threadIdx.x], softmax.most(0), total, landed_, block);
#pragma unroll
      for (int j = 0; j < pairs; ++j) {
        const tile::Pair<float> sums = values.pairs[0][block * pairs + j];
        ptx::send(&own[j][threadIdx.x], sums.x, sums.y, landed_, block);
      }
    }
    const int column = place.split * Slice::columns;
    place.split = 0;
    landed_.wait(0);
    Slice sums = {};
    const Weight weight = combine(sums);
    AttentionResults<Config, Slice>::store(params, place, threadIdx.x / 32 * 8, sums, weight,
                                           column);
  }

 private:
  /// A split whose total is zero may hold anything.
  WOOTZ_DEVICE Weight combine(Slice& sums) const {
    Weight all{tile::minus_infinity(), 0.0F};
#pragma unroll
    for (const auto& split : inbox_) all.largest = fmaxf(all.largest, split[pairs][threadIdx.x].x);
    const float base = all.largest == tile::minus_infinity() ? 0.0F : all.largest;
#pragma unroll
    for (const auto& split : inbox_) {
      const float2 weight = split[pairs][threadIdx.x];
      const float factor = ptx::exp2((weight.x - base) * tile::log2_e);
      const auto add = [&](float& to, float term) {
        to = weight.y != 0.0F ? fmaf(term, factor, to) : to;
      };
      add(all.sum, weight.y);
#pragma unroll
      for (int j = 0; j < pairs; ++j) {
        const float2 terms = split[j][threadIdx.x];
        add(sums.pairs[0][j].x, terms.x);
        add(sums.pairs[0][j].y, terms.y);
      }
    }
    return all;
  }

  float2 inbox_[blocks][pairs + 1][threads];  ///< The last of a split is its maximum and its total.
  ptx::Barrier landed_;
};

}  // namespace wootz::kernels
