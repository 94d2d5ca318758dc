#pragma once

#include "wootz/kernels/attention/results.cuh"
#include "wootz/kernels/attention/scores.cuh"
#include "wootz/kernels/tile_queue.cuh"
#include "wootz/ptx/tma.cuh"
#include "wootz/tile/pipeline.cuh"
#include "wootz/tile/warpgroup_mma.cuh"

#ifdef X_NOTURN
#define wait_turn(x) lane_index()
#define pass_turn(x) lane_index()
#endif
namespace wootz::kernels {

/// Attention on Hopper, in persistent blocks. One warp loads Q and K, and one V. Each further
/// warpgroup has 64 rows. It starts a block's scores together with the weighted values of the block
/// before, even if that ended another tile, and does the softmax while those run. The warpgroups
/// take turns to start, so that one's softmax runs beside another's products.
///
/// Beyond what its parts need, `Config` has the `Element` type, the `depth` and the `value_depth`,
/// both multiples of 16, and the `stages` and `query_stages`.
template <class Config>
class HopperAttention {
  using T = typename Config::Element;
  static constexpr int warpgroups = Config::rows / 64;
  static constexpr int panel_depth = ceil_div(Config::depth, 64) * 64;
  using Queries = tile::OperandTile<T, Config::rows, tile::Major::k, panel_depth>;
  using Keys = tile::OperandTile<T, Config::keys, tile::Major::k, panel_depth>;
  using Values =
      tile::OperandTile<T, ceil_div(Config::value_depth, 64) * 64, tile::Major::mn, Config::keys>;
  using ScoreMMA = tile::WarpgroupMMA<Queries, Keys, warpgroups>;
  using ValueMMA = tile::WarpgroupMMA<Queries, Values, warpgroups>;
  using Scores = typename ScoreMMA::Sums;
  using Weights = tile::MMATile<T, 16, Config::keys>;
  using Sums = tile::MMATile<float, 16, Config::value_depth>;
  using Softmax = tile::OnlineSoftmax<16, !Config::scales_first>;
  using Results = AttentionResults<Config, Sums>;
  using Tile = AttentionTile<Config>;

 public:
  using Params = HopperAttentionParams;
  static constexpr int threads = 128 * warpgroups + 128;

  struct Shared {
    Queries q[Config::query_stages];
    Keys k[Config::stages];
    Values v[Config::stages];
    tile::BarrierRing<Config::query_stages> q_ring;
    tile::BarrierRing<Config::stages> k_ring;
    tile::BarrierRing<Config::stages> v_ring;
    TileQueue<Config::stages + 1> tiles;
  };

  WOOTZ_DEVICE static void run(const Params& params) {
    Shared& shared = tile::dynamic_shared<Shared>();
    const int warp = ptx::warp_index();
    if (warp == 0 && ptx::elect_one()) {
      shared.q_ring.init(4 * warpgroups);
      shared.k_ring.init(4 * warpgroups);
      shared.v_ring.init(4 * warpgroups);
      shared.tiles.init();
      ptx::fence_barrier_init();
      ptx::prefetch_tensor_map(params.q.map);
      ptx::prefetch_tensor_map(params.k.map);
      ptx::prefetch_tensor_map(params.v.map);
    }
    __syncthreads();
    ptx::wait_for_prior_grids();
    if (warp >= 4 * warpgroups) {
      ptx::shrink_registers<warpgroups == 2 ? 40 : 32>();
      if (warp < 4 * warpgroups + 2) produce(params, shared, warp % 2 == 0);
    } else {
      ptx::grow_registers<warpgroups == 2 ? 232 : 160>();
      consume(params.attention, shared, warp);
    }
  }

 private:
  /// Slots past a sequence's length may hold NaN, so its last block moves back to end there.
  WOOTZ_DEVICE static int first_key(const AttentionSchedule& schedule, const Tile& tile,
                                    KeyBlock block) {
    return tile.length < schedule.keys ? min(block.begin, tile.length - Config::keys) : block.begin;
  }

  template <class Stage, int Stages>
  WOOTZ_DEVICE static void load(Stage (&stages)[Stages], tile::BarrierRing<Stages>& ring,
                                tile::RingPosition<Stages>& position, const MappedHeads& heads,
                                int batch, int head, int row) {
    ring.wait_empty(position);
    if (ptx::elect_one()) {
      ptx::Barrier& landed = ring.full[position.stage];
      landed.arrive_expecting(sizeof(Stage));
#pragma unroll
      for (int panel = 0; panel < Stage::panels; ++panel) {
        ptx::load_box(stages[position.stage].panel[panel], heads.map,
                      {64 * panel, row, batch * heads.batch_step + head * heads.head_step}, landed);
      }
    }
    position.advance();
  }

