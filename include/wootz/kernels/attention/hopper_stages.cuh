#pragma once

#include "wootz/kernels/attention/page_table.cuh"
#include "wootz/kernels/loops/tile_queue.cuh"
#include "wootz/ptx/tma.cuh"
#include "wootz/tile/pipeline.cuh"
#include "wootz/tile/shared_tile.cuh"

namespace wootz::kernels {

/// The shared memory of Hopper's attention loop, and the two warps that fill it. They run ahead, so
/// they also read the lengths, pages and kinds of blocks, and pass on what they found.
template <class Config>
struct AttentionStages {
  using T = typename Config::Element;
  static constexpr int panel_depth = round_up(Config::depth, 64);
  using Queries = tile::OperandTile<T, Config::rows, tile::Major::k, panel_depth>;
  using Keys = tile::OperandTile<T, Config::keys, tile::Major::k, panel_depth>;
  using Values =
      tile::OperandTile<T, round_up(Config::value_depth, 64), tile::Major::mn, Config::keys>;
  /// A tile's results leave up to two tiles after its Q was released.
  static constexpr uint32 place_slots = 4;
  static_assert(Config::query_stages + 2 <= place_slots);

  Queries q[Config::query_stages];
  Keys k[Config::stages];
  Values v[Config::stages];
  tile::BarrierRing<Config::query_stages> q_ring;
  tile::BarrierRing<Config::stages> k_ring;
  tile::BarrierRing<Config::stages> v_ring;
  TileQueue<Config::stages> tiles;
  AttentionPlace places[place_slots];  ///< One comes with each Q. The last has no steps.
  KeyBlock blocks[Config::stages];     ///< One comes with each K.
  uint32 gaps[Config::stages];         ///< A bit for each eight keys that have no page.

  WOOTZ_DEVICE void init(uint32 consuming_warps) {
    q_ring.init(32 * consuming_warps);  // Every lane reads the places.
    k_ring.init(consuming_warps);
    v_ring.init(consuming_warps);
    tiles.init();
  }

  struct KeyNotes {
    KeyBlock block;
    uint32 gaps;
  };

  /// For a consuming warp. Only its first lane releases the stage, so only that one reads.
  WOOTZ_DEVICE KeyNotes describe_keys(uint32 stage) const {
    KeyNotes notes{};
    if (ptx::lane_index() == 0) notes = {blocks[stage], Config::is_paged ? gaps[stage] : 0};
    return {{__shfl_sync(~0U, notes.block.begin, 0),
             Config::has_mask && __any_sync(~0U, notes.block.is_partial) != 0,
             __any_sync(~0U, notes.block.is_cut) != 0},
            Config::is_paged ? __shfl_sync(~0U, notes.gaps, 0) : 0};
  }

