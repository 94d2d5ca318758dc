#pragma once

#include "wootz/kernels/attention/gradient_chunks.cuh"
#include "wootz/kernels/attention/query_sums.cuh"
#include "wootz/tile/pipeline.cuh"

namespace wootz::kernels {

/// The steps of HopperGradients on sm_80 and later, for any head size, type and strides. A block
/// finds one chunk of its gradients' columns. Each step's chunks pass through the ring with that
/// one last, so that it is still there when P and dS are known. Warps without rows only load.
template <class Config>
class PortableGradients {
  using C = GradientChunks<Config>;
  using Scores = typename C::Scores;
  static constexpr bool owns_keys = Config::owns_keys;
  static constexpr int warps = Config::rows / 16;

 public:
  using Params = GradientLoopParams<HeadArray>;
  static constexpr int threads = C::threads;

  struct Unused {};
  struct Shared {
    typename C::Own own[C::count];
    typename C::Streamed ring[Config::stages];
    typename C::Products::Room rooms[warps];
    ColumnTerms<Config> terms[2];
    Choose<Config::sums_queries, PortableQuerySums<Config>, Unused> query_sums;
  };

  WOOTZ_DEVICE static void run(const Params& params) {
    Shared& shared = tile::dynamic_shared<Shared>();
    const GradientRules& rules = params.loop.rules;
    const int warp = ptx::warp_index();
    const bool has_rows = warps >= 4 || warp < warps;
    ptx::wait_for_prior_grids();
    if (!GradientTile<Config>::exist(params.loop)) return;
    GradientTile<Config> tile(params.loop);

    Loader loader{params, tile};
    const auto load = [&](int stage) { loader.load(shared.ring[stage]); };
#pragma unroll 1
    for (int chunk = 0; chunk < C::count && tile.steps > 0; ++chunk) {
      C::template load<owns_keys>(shared.own[chunk], params.own, rules, tile, tile.head, tile.begin,
                                  chunk);
    }
    tile::CopyRing<Config::stages> ring(load);

    typename C::Products products(warp, shared.rooms[warp % warps]);
    const ScoreGradients<Config> gradients(rules, tile, 16 * warp);
    const RowTerms<Config> row_terms(rules, tile, tile.head, 16 * warp);
    typename C::Sums d_scoring = {};
    typename C::Sums d_values = {};
    // A step's terms are read during the step before it.
    const bool loads_terms = owns_keys && threadIdx.x < Config::streamed;
    GradientStep next{};
    ScoreTerms next_terms{};
    const auto look_ahead = [&] {
      next = tile.next_step();
      if (!loads_terms) return;
      next_terms = load_terms<Config>(rules, tile, next.query_head, next.begin + threadIdx.x);
    };
    if (tile.steps > 0) look_ahead();
#pragma unroll 1
    for (int left = tile.steps; left > 0; --left) {
      const GradientStep step = next;
      if (loads_terms) shared.terms[left % 2].set(threadIdx.x, next_terms);
      if (left > 1) look_ahead();
      Scores scores = {};
      Scores d_weights = {};
      const typename C::Streamed* streamed = nullptr;
#pragma unroll 1
      for (int turn = 0; turn < C::count; ++turn) {
        streamed = &shared.ring[ring.next(load)];
        const int chunk = chunk_at(tile, turn);
        if (has_rows) C::multiply(products, scores, d_weights, shared.own[chunk], *streamed, chunk);
      }
      if (!has_rows) continue;
      const auto& terms = terms_of_tile(row_terms, shared.terms[left % 2]);
      const Scores weights = gradients.weigh(scores, step, terms);
      if constexpr (Config::finds_values) {
        C::add_product(products, d_values, weights, streamed->weighing);
      }
      if constexpr (Config::finds_scoring) {
        gradients.differentiate(d_weights, scores, terms);
        if constexpr (Config::sums_queries) {
          shared.query_sums.set(d_weights.template cast<typename C::T>(), warp);
        }
        C::add_product(products, d_scoring, d_weights, streamed->scoring);
      }
      if constexpr (Config::sums_queries) {
        shared.query_sums.add(params.loop, tile, step.query_head, step.begin, shared.own[0].scoring,
                              warp);
      }
    }
    if (has_rows)
      OwnedRows<Config>(params.loop)
          .store_gradients(params.loop, 16 * warp, Config::width, d_scoring, d_values);
  }

 private:
  WOOTZ_DEVICE static int chunk_at(const GradientTile<Config>& tile, int turn) {
    return static_cast<uint32>(tile.column_part + 1 + turn) % C::count;
  }

  struct Loader {
    const Params& params;
    GradientTile<Config> tile;
    GradientStep step = {};
    int turn = 0;

    WOOTZ_DEVICE void load(typename C::Streamed& to) {
      if (turn == 0) {
        if (tile.steps == 0) return;
        --tile.steps;
        step = tile.next_step();
      }
      C::template load<!owns_keys>(to, params.streamed, params.loop.rules, tile,
                                   owns_keys ? step.query_head : tile.key_head, step.begin,
                                   chunk_at(tile, turn));
      turn = turn + 1 == C::count ? 0 : turn + 1;
    }
  };
};

}  // namespace wootz::kernels
