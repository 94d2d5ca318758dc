#pragma once

#include "wootz/kernels/attention/cluster_merge.cuh"
#include "wootz/kernels/attention/hopper_stages.cuh"
#include "wootz/kernels/attention/relay.cuh"
#include "wootz/kernels/attention/results.cuh"
#include "wootz/kernels/attention/scores.cuh"
#include "wootz/tile/warpgroup_mma.cuh"

namespace wootz::kernels {

/// Attention on Hopper, in persistent blocks. Each multiplying warpgroup has 64 rows or, for
/// decoding, the 32 that are the first eight of each warp, which halves its softmax. It starts a
/// block's scores together with the weighted values of the block before, even if that ended another
/// tile, and does the softmax while those run.
///
/// Beyond what its parts need, `Config` has the `Element` type, the `depth` and the `value_depth`,
/// both multiples of 16, and the `stages` and `query_stages`. Values that are too wide for one
/// warpgroup have two `sides`: a second warpgroup then gets the weights, and has the other columns.
/// In a `cluster` of several blocks, each has only one tile.
template <class Config>
class HopperAttention {
  using T = typename Config::Element;
  using Stages = AttentionStages<Config>;
  using Feed = typename Stages::Feed;
  static constexpr int warpgroups = ceil_div(Config::rows, 64);
  static constexpr int warp_rows = Config::rows / (4 * warpgroups);
  static constexpr int consumers = warpgroups * Config::sides;
  static_assert(Config::cluster == 1 || (Config::rows == 32 && Config::sides == 1));
  static_assert(Config::sides == 1 || (warpgroups == 1 && Config::shares_stages));

  using ScoreMMA = tile::WarpgroupMMA<typename Stages::Queries, typename Stages::Keys, warpgroups>;
  using ValueMMA =
      tile::WarpgroupMMA<typename Stages::Queries, typename Stages::Values, warpgroups>;
  using Scores = tile::MMATile<float, warp_rows, Config::keys>;
  using Weights = tile::MMATile<T, 16, Config::keys>;
  using Accumulators = tile::MMATile<float, 16, Config::value_depth>;
  /// With narrow heads the softmax sets the pace. Batch invariance has blocks of 64 keys, and needs
  /// every kernel to round alike.
  static constexpr int slack = warpgroups > 2 && Config::keys > 64 ? 3 : 0;
  using Softmax = tile::OnlineSoftmax<warp_rows, !Config::scales_first, slack>;
  using Results = AttentionResults<Config, tile::MMATile<float, warp_rows, Config::value_depth>>;

  struct RelayedStep {
    Weights weights;
    tile::RowValues<warp_rows> corrections;
  };

 public:
  using Params = typename Feed::Params;
  static constexpr int threads = 128 * (consumers + 1 + Config::widens);

  struct Shared : Stages {
    Choose<(Config::sides > 1), Relay<sizeof(RelayedStep) / 4>, char> relay;
    Choose<(Config::cluster > 1), ClusterMerge<Config>, char> merge;
  };

  WOOTZ_DEVICE static void run(const Params& params) {
    Shared& shared = tile::dynamic_shared<Shared>();
    const int warp = ptx::warp_index();
    if (warp == 0 && ptx::elect_one()) {
      shared.init(4 * consumers);
      if constexpr (Config::sides > 1) shared.relay.init();
      if constexpr (Config::cluster > 1) shared.merge.init();
      ptx::fence_barrier_init();
      Feed::prefetch(params);
    }
    __syncthreads();
    if constexpr (Config::cluster > 1) ptx::sync_cluster();
    ptx::wait_for_prior_grids();
    const AttentionSchedule& schedule = params.attention.schedule;
    const uint32 first_tile = shared.tile_in(schedule, 0, warp == 0);
    if (first_tile >= schedule.tile_count<Config::is_packed>()) return;
    if (warp < 4 * consumers) {
      if constexpr (threads > 256) ptx::grow_registers<consumer_registers>();
      if constexpr (Config::sides > 1) {
        if (warp >= 4) return add_other_side(params.attention, shared, warp - 4);
      }
      return consume(params.attention, shared, warp);
    }
    if constexpr (threads > 256) ptx::shrink_registers<helper_registers>();
    if (warp - 4 * consumers < Feed::warps) return shared.produce(params, warp % 4, first_tile);
    if constexpr (Config::widens) shared.widen(schedule, first_tile);
  }