  WOOTZ_DEVICE static void produce(const Params& params, Shared& shared, bool has_keys) {
    const AttentionSchedule& schedule = params.attention.schedule;
    tile::RingPosition<Config::query_stages> q_position;
    tile::RingPosition<Config::stages> position;
    for (uint32 index = blockIdx.x, round = 0; index < schedule.count; ++round) {
      Tile tile(schedule, index);
      tile.take_a_step();
#pragma unroll 1
      for (int step = 0; step < tile.steps; ++step) {
        const int first = first_key(schedule, tile, tile.next_block());
        if (has_keys) {
          load(shared.k, shared.k_ring, position, params.k, tile.batch, tile.key_head, first);
          if (step > 0) continue;
          load(shared.q, shared.q_ring, q_position, params.q, tile.batch, tile.head, tile.row);
        } else {
          load(shared.v, shared.v_ring, position, params.v, tile.batch, tile.key_head, first);
        }
      }
      index =
          has_keys ? shared.tiles.claim(schedule, index, round) : shared.tiles.follow(index, round);
    }
  }

  WOOTZ_DEVICE static void consume(const AttentionParams& params, Shared& shared, int warp) {
    const AttentionSchedule& schedule = params.schedule;
    const ScoreMMA score_mma(warp);
    const ValueMMA value_mma(warp);
    const int group = warp / 4;
    const bool releases = ptx::lane_index() == 0;
    tile::RingPosition<Config::query_stages> q_position;
    tile::RingPosition<Config::stages> k_position;
    tile::RingPosition<Config::stages> v_position;
    if (group == warpgroups - 1) ptx::pass_turn(0);

    // Of the block whose values are still to be added. Before the first, the product is dropped.
    Weights weights = {};
    bool is_pending = false;
    bool is_first = true;
    Sums sums;
    Softmax softmax;
    AttentionPlace place{};
    const auto add_values = [&] {

#ifndef X_EARLY
      if (is_pending) shared.v_ring.wait_full(v_position);
#endif
      value_mma.template multiply_columns<Config::value_depth>(
          sums, 0, weights, value_mma.columns_of(shared.v[v_position.stage]), 0, 0, !is_first);
    };

    for (uint32 index = blockIdx.x, round = 0; index < schedule.count;
         index = shared.tiles.follow(index, round++)) {
      Tile tile(schedule, index);
      tile.take_a_step();
      const ScoreRules<Config, Scores> rules(params, tile, score_mma.row());
      const Softmax finished = softmax;
      softmax = Softmax(params.scale);
      shared.q_ring.wait_full(q_position);
      int step = 0;
#pragma unroll 1
      do {
        const KeyBlock block = tile.next_block();
        Scores scores;
        shared.k_ring.wait_full(k_position);
        ptx::wait_turn(group);
        score_mma.multiply(scores, shared.q[q_position.stage], shared.k[k_position.stage], false,
                           Config::depth);
        add_values();
        ptx::pass_turn(group + 1 == warpgroups ? 0 : group + 1);

        score_mma.template wait<1>(scores);
        scores.pin();
        if (releases) shared.k_ring.release(k_position.stage);
        if (releases && step + 1 == tile.steps) shared.q_ring.release(q_position.stage);
        k_position.advance();
        rules.apply(scores, block, first_key(schedule, tile, block));
        const auto corrections = softmax.update(scores);
        scores.pin();

        const uint32 used_stage = v_position.stage;
#if !defined(X_OLD) && !defined(X_EARLY)
        shared.v_ring.wait_full(v_position);
#endif
        if (is_pending) v_position.advance();
          // This wait also keeps the assembler from moving the next one ahead of the softmax.
#ifdef X_EARLY
        shared.v_ring.wait_full(v_position);
#endif
        value_mma.template wait<0>(sums);
        if (releases && is_pending) shared.v_ring.release(used_stage);
        weights = scores.template cast<T>();
        is_first = step == 0;
        if (!is_first) {
#ifdef X_SKIP
          if (__any_sync(~0U, corrections.values[0] != 1.0F || corrections.values[1] != 1.0F))
#endif
            sums.row_apply(corrections, [](float sum, float factor) { return sum * factor; });
        } else if (is_pending) {
          Results::store(params, place, score_mma.row(), sums, finished);
        }
        is_pending = true;
        if (is_first) place = tile;
      } while (++step < tile.steps);
      q_position.advance();
    }
    add_values();
    value_mma.template wait<0>(sums);
    Results::store(params, place, score_mma.row(), sums, softmax);
    if (group == 0) ptx::wait_turn(0);
  }
};

}  // namespace wootz::kernels
