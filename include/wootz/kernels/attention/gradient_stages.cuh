#pragma once

#include "wootz/kernels/attention/query_sums.cuh"
#include "wootz/kernels/attention/tile_terms.cuh"
#include "wootz/tile/pipeline.cuh"

namespace wootz::kernels {

/// The shared memory of Hopper's backward loop, and the two warps that fill it.
template <class Config>
struct GradientStages {
  using T = typename Config::Element;
  static constexpr bool owns_keys = Config::owns_keys;

  template <int Rows, int Depth>
  using Tile = tile::OperandTile<T, Rows, tile::Major::k, round_up(Depth, 64)>;
  template <int Rows>
  using Tiles = Operands<Tile<Rows, Config::depth>, Tile<Rows, Config::value_depth>>;
  struct Unused {};

  Tiles<Config::rows> own;
  Tiles<Config::streamed> streamed[Config::stages];
  Choose<Config::sums_queries, QuerySums<Config>, Unused> query_sums;
  ColumnTerms<Config> terms[Config::stages];
  tile::BarrierRing<Config::stages> ring;
  ptx::Barrier own_landed;
  ptx::Barrier exchanged;  ///< Each thread has set its dS, and is done with the last step's.

  WOOTZ_DEVICE void init(uint32 consuming_warps) {
    // Every lane writes and reads the terms.
    ring.init(owns_keys ? 32 * consuming_warps : consuming_warps, owns_keys ? 33 : 1);
    own_landed.init(1);
    exchanged.init(32 * consuming_warps);
  }

  WOOTZ_DEVICE void release(uint32 stage) {
    if (owns_keys || ptx::lane_index() == 0) ring.release(stage);
  }

  WOOTZ_DEVICE void load_tiles(const GradientLoopParams<MappedHeads>& params,
                               GradientTile<Config>& tile) {
    if (tile.steps > 0 && ptx::elect_one()) {
      own_landed.arrive_expecting(Config::finds_scoring ? sizeof(own) : sizeof(own.scoring));
      const Rows rows{tile.batch, tile.head, tile.first(owns_keys), tile.begin};
      load(own.scoring, params.own.scoring, rows, own_landed);
      if (Config::finds_scoring) load(own.weighing, params.own.weighing, rows, own_landed);
    }
    tile::RingPosition<Config::stages> position;
#pragma unroll 1
    for (int left = tile.steps; left > 0; --left, position.advance()) {
      const GradientStep step = tile.next_step();
      ring.wait_empty(position);
      if (!ptx::elect_one()) continue;
      ptx::Barrier& landed = ring.full[position.stage];
      landed.arrive_expecting(sizeof(streamed[0]));
      const Rows rows{tile.batch, owns_keys ? step.query_head : tile.key_head,
                      tile.first(!owns_keys), step.begin};
      load(streamed[position.stage].scoring, params.streamed.scoring, rows, landed);
      load(streamed[position.stage].weighing, params.streamed.weighing, rows, landed);
    }
  }

  WOOTZ_DEVICE void load_column_terms(const GradientRules& rules, GradientTile<Config>& tile) {
    tile::RingPosition<Config::stages> position;
#pragma unroll 1
    for (int left = tile.steps; left > 0; --left, position.advance()) {
      const GradientStep step = tile.next_step();
      constexpr int passes = ceil_div(Config::streamed, 32);
      ScoreTerms loaded[passes];
#pragma unroll
      for (int i = 0; i < passes; ++i) {
        const int query = step.begin + 32 * i + ptx::lane_index();
        loaded[i] = load_terms<Config>(rules, tile, step.query_head, query);
      }
      ring.wait_empty(position);
#pragma unroll
      for (int i = 0; i < passes; ++i) {
        const int column = 32 * i + ptx::lane_index();
        if (column < Config::streamed) terms[position.stage].set(column, loaded[i]);
      }
      ring.full[position.stage].arrive();
    }
  }

 private:
  struct Rows {
    int batch, head;
    int first;  ///< Of the sequence.
    int begin;  ///< In it.
  };

  template <class Stage>
  WOOTZ_DEVICE static void load(Stage& stage, const MappedHeads& heads, Rows rows,
                                ptx::Barrier& landed) {
    int y = rows.begin;
    int z = rows.batch * heads.batch_step + rows.head * heads.head_step;
    if constexpr (Config::aligns_ends) {
      y = min(rows.begin, 0);
      z += (rows.first + max(rows.begin, 0)) * heads.row_step;
    }
#pragma unroll
    for (int panel = 0; panel < Stage::panels; ++panel)
      ptx::load_box(stage.panel[panel], heads.map, {64 * panel, y, z}, landed);
  }
};

}  // namespace wootz::kernels
