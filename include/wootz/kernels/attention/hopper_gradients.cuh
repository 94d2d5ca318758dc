#pragma once

#include "wootz/kernels/attention/gradient_stages.cuh"
#include "wootz/kernels/attention/score_gradients.cuh"

namespace wootz::kernels {

/// Attention's backward loop on Hopper. Two warpgroups own 64 rows each, and keep their gradients
/// in registers. For keys, with every product transposed, a step is
///
///   S = Q K^T, dP = dO V^T, P = exp(S - lse), dS = P (dP - delta), dV += P^T dO, dK += dS^T Q.
///
/// For queries the last is dQ += dS K. `Config` says whether it `finds_scoring`, which is dK or dQ,
/// whether it `finds_values`, and whether a block of keys also `sums_queries` into dQ.
template <class Config>
class HopperGradients {
 public:
  using Params = GradientLoopParams<MappedHeads>;
  using Shared = GradientStages<Config>;
  static constexpr int threads = 384;
  static_assert(Config::rows == 128);

  WOOTZ_DEVICE static void run(const Params& params) {
    Shared& shared = tile::dynamic_shared<Shared>();
    const int warp = ptx::warp_index();
    if (warp == 0 && ptx::elect_one()) {
      shared.init(8);
      ptx::fence_barrier_init();
    }
    __syncthreads();
    ptx::wait_for_prior_grids();
    if (!GradientTile<Config>::exist(params.loop)) return;
    if (warp >= 8) {
      ptx::shrink_registers<Config::has_mask ? 40 : 24>();
      if (warp >= (Config::owns_keys ? 10 : 9)) return;
      GradientTile<Config> tile(params.loop);
      if (warp == 8) return shared.load_tiles(params, tile);
      if constexpr (Config::owns_keys) shared.load_column_terms(params.loop.rules, tile);
    } else {
      ptx::grow_registers<Config::has_mask ? 232 : 240>();
      consume(params.loop, shared, warp);
    }
  }

 private:
  using T = typename Config::Element;
  using Scores = typename ScoreGradients<Config>::Scores;
  using Rounded = tile::MMATile<T, 16, Config::streamed>;
  /// dV's product then runs beside the making of dS, but P needs registers of its own.
  static constexpr bool adds_values_early = Config::streamed <= 64 || !Config::finds_scoring;

  /// Starts own @ streamed^T.
  template <int Depth, class Own, class Streamed>
  WOOTZ_DEVICE static void multiply_sides(Scores& scores, const Own& own, const Streamed& streamed,
                                          int warp) {
    tile::WarpgroupMMA<Own, Streamed, 2>(warp).multiply(scores, own, streamed, false, Depth);
  }

  /// Starts sums += scores @ streamed.
  template <int Depth, class Streamed>
  WOOTZ_DEVICE static void add_product(tile::MMATile<float, 16, Depth>& sums, const Rounded& scores,
                                       const Streamed& streamed) {
    using Upright = tile::OperandTile<T, Streamed::depth, tile::Major::mn, Streamed::extent>;
    const tile::WarpgroupMMA<Upright, Upright, 1> mma(0);
    mma.template multiply_columns<Depth>(
        sums, 0, scores, mma.columns_of(reinterpret_cast<const Upright&>(streamed)), 0, 0, true);
  }

  template <int Pending, class Tile>
  WOOTZ_DEVICE static void wait_for(Tile& tile) {
    ptx::wgmma_wait<Pending>();
    tile.pin();
  }

  WOOTZ_DEVICE static void consume(const GradientParams& params, Shared& shared, int warp) {
    const GradientRules& rules = params.rules;
    GradientTile<Config> tile(params);
    const ScoreGradients<Config> gradients(rules, tile, 16 * warp);
    const RowTerms<Config> row_terms(rules, tile, tile.head, 16 * warp);
    tile::MMATile<float, 16, Config::depth> d_scoring = {};
    tile::MMATile<float, 16, Config::value_depth> d_values = {};
    if constexpr (Config::finds_scoring) d_scoring.pin();
    if constexpr (Config::finds_values) d_values.pin();
    if (tile.steps > 0) shared.own_landed.wait(0);

    tile::RingPosition<Config::stages> position;
    float* last_sums = nullptr;  // Where the last step's dQ goes.
#pragma unroll 1
    for (int index = 0; index < tile.steps; ++index, position.advance()) {
      const GradientStep step = tile.next_step();
      const auto& streamed = shared.streamed[position.stage];
      const auto& terms = terms_of_tile(row_terms, shared.terms[position.stage]);
      shared.ring.wait_full(position);
      Scores scores;
      Scores d_weights;
      multiply_sides<Config::depth>(scores, shared.own.scoring, streamed.scoring, warp);
      if constexpr (Config::finds_scoring) {
        multiply_sides<Config::value_depth>(d_weights, shared.own.weighing, streamed.weighing,
                                            warp);
      }
      wait_for<Config::finds_scoring ? 1 : 0>(scores);
      const Scores weights = gradients.weigh(scores, step, terms);
      const auto add_values = [&] {
        add_product(d_values, weights.template cast<T>(), streamed.weighing);
      };
      constexpr bool is_early = Config::finds_values && adds_values_early;
      if constexpr (is_early) add_values();

      if constexpr (Config::finds_scoring) {
        if constexpr (!is_early) scores.pin();
        wait_for<is_early ? 1 : 0>(d_weights);
        gradients.differentiate(d_weights, scores, terms);
        const Rounded d_scores = d_weights.template cast<T>();
        if constexpr (Config::finds_values && !is_early) add_values();
        if constexpr (Config::sums_queries) {
          QuerySquares::Sums d_q;
          shared.exchanged.wait((index + 1) % 2);
          shared.query_sums.set(d_scores, warp, index);
          shared.query_sums.multiply(d_q, shared.own.scoring, warp, index - 1);
          add_product(d_scoring, d_scores, streamed.scoring);
          wait_for<1>(d_q);
          ptx::fence_for_async_reads();
          shared.exchanged.arrive();
          if (index > 0) shared.query_sums.add(last_sums, d_q, warp);
          last_sums = tile.query_sums(params, step.query_head, step.begin, Config::streamed);
        } else {
          add_product(d_scoring, d_scores, streamed.scoring);
        }
        wait_for<0>(d_scoring);
      }
      if constexpr (Config::finds_values) wait_for<0>(d_values);
      shared.release(position.stage);
    }

    if constexpr (Config::sums_queries) {
      if (tile.steps > 0) {
        QuerySquares::Sums d_q;
        shared.exchanged.wait((tile.steps + 1) % 2);
        shared.query_sums.multiply(d_q, shared.own.scoring, warp, tile.steps - 1);
        wait_for<0>(d_q);
        shared.query_sums.add(last_sums, d_q, warp);
      }
    }
    tile.store_gradients(params, 16 * warp, 0, d_scoring, d_values);
    if constexpr (Config::sums_queries) shared.query_sums.wait();
  }
};

}  // namespace wootz::kernels