 private:
  static constexpr int helper_registers = !Config::copies   ? (consumers == 2 ? 40 : 32)
                                          : warpgroups == 1 ? 104
                                          : Config::widens  ? 64
                                                            : 72;
  static constexpr int consumer_registers =
      consumers == 1 ? 248
                     : ((threads == 512 ? 512 : 504) - (1 + Config::widens) * helper_registers) /
                           consumers / 8 * 8;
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
    Weights weights = {};
    bool is_pending = false;
    bool is_first = true;
    Accumulators accumulators;
    value_mma.reserve(accumulators);
    Softmax softmax;
    uint32 round = 0;
    uint32 relay_turn = 0;
    auto& v_ring = shared.value_ring();
    const auto add_values = [&] {
      v_ring.wait_full(v_position);
      value_mma.template multiply_columns<Config::value_depth>(
          accumulators, 0, weights, value_mma.columns_of(shared.values(v_position.stage)), 0, 0,
          !is_first);
    };
    const auto store_last_tile = [&](const Softmax& finished) {
      Results::store(params, shared.places[(round - 1) % Shared::place_slots], warp * warp_rows,
                     used_rows(accumulators), finished);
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
        shared.wait_readable(shared.k_ring, k_position);
        const KeyBlock block = shared.describe_keys(k_position.stage);
        ScoreRules<Config, Scores> rules(params, place, warp * warp_rows);
        rules.start(block);
        typename ScoreMMA::Accumulators products;
        if constexpr (takes_turns) ptx::wait_turn(group);
        score_mma.multiply(products, shared.q[q_position.stage], shared.k[k_position.stage], false,
                           Config::depth);
        add_values();
        if constexpr (takes_turns) ptx::pass_turn(group + 1 == warpgroups ? 0 : group + 1);

        score_mma.template wait<1>(products);
        products.pin();
        Scores scores = used_rows(products);
        if (releases && !Config::shares_stages) shared.k_ring.release(k_position.stage);
        if (step + 1 == steps) shared.q_ring.release(q_position.stage);
        k_position.advance();
        rules.apply(scores, block);
        const auto corrections = softmax.update(scores);
        rules.drop(scores, block);
        scores.pin();

        // This returns at once, but keeps the assembler from moving the next wait into the softmax.
        v_ring.wait_full(v_position);
        value_mma.template wait<0>(accumulators);
        if (is_pending) {
          if (releases) v_ring.release(v_position.stage);
          v_position.advance();
        }
        weights.set_part(0, 0, scores.template cast<T>());
        if constexpr (Config::sides > 1)
          shared.relay.send(RelayedStep{weights, corrections}, relay_turn);
        is_first = step == 0;
        if (!is_first) {
          correct(accumulators, corrections);
        } else if (Config::cluster == 1 && is_pending) {
          store_last_tile(finished);
        }
        is_pending = true;
      } while (++step < steps);
      if constexpr (Config::sides > 1) shared.relay.send(softmax, relay_turn);
    }
    shared.wait_readable(v_ring, v_position);
    add_values();
    value_mma.template wait<0>(accumulators);
    if constexpr (Config::cluster > 1) {
      shared.merge.store(params, shared.places[0], used_rows(accumulators), softmax);
    } else {
      store_last_tile(softmax);
    }
    if (takes_turns && group == 0) ptx::wait_turn(0);
  }

  WOOTZ_DEVICE static void add_other_side(const AttentionParams& params, Shared& shared, int warp) {
    const ValueMMA mma(warp);
    tile::RingPosition<Config::query_stages> q_position;
    tile::RingPosition<Config::stages> position;
    uint32 relay_turn = 0;
    Accumulators accumulators;
    mma.reserve(accumulators);
    for (uint32 round = 0;; ++round, q_position.advance()) {
      shared.q_ring.wait_full(q_position);
      const AttentionPlace& place = shared.places[round % Shared::place_slots];
      const int steps = __shfl_sync(~0U, place.steps, 0);
      if (steps == 0) return;
      shared.q_ring.release(q_position.stage);
#pragma unroll 1
      for (int step = 0; step < steps; ++step, position.advance()) {
        shared.wait_readable(shared.k_ring, position);
        const auto relayed = shared.relay.template receive<RelayedStep>(relay_turn);
        if (step > 0) correct(accumulators, relayed.corrections);
        mma.template multiply_columns<Config::value_depth>(
            accumulators, 0, relayed.weights, mma.columns_of(shared.values(position.stage, 1)), 0,
            0, step > 0);
        mma.template wait<0>(accumulators);
        if (ptx::lane_index() == 0) shared.k_ring.release(position.stage);
      }
      Results::store(params, place, warp * warp_rows, used_rows(accumulators),
                     shared.relay.template receive<Softmax>(relay_turn), Config::value_depth);
    }
  }

  WOOTZ_DEVICE static void correct(Accumulators& accumulators,
                                   const tile::RowValues<warp_rows>& factors) {
    if constexpr (Config::shares_stages || slack > 0) {
      // Most blocks bring no new maximum, if they are short or it has slack.
      const bool are_ones = factors.values[0] == 1.0F && factors.values[warp_rows / 8 - 1] == 1.0F;
      if (__all_sync(~0U, are_ones)) return;
    }
    auto sums = used_rows(accumulators);
    sums.row_apply(factors, [](float sum, float factor) { return sum * factor; });
    accumulators.set_part(0, 0, sums);
  }

  template <class Tile>
  WOOTZ_DEVICE static auto used_rows(const Tile& tile) {
    return tile.template part<warp_rows, Tile::columns>(0, 0);
  }
};

}  // namespace wootz::kernels
