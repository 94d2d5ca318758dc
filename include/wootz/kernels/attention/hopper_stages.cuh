#pragma once

#include "wootz/kernels/attention/hopper_feeds.cuh"
#include "wootz/kernels/loops/tile_queue.cuh"
#include "wootz/tile/pipeline.cuh"

namespace wootz::kernels {

/// The stages of Hopper's attention loop, and the warps that fill them. They run ahead, so they
/// also read the lengths, pages and kinds of blocks, and pass on what they found.
///
/// `Config` says whether it `copies` rows and `widens` them, and whether the values are the first
/// columns of the keys, so that it `shares_stages`.
template <class Config>
struct AttentionStages {
  using T = typename Config::Element;
  using Feed = Choose<Config::copies, RowFeed<Config>, BoxFeed<Config>>;
  static constexpr int stages = Config::stages;
  static constexpr int panel_depth = round_up(Config::depth, 64);
  using Queries = tile::OperandTile<T, round_up(Config::rows, 64), tile::Major::k, panel_depth>;
  using Keys = tile::OperandTile<T, Config::keys, tile::Major::k, panel_depth>;
  using Values =
      tile::OperandTile<T, round_up(Config::value_depth, 64), tile::Major::mn, Config::keys>;
  /// A tile's results leave up to two tiles after its Q was released.
  static constexpr uint32 place_slots = 4;
  static_assert(Config::query_stages + 2 <= place_slots);

  Queries q[Config::query_stages];
  Keys k[stages];
  Choose<Config::shares_stages, char, Values> v[stages];
  tile::BarrierRing<Config::query_stages> q_ring;
  tile::BarrierRing<stages> k_ring;
  tile::BarrierRing<stages> v_ring;
  ptx::Barrier landed[2][Config::widens ? stages : 1];  ///< The codes of K and of V.
  TileQueue<stages> tiles;
  AttentionPlace places[place_slots];  ///< One comes with each Q. The last has no steps.
  KeyBlock blocks[stages];             ///< One comes with each K.

  WOOTZ_DEVICE void init(uint32 consuming_warps) {
    // Notes have an arrival of their own, unless the lane that writes them then starts a box.
    q_ring.init(32 * consuming_warps, Feed::arrivals + 1);  // Every lane reads the places.
    k_ring.init(consuming_warps, Feed::arrivals + Config::copies);
    v_ring.init(consuming_warps, Feed::arrivals);
    for (int i = 0; Config::widens && i < 2 * stages; ++i)
      landed[i % 2][i / 2].init(Feed::arrivals);
    tiles.init();
  }

  WOOTZ_DEVICE tile::BarrierRing<stages>& value_ring() {
    return Config::shares_stages ? k_ring : v_ring;
  }

  /// A shared stage may hold several tiles of values side by side.
  WOOTZ_DEVICE const Values& values(uint32 stage, int side = 0) const {
    if constexpr (Config::shares_stages) {
      return reinterpret_cast<const Values*>(&k[stage])[side];
    } else {
      return v[stage];
    }
  }

  /// Waits for a stage that wgmma is about to read. That covers the stages filled before it.
  WOOTZ_DEVICE static void wait_readable(auto& ring, auto position) {
    ring.wait_full(position);
    if constexpr (Config::copies) ptx::fence_for_async_reads();
  }

  /// For a consuming warp. Only its first lane releases the stage, so only that one reads.
  WOOTZ_DEVICE KeyBlock describe_keys(uint32 stage) const {
    KeyBlock block{};
    if (ptx::lane_index() == 0) block = blocks[stage];
    return {__shfl_sync(~0U, block.begin, 0),
            Config::has_mask && __any_sync(~0U, block.is_partial) != 0,
            __any_sync(~0U, block.is_cut) != 0};
  }

  /// The block's tile in that round. Of its warps, one `claims`.
  WOOTZ_DEVICE uint32 tile_in(const AttentionSchedule& schedule, uint32 round, bool claims) {
    if (schedule.claimed_tiles == nullptr) return blockIdx.x + round * gridDim.x;
    if (claims) {
      tiles.claim({schedule.claimed_tiles, schedule.tile_count<Config::is_packed>()}, round,
                  [](uint32 /*tile*/) { return false; });
    }
    return tiles.follow(round);
  }

  /// For each of the feed's warps.
  WOOTZ_DEVICE void produce(const typename Feed::Params& params, int warp, uint32 index) {
    const AttentionSchedule& schedule = params.attention.schedule;
    const bool has_keys = warp < Feed::key_warps;
    tile::RingPosition<Config::query_stages> q_position;
    tile::RingPosition<stages> position;
    uint32 round = 0;
    for (; index < schedule.tile_count<Config::is_packed>();
         index = tile_in(schedule, ++round, warp == 0)) {
      AttentionTile<Config> tile(schedule, index);
      const PageTable<Config> table(params.attention.paging, tile);
      tile.take_a_step();
      Feed feed(params, tile, warp);
#pragma unroll 1
      for (int step = 0; step < tile.steps; ++step, position.advance()) {
        const KeyBlock block = feed.next_block();
        const uint32 stage = position.stage;
        if (has_keys) {
          k_ring.wait_empty(position);
          if (warp == 0 && ptx::elect_one()) {
            blocks[stage] = block;
            if constexpr (Config::copies) k_ring.full[stage].arrive();
          }
          feed.load_keys(k[stage], Config::widens ? landed[0][stage] : k_ring.full[stage]);
        }
        if (has_keys && step == 0) {
          q_ring.wait_empty(q_position);
          feed.load_queries(q[q_position.stage], q_ring.full[q_position.stage]);
          if constexpr (Config::is_paged) table.template survey<Feed::key_warps>(tile, block.begin);
          if (warp == 0 && ptx::elect_one()) {
            places[round % place_slots] = tile;
            q_ring.full[q_position.stage].arrive();
          }
          q_position.advance();
        }
        if constexpr (!Config::shares_stages) {
          if (!Feed::has_values(warp)) continue;
          v_ring.wait_empty(position);
          feed.load_values(v[stage], Config::widens ? landed[1][stage] : v_ring.full[stage]);
        }
      }
    }
    if (!has_keys) return;
    q_ring.wait_empty(q_position);
    if (warp == 0 && ptx::elect_one()) {
      places[round % place_slots].steps = 0;
      q_ring.full[q_position.stage].arrive();
    }
    if (Config::copies || ptx::elect_one()) q_ring.full[q_position.stage].arrive();
    if constexpr (Config::copies) {
      ptx::commit_copies();
      ptx::wait_copies<0>();
    }
  }

  /// For a warpgroup that stands between the feed and the products.
  WOOTZ_DEVICE void widen(const AttentionSchedule& schedule, uint32 index) {
    tile::RingPosition<stages> position;
    for (uint32 round = 0; index < schedule.tile_count<Config::is_packed>();
         index = tile_in(schedule, ++round, false)) {
#pragma unroll 1
      for (int steps = max(AttentionTile<Config>(schedule, index).steps, 1); steps > 0; --steps) {
        landed[0][position.stage].wait(position.parity);
        Feed::widen(k[position.stage], k_ring.full[position.stage]);
        landed[1][position.stage].wait(position.parity);
        Feed::widen(v[position.stage], v_ring.full[position.stage]);
        position.advance();
      }
    }
  }
};

}  // namespace wootz::kernels
