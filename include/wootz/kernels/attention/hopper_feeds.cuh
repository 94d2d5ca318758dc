#pragma once

// The ways to fill the stages of Hopper's attention loop. A feed lasts for one tile. Its `warps`
// each make one, and load keys, values or both. A load ends in `arrivals` at a barrier.

#include "wootz/kernels/attention/page_table.cuh"
#include "wootz/kernels/attention/scattered_rows.cuh"
#include "wootz/ptx/tma.cuh"

namespace wootz::kernels {

/// By TMA. One warp loads Q and K, and another V.
template <class Config>
class BoxFeed {
 public:
  using Params = MappedAttentionParams;
  static constexpr int warps = 2;
  static constexpr int key_warps = 1;
  static constexpr int arrivals = 1;

  WOOTZ_DEVICE static bool has_values(int warp) { return warp == 1; }

  WOOTZ_DEVICE static void prefetch(const Params& params) {
    ptx::prefetch_tensor_map(params.q.map);
    ptx::prefetch_tensor_map(params.k.map);
    ptx::prefetch_tensor_map(params.v.map);
  }

  WOOTZ_DEVICE BoxFeed(const Params& params, AttentionTile<Config>& tile, int warp)
      : params_(params), heads_(has_values(warp) ? params.v : params.k), tile_(tile) {
    if constexpr (Config::shifts_tail) {
      const int box_rows = Config::is_paged ? params.k.box_rows : Config::keys;
      const int length = tile.sequence.keys;
      const int tail = Config::is_paged ? length & (box_rows - 1) : length % box_rows;
      tile.tail_begin = length - tail;
      tile.tail_shift = box_rows - tail;
    }
  }

  WOOTZ_DEVICE KeyBlock next_block() {
    const KeyBlock block = tile_.next_block();
    box_ = find_box(block.begin);
    return block;
  }

  WOOTZ_DEVICE void load_queries(auto& stage, ptx::Barrier& landed) const {
    load(stage, landed, params_.q, query_box());
  }
  WOOTZ_DEVICE void load_keys(auto& stage, ptx::Barrier& landed) const {
    load(stage, landed, heads_, box_);
  }
  WOOTZ_DEVICE void load_values(auto& stage, ptx::Barrier& landed) const {
    load(stage, landed, heads_, box_);
  }

 private:
  struct Box {
    int y, z;
  };

  WOOTZ_DEVICE Box query_box() const {
    if constexpr (!Config::is_packed) {
      return {tile_.row, tile_.batch * params_.q.batch_step + tile_.head * params_.q.head_step};
    }
    const int query = tile_.template locate<true>(params_.attention.schedule, 0).query;
    return {tile_.head, tile_.template row_of<Config>(query)};
  }

  /// With pages, each lane gets the box that holds one more eight keys of the block.
  WOOTZ_DEVICE Box find_box(int key) const {
    const PageTable<Config> table(params_.attention.paging, tile_);
    if constexpr (Config::is_paged) key += 8 * ptx::lane_index() & -heads_.box_rows;
    const int source = Config::is_paged ? table.page_in(table.entry_of(key), key) : tile_.batch;
    const int first_key = Config::is_packed ? tile_.sequence.first_key : 0;
    const int slot = Config::is_paged ? table.slot_of(key) : first_key + key;
    const int z = max(source, 0) * heads_.batch_step + tile_.key_head * heads_.head_step;
    if constexpr (!Config::shifts_tail) return {slot, z};
    const int rows = source < 0 ? 0 : min(max(tile_.sequence.keys - key, 0), heads_.box_rows);
    return {rows - heads_.box_rows, z + slot * heads_.row_step};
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

  const Params& params_;
  const MappedHeads& heads_;
  AttentionTile<Config>& tile_;
  Box box_;
};

/// By cp.async, so each row may lie anywhere, and those past the end become zeros in their own
/// places.
template <class Config>
class RowFeed {
  template <class Stage, class Source>
  using Rows = ScatteredRows<Stage, 4, Source, true>;

 public:
  using Params = StridedAttentionParams;
  static constexpr int warps = 4;
  static constexpr int key_warps = 4;
  static constexpr int arrivals = 128;

  WOOTZ_DEVICE static bool has_values(int /*warp*/) { return true; }
  WOOTZ_DEVICE static void prefetch(const Params& /*params*/) {}

  WOOTZ_DEVICE RowFeed(const Params& params, const AttentionTile<Config>& tile, int /*warp*/)
      : params_(params),
        tile_(tile),
        rows_(params.attention.paging, tile,
              Rows<tile::SharedTile<float16, Config::keys, 64>, float16>::lane_row()) {}

  WOOTZ_DEVICE KeyBlock next_block() { return rows_.next_block(); }

  template <class Stage>
  WOOTZ_DEVICE void load_queries(Stage& stage, ptx::Barrier& landed) const {
    using Queries = Rows<Stage, typename Config::Element>;
    int row = Queries::lane_row();
    const bool is_used = Config::rows >= 64 || row % 16 < 8;
    if constexpr (Config::rows < 64) row = row / 16 * 8 + row % 8;
    Queries::load(stage, params_.q, is_used ? query_offset<Config>(params_, tile_, row) : no_row, 0,
                  params_.attention.depth);
    landed.arrive_after_copies();
  }
  WOOTZ_DEVICE void load_keys(auto& stage, ptx::Barrier& landed) const {
    load(stage, landed, params_.k, params_.attention.depth);
  }
  WOOTZ_DEVICE void load_values(auto& stage, ptx::Barrier& landed) const {
    load(stage, landed, params_.v, params_.attention.value_depth);
  }

  /// For another warpgroup, once a stage's codes have landed.
  template <class Stage>
  WOOTZ_DEVICE static void widen(Stage& stage, ptx::Barrier& widened) {
    Rows<Stage, typename Config::V>::widen(stage);
    ptx::fence_for_async_reads();
    widened.arrive();
  }

 private:
  template <class Stage>
  WOOTZ_DEVICE void load(Stage& stage, ptx::Barrier& landed, const HeadArray& array,
                         int columns) const {
    Rows<Stage, typename Config::V>::load(stage, array, rows_.offset(array), 0, columns);
    landed.arrive_after_copies();
  }

  const Params& params_;
  const AttentionPlace& tile_;
  KeyRows<Config> rows_;
};

}  // namespace wootz::kernels
