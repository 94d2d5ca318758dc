#pragma once

#include "wootz/kernels/attention/gradient_tile.cuh"
#include "wootz/kernels/attention/query_sums.cuh"

namespace wootz::kernels {

/// Turns the sums that QuerySums or PortableQuerySums left into dQ, a block at a time.
template <class Config>
class RoundQuerySums {
 public:
  using Params = GradientParams;
  static constexpr int threads = 256;
  struct Shared {};

  WOOTZ_DEVICE static void run(const Params& params) {
    ptx::wait_for_prior_grids();
    if (!OwnedRows<Config>::exist(params)) return;
    const OwnedRows<Config> rows(params);
    const int warp = ptx::warp_index();
    const float* from = rows.query_sums(params, rows.head, rows.begin, Config::rows) +
                        warp * QuerySquares::warp_floats;
    QuerySquares::Sums sums;
#pragma unroll
    for (int j = 0; j < sums.columns / 8; ++j) {
      if constexpr (Config::added_singly) {
        const float* const first = from + QuerySquares::single_place(j);
        sums.pairs[0][j] = {first[0], first[32]};
        sums.pairs[1][j] = {first[64], first[96]};
      } else {
        const auto four = tile::Vector<float>::load(from + QuerySquares::place(j));
        sums.pairs[0][j] = {four.values[0], four.values[1]};
        sums.pairs[1][j] = {four.values[2], four.values[3]};
      }
    }
    const int row = 64 * QuerySquares::row_square(Config::rows, warp) + warp % 4 * 16;
    const int column = 64 * QuerySquares::column_square(Config::rows, warp);
    rows.template store<typename Config::DScoring>(params, params.gradients.scoring, row,
                                                   {column, params.rules.depth}, sums,
                                                   params.rules.scores.scale);
  }
};

}  // namespace wootz::kernels
