#pragma once

#include "wootz/kernels/attention/hopper_stages.cuh"
#include "wootz/kernels/attention/results.cuh"
#include "wootz/kernels/attention/scores.cuh"
#include "wootz/tile/warpgroup_mma.cuh"

namespace wootz::kernels {

/// Attention on Hopper, in persistent blocks. Each warpgroup but the loading one has 64 rows. It
/// starts a block's scores together with the weighted values of the block before, even if that
/// ended another tile, and does the softmax while those run.
///
/// Beyond what its parts need, `Config` has the `Element` type, the `depth` and the `value_depth`,
/// both multiples of 16, and the `stages` and `query_stages`.
template <class Config>
class HopperAttention {
 public:
  using Params = HopperAttentionParams;
  using Shared = AttentionStages<Config>;
  static constexpr int warpgroups = Config::rows / 64;
  static constexpr int threads = 128 * warpgroups + 128;

  WOOTZ_DEVICE static void run(const Params& params) {
    Shared& shared = tile::dynamic_shared<Shared>();
    const int warp = ptx::warp_index();
    if (warp == 0 && ptx::elect_one()) {
      shared.init(4 * warpgroups);
      ptx::fence_barrier_init();
      ptx::prefetch_tensor_map(params.q.map);
      ptx::prefetch_tensor_map(params.k.map);
      ptx::prefetch_tensor_map(params.v.map);
    }
    __syncthreads();
    ptx::wait_for_prior_grids();
    if (Config::is_packed && blockIdx.x >= params.attention.schedule.tile_count<true>()) return;
    if (warp >= 4 * warpgroups) {
      ptx::shrink_registers<warpgroups == 2 ? 40 : 32>();
      if (warp < 4 * warpgroups + 2) shared.produce(params, warp % 2 == 0);
    } else {
      ptx::grow_registers<warpgroups == 2 ? 232 : 160>();
      consume(params.attention, shared, warp);
    }
  }

 private:
  using T = typename Config::Element;
  using ScoreMMA = tile::WarpgroupMMA<typename Shared::Queries, typename Shared::Keys, warpgroups>;
  using ValueMMA =
      tile::WarpgroupMMA<typename Shared::Queries, typename Shared::Values, warpgroups>;
  using Scores = typename ScoreMMA::Accumulators;
  using Accumulators = tile::MMATile<float, 16, Config::value_depth>;
  using Softmax = tile::OnlineSoftmax<16, !Config::scales_first>;
  /// Taking turns to start keeps one's softmax beside another's products. Two fall into step alone.
  static constexpr bool takes_turns = warpgroups > 2;

  WOOTZ_DEVICE static void consume(const AttentionParams& params, Shared& shared, int warp) {
    const ScoreMMA score_mma(warp);
    const ValueMMA value_mma(warp);
    const int group = warp / 4;
    const bool releases = ptx::lane_index() == 0;
    tile::RingPosition<Config::query_stages> q_position;
    tile::RingPosition<Config::stages> k_position;
    tile::RingPosition<Config::stages> v_position;
    if (takes_turns && group == warpgroups - 1) ptx::pass_turn(0);

    // Of the block whose values are still to be added. Before the first, the product is dropped.
    tile::MMATile<T, 16, Config::keys> weights = {};
    bool is_pending = false;
    bool is_first = true;
    Accumulators accumulators;
    value_mma.reserve(accumulators);
    Softmax softmax;
    uint32 round = 0;
    const auto add_values = [&] {
      shared.v_ring.wait_full(v_position);
      value_mma.template multiply_columns<Config::value_depth>(
          accumulators, 0, weights, value_mma.columns_of(shared.v[v_position.stage]), 0, 0,
          !is_first);
    };
    const auto store_last_tile = [&](const Softmax& finished) {
      AttentionResults<Config, Accumulators>::store(
          params, shared.places[(round - 1) % Shared::place_slots], score_mma.row(), accumulators,
          finished);
    };

    for (;; ++round, q_position.advance()) {
      shared.q_ring.wait_full(q_position);
      const AttentionPlace& place = shared.places[round % Shared::place_slots];
      const int steps = __shfl_sync(~0U, place.steps, 0);
      if (steps == 0) break;
      const Softmax finished = softmax;
      softmax = Softmax(params.scores.scale);
      int step = 0;
#pragma unroll 1
      do {
        shared.k_ring.wait_full(k_position);
        const auto [block, gaps] = shared.describe_keys(k_position.stage);
        ScoreRules<Config, Scores> rules(params, place, score_mma.row());
        rules.start(block);
        Scores scores;
        if constexpr (takes_turns) ptx::wait_turn(group);
        score_mma.multiply(scores, shared.q[q_position.stage], shared.k[k_position.stage], false,
                           Config::depth);
        add_values();
        if constexpr (takes_turns) ptx::pass_turn(group + 1 == warpgroups ? 0 : group + 1);

        score_mma.template wait<1>(scores);
        scores.pin();
        if (releases) shared.k_ring.release(k_position.stage);
        if (step + 1 == steps) shared.q_ring.release(q_position.stage);
        k_position.advance();
        rules.apply(scores, block);
        if (gaps << (32 - Config::keys / 8) != 0) hide_gaps(scores, gaps);
        const auto corrections = softmax.update(scores);
        rules.drop(scores, block);
        scores.pin();

        // This returns at once, but keeps the assembler from moving the next wait into the softmax.
        shared.v_ring.wait_full(v_position);
        value_mma.template wait<0>(accumulators);
        if (is_pending) {
          if (releases) shared.v_ring.release(v_position.stage);
          v_position.advance();
        }
        weights = scores.template cast<T>();
        is_first = step == 0;
        if (!is_first) {
          accumulators.row_apply(corrections, [](float sum, float factor) { return sum * factor; });
        } else if (is_pending) {
          store_last_tile(finished);
        }
        is_pending = true;
      } while (++step < steps);
    }
    add_values();
    value_mma.template wait<0>(accumulators);
    store_last_tile(softmax);
    if (takes_turns && group == 0) ptx::wait_turn(0);
  }

  WOOTZ_DEVICE static void hide_gaps(Scores& scores, uint32 gaps) {
    Scores::for_each_block([&](int i, int j) {
      if ((gaps >> j & 1) != 0)
        scores.pairs[i][j] = {tile::minus_infinity(), tile::minus_infinity()};
    });
  }
};

}  // namespace wootz::kernels
