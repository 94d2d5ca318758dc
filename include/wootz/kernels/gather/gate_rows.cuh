#pragma once

#include "wootz/kernels/gather/row_runs.cuh"

namespace wootz::kernels {

/// Gates the sums of a product that has no GatedEpilogue. `Config` has their `Element` type, and
/// what is `Gated`.
template <class Config>
class GateRows {
  using T = typename Config::Element;
  using Gated = typename Config::Gated;

 public:
  using Params = GateRowsParams;
  static constexpr int threads = pass_threads;
  struct Shared {};

  WOOTZ_DEVICE static void run(const Params& params) {
    const auto [row, column] = RunPlace(params.row_warps);
    ptx::wait_for_prior_grids();
    if (row >= params.rows || column >= params.width) return;
    const GatedRun<T, Gated::layout> sums(params.sums, row, column, params.width);
    const Gated gated(params.numbers);
    RunValues results;
#pragma unroll
    for (int i = 0; i < run_length; ++i) results[i] = gated(sums.gate(i), sums.value(i));
    RowRun<T>::store(results, params.out, row, column, params.width);
  }
};

}  // namespace wootz::kernels
