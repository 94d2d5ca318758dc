#pragma once

#include "wootz/kernels/attention/gradient_chunks.cuh"

namespace wootz::kernels {

/// The gradient of a float mask. A block owns a tile of it, and adds up the dS of all tiles that
/// the mask was broadcast to, in a fixed order.
template <class Config>
class MaskGradient {
  using C = GradientChunks<Config>;
  using Scores = typename C::Scores;
  static_assert(!Config::owns_keys && Config::rows == 64);

 public:
  using Params = MaskGradientParams;
  static constexpr int threads = C::threads;

  struct Shared {
    typename C::Own queries;
    typename C::Streamed keys;
  };

  WOOTZ_DEVICE static void run(const Params& params) {
    const GradientRules& rules = params.rules;
    const int warp_row = 16 * ptx::warp_index();
    ptx::wait_for_prior_grids();
    uint32 split = blockIdx.x;
    const Position own = moved({}, params.splits.divide(split), params.owned);
    Scores sums = {};
#pragma unroll 1
    for (uint32 turn = split; turn < params.turns; turn += params.splits.value) {
      const auto [at] = moved(own, turn, params.summed);
      const GradientPlace place{
          at[0],
          at[2] * Config::rows,
          {0, rules.queries, 0, sequence_length(rules.lengths, at[0], rules.keys)}};
      const GradientStep step{at[1], at[3] * Config::streamed, true, true};
      const Interval seen = place.visibility(rules).keys_of_any(
          Interval{place.begin, place.begin + Config::rows}.within(rules.queries));
      if (max(seen.begin, step.begin) >= min(seen.end, step.begin + Config::streamed)) continue;
      const Scores d_scores = find_d_scores(params, place, step, warp_row);
      Scores::for_each_block([&](int i, int j) {
        sums.pairs[i][j].x += d_scores.pairs[i][j].x;
        sums.pairs[i][j].y += d_scores.pairs[i][j].y;
      });
    }
    const int head = own.at[1] * params.splits.value + split;
    const int column = own.at[3] * Config::streamed;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int row = own.at[2] * Config::rows + warp_row + 8 * i + tile::lane_row();
      store_row<Config::aligned>(params.out.at<typename Config::Out>(own.at[0], head, row, column),
                                 params.out.column_stride,
                                 row < params.out_rows ? params.out_columns - column : 0,
                                 sums.pairs[i], 1.0F, true);
    }
  }

 private:
  struct Position {
    int at[4];
  };

  WOOTZ_DEVICE static Position moved(Position from, uint32 index, const FastDivisor (&extents)[4]) {
#pragma unroll
    for (int axis = 3; axis >= 0; --axis) {
      const uint32 outer = extents[axis].divide(index);
      from.at[axis] += index;
      index = outer;
    }
    return from;
  }

  WOOTZ_DEVICE static Scores find_d_scores(const Params& params, const GradientPlace& place,
                                           GradientStep step, int warp_row) {
    Shared& shared = tile::dynamic_shared<Shared>();
    const GradientRules& rules = params.rules;
    // Only the second product of a step needs the room.
    const typename C::Products products(warp_row / 16,
                                        reinterpret_cast<typename C::Products::Room&>(shared));
    const RowTerms<Config> terms(rules, place, step.query_head, warp_row);
    uint32 head = step.query_head;
    const int key_head = params.group.divide(head);
    Scores scores = {};
    Scores d_weights = {};
#pragma unroll 1
    for (int chunk = 0; chunk < C::count; ++chunk) {
      __syncthreads();
      C::template load<false>(shared.queries, params.queries, rules, place, step.query_head,
                              place.begin, chunk);
      C::template load<true>(shared.keys, params.keys, rules, place, key_head, step.begin, chunk);
      ptx::commit_copies();
      ptx::wait_copies<0>();
      __syncthreads();
      C::multiply(products, scores, d_weights, shared.queries, shared.keys, chunk);
    }
    const ScoreGradients<Config, true> gradients(rules, place, warp_row);
    gradients.weigh(scores, step, terms);
    gradients.differentiate(d_weights, scores, terms);
    return d_weights;
  }
};

}  // namespace wootz::kernels
