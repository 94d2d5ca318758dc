#pragma once

#include "wootz/kernels/gather/row_runs.cuh"

namespace wootz::kernels {

/// Adds up each token's routes in their order, each with its expert's bias and times its share, if
/// those have data. `Config` has the types `Id`, `Part`, `Share`, `Bias` and `Out`.
template <class Config>
class SumRoutes {
  static constexpr int batch = 4;  // Of routes whose loads are under way together.

 public:
  using Params = SumRoutesParams;
  static constexpr int threads = pass_threads;
  struct Shared {};

  WOOTZ_DEVICE static void run(const Params& params) {
    const auto [token, column] = RunPlace(params.row_warps);
    ptx::wait_for_prior_grids();
    if (token >= params.tokens || column >= params.columns) return;
    RunValues sums = {};
#pragma unroll 1
    for (uint32 first = 0; first < params.routes.top_k.value; first += batch)
      add_batch(params, token, first, column, sums);
    RowRun<typename Config::Out>::store(sums, params.out, token, column, params.columns);
  }

 private:
  WOOTZ_DEVICE static void add_batch(const Params& params, uint32 token, uint32 first, int column,
                                     RunValues& sums) {
    using Part = RowRun<typename Config::Part>;
    const TokenRoutes& routes = params.routes;
    const uint32 route = token * routes.top_k.value + first;
    int64 experts[batch] = {};
    float shares[batch];
    Part parts[batch];
    const auto is_used = [&](int j) { return experts[j] >= 0 && experts[j] < routes.experts; };
#pragma unroll
    for (int j = 0; j < batch; ++j) {
      const uint32 choice = min(first + j, routes.top_k.value - 1);
      const int64 expert = expert_of<typename Config::Id>(routes, token, choice);
      experts[j] = choice == first + j ? expert : -1;
      shares[j] = routes.shares.data == nullptr
                      ? 1.0F
                      : ptx::to_float(*routes.shares.at<typename Config::Share>(0, token, choice));
    }
#pragma unroll
    for (int j = 0; j < batch; ++j) {
      // The rows of the parts are aligned, and padded to whole runs.
      const auto* from = params.parts.contiguous().at<typename Config::Part>(0, route + j, column);
      parts[j] = is_used(j) ? Part::load_whole(from) : Part{};
    }
#pragma unroll
    for (int j = 0; j < batch; ++j) {
      const float unused = experts[j] != -1 && params.poisons ? __int_as_float(0x7fffffff) : 0.0F;
      const float share = is_used(j) ? shares[j] : unused;
      RowRun<typename Config::Bias> bias{};
      if (is_used(j) && params.bias.data != nullptr)
        bias = bias.load(params.bias, experts[j], column, params.columns);
#pragma unroll
      for (int i = 0; i < run_length; ++i) sums[i] = fmaf(share, parts[j][i] + bias[i], sums[i]);
    }
  }
};

}  // namespace wootz::kernels