  /// One warp loads Q and K, and another V.
  WOOTZ_DEVICE void produce(const HopperAttentionParams& params, bool has_keys) {
    const AttentionSchedule& schedule = params.attention.schedule;
    tile::RingPosition<Config::query_stages> q_position;
    tile::RingPosition<Config::stages> position;
    uint32 round = 0;
    for (uint32 index = blockIdx.x; index < schedule.tile_count<Config::is_packed>(); ++round) {
      AttentionTile<Config> tile(schedule, index);
      const PageTable table(params.attention.paging, tile);
      if (Config::is_paged && has_keys) {
        // The entries of its own blocks are looked at as they load.
        const int begin = min(tile.next_key(), tile.owned_end);
        tile.is_broken = table.survey(tile.owned_begin, begin).is_broken ||
                         table.survey(begin + tile.steps * Config::keys, tile.owned_end).is_broken;
      }
      tile.take_a_step();
      if constexpr (Config::shifts_tail) {
        const int box_rows = Config::is_paged ? params.k.box_rows : Config::keys;
        const int length = tile.sequence.keys;
        const int tail = Config::is_paged ? length & (box_rows - 1) : length % box_rows;
        tile.tail_begin = length - tail;
        tile.tail_shift = box_rows - tail;
      }
#pragma unroll 1
      for (int step = 0; step < tile.steps; ++step, position.advance()) {
        const KeyBlock block = tile.next_block();
        const MappedHeads& heads = has_keys ? params.k : params.v;
        const Box box = find_box(heads, tile, table, block.begin);
        if (!has_keys) {
          v_ring.wait_empty(position);
          load(v[position.stage], v_ring.full[position.stage], heads, box);
          continue;
        }
        const uint32 empty = Config::is_paged ? __ballot_sync(~0U, box.y == -heads.box_rows) : 0;
        if constexpr (Config::is_paged) tile.is_broken |= __any_sync(~0U, box.is_bad);
        k_ring.wait_empty(position);
        if (ptx::elect_one()) {
          blocks[position.stage] = block;
          if constexpr (Config::is_paged) gaps[position.stage] = empty;
          if (tile.is_broken && step > 0) places[round % place_slots].is_broken = true;
        }
        load(k[position.stage], k_ring.full[position.stage], heads, box);
        if (step > 0) continue;
        q_ring.wait_empty(q_position);
        if (ptx::elect_one()) places[round % place_slots] = tile;
        load(q[q_position.stage], q_ring.full[q_position.stage], params.q, query_box(params, tile));
        q_position.advance();
      }
      index = has_keys ? tiles.claim(schedule, index, round) : tiles.follow(index, round);
    }
    if (!has_keys) return;
    q_ring.wait_empty(q_position);
    if (!ptx::elect_one()) return;
    places[round % place_slots].steps = 0;
    q_ring.full[q_position.stage].arrive();
  }

 private:
  struct Box {
    int y, z;
    bool is_bad = false;
  };

  WOOTZ_DEVICE static Box query_box(const HopperAttentionParams& params,
                                    const AttentionPlace& tile) {
    if constexpr (!Config::is_packed) {
      return {tile.row, tile.batch * params.q.batch_step + tile.head * params.q.head_step};
    }
    return {tile.head, tile.row_of<Config>(tile.locate<true>(params.attention.schedule, 0).query)};
  }

  /// With pages, each lane gets the box that holds one more eight keys of the block.
  WOOTZ_DEVICE static Box find_box(const MappedHeads& heads, const AttentionTile<Config>& tile,
                                   const PageTable& table, int key) {
    if constexpr (Config::is_paged) key += 8 * ptx::lane_index() & -heads.box_rows;
    const uint64 entry = Config::is_paged ? table.entry_of(key) : 0;
    const int source = Config::is_paged ? table.page_in(entry, key) : tile.batch;
    const int first_key = Config::is_packed ? tile.sequence.first_key : 0;
    const int slot = Config::is_paged ? table.slot_of(key) : first_key + key;
    const int z = max(source, 0) * heads.batch_step + tile.key_head * heads.head_step;
    if constexpr (!Config::shifts_tail) return {slot, z};
    const int rows = source < 0 ? 0 : min(max(tile.sequence.keys - key, 0), heads.box_rows);
    return {rows - heads.box_rows, z + slot * heads.row_step, table.is_bad(entry, key)};
  }

  template <class Stage>
  WOOTZ_DEVICE static void load(Stage& stage, ptx::Barrier& landed, const MappedHeads& heads,
                                Box box) {
    if (ptx::elect_one()) landed.arrive_expecting(sizeof(Stage));
    int row = 0;
#pragma unroll 1
    do {
      const int y = Config::is_paged ? __shfl_sync(~0U, box.y, row / 8) : box.y;
      const int z = Config::is_paged ? __shfl_sync(~0U, box.z, row / 8) : box.z;
      if (ptx::elect_one()) {
#pragma unroll
        for (int panel = 0; panel < Stage::panels; ++panel)
          ptx::load_box(stage.panel[panel][row], heads.map, {64 * panel, y, z}, landed);
      }
      row += heads.box_rows;
    } while (Config::is_paged && row < Stage::rows);
  }
};

}  // namespace wootz::kernels
