#pragma once

#include "wootz/kernels/attention/loaders.cuh"
#include "wootz/kernels/attention/products.cuh"
#include "wootz/kernels/attention/results.cuh"
#include "wootz/kernels/attention/score_exchange.cuh"
#include "wootz/kernels/attention/scores.cuh"
#include "wootz/tile/pipeline.cuh"

namespace wootz::kernels {

/// Attention on sm_80 and later, with a block for each tile. Q stays in shared memory, and chunks
/// of K and V pass through one ring, so any head size fits. Warps without rows only load, so it
/// decodes too.
///
/// Beyond what its parts need, `Config` has the `warps`, the `stages` and the chunks' `width`.
/// Neighbouring warps may be several `sides` of the same rows, each with `value_depth` columns. If
/// it `shares_stages`, a block of keys is one chunk, which is also the values.
template <class Config>
class PortableAttention {
  using C = Chunks<Config>;
  using Products = Choose<sizeof(typename Config::Element) == 2, HalfProducts<Config>,
                          FloatAttentionProducts<Config>>;
  using Scores = typename C::Scores;
  static constexpr int key_chunks = ceil_div(Config::depth, Config::width);
  static constexpr int chunks =
      key_chunks + (Config::shares_stages ? 0 : ceil_div(Config::value_depth, Config::width));
  static_assert(!Config::shares_stages || key_chunks == 1);
  static constexpr int stages = Config::stages;
  static constexpr int unrolled_key_chunks =
      key_chunks * sizeof(typename Config::Element) <= 4 ? key_chunks : 1;

 public:
  using Params = StridedAttentionParams;
  static constexpr int threads = 32 * Config::warps;

  struct Shared {
    typename C::Queries q[key_chunks];
    typename C::Keys ring[stages];
    union {
      typename Products::Room rooms[Config::warps];
      Choose<(Config::sides > 1), ScoreExchange<Scores, Config::warps, Config::sides>, char>
          exchange;
    };
  };

  WOOTZ_DEVICE static void run(const Params& params) {
    Shared& shared = tile::dynamic_shared<Shared>();
    const AttentionParams& attention = params.attention;
    const uint32 warp = ptx::warp_index();
    const int warp_row = warp / Config::sides * C::warp_rows;
    // A tile that depends on no array is found while the kernel before this one ends.
    if (Config::has_mask || Config::is_packed || attention.schedule.lengths.data != nullptr) {
      ptx::wait_for_prior_grids();
    }
    if (Config::is_packed && blockIdx.x >= attention.schedule.tile_count<true>()) return;
    AttentionTile<Config> tile(attention.schedule, blockIdx.x);
    const bool has_rows = tile.template locate<true>(attention.schedule, warp_row).query <
                          tile.template visibility<Config>(attention.schedule).queries;

    KeyValueLoader<Config, typename C::Keys, key_chunks> loader(params, tile);
    ptx::wait_for_prior_grids();

    tile::CopyRing<stages> ring([&](int stage) {
      loader.load(shared.ring[stage], stage % chunks);
      if (stage == 0 && tile.steps > 0) load_queries(params, tile, shared);
    });
    const typename C::Keys* landed = nullptr;
    const auto next_chunk = [&](int chunk) {
      landed = &shared.ring[ring.next(
          [&](int stage) { loader.load(shared.ring[stage], (chunk + stages - 1) % chunks); },
          [&](int stage) { loader.landed(shared.ring[stage]); })];
    };
    if (Config::is_paged && has_rows)
      PageTable<Config>(attention.paging, tile).template survey<1>(tile, tile.first_key());

    ScoreRules<Config, Scores> rules(attention, tile, warp_row);
    Products products(warp, shared.rooms[warp]);
    tile::OnlineSoftmax<C::warp_rows, !Config::scales_first> softmax(attention.scores.scale);
    typename C::Accumulators accumulators = {};
#pragma unroll 1
    for (int step = 0; step < tile.steps; ++step) {
      const KeyBlock block = tile.next_block();
      if (has_rows) rules.start(block);
      Scores scores = {};
#pragma unroll unrolled_key_chunks
      for (int chunk = 0; chunk < key_chunks; ++chunk) {
        next_chunk(chunk);
        if (has_rows)
          products.add_scores(scores, shared.q[chunk], *landed,
                              Config::depth - chunk * Config::width);
      }
      if constexpr (Config::sides > 1) shared.exchange.add_up(scores, warp, has_rows);
      if (has_rows) {
        rules.apply(scores, block);
        accumulators.row_apply(softmax.update(scores),
                               [](float sum, float factor) { return sum * factor; });
        rules.drop(scores, block);
      }
      products.set_weights(scores);
#pragma unroll
      for (int column = 0; column < Config::value_depth; column += Config::width) {
        if constexpr (!Config::shares_stages) next_chunk(key_chunks + column / Config::width);
        if (has_rows)
          products.add_values(accumulators, column,
                              reinterpret_cast<const typename C::Values&>(*landed));
      }
    }
    if (!has_rows) return;
    // The largest tiles have no registers to keep their place in, so it is found again.
    int index = blockIdx.x;
    if constexpr (Config::rows > 64 && Config::value_depth > 64) ptx::pin_register(index);
    AttentionPlace place = AttentionTile<Config>(attention.schedule, index);
    place.is_broken = tile.is_broken;
    AttentionResults<Config, typename C::Accumulators>::store(
        attention, place, warp_row, accumulators, softmax,
        warp % Config::sides * Config::value_depth);
  }

 private:
  WOOTZ_DEVICE static void load_queries(const Params& params, const AttentionPlace& place,
                                        Shared& shared) {
    using Rows =
        ScatteredRows<typename C::Queries, Config::warps, typename Config::Q, Config::vectors>;
    const int64 offset = query_offset<Config>(params, place, Rows::lane_row());
#pragma unroll 1
    for (int chunk = 0; chunk < key_chunks; ++chunk)
      Rows::load(shared.q[chunk], params.q, offset, chunk * Config::width, params.attention.depth);
  }
};

}  // namespace wootz::kernels
