#pragma once

#include "wootz/kernels/gather/row_runs.cuh"

namespace wootz::kernels {

/// For each route, a warp finds the gradients of its sums and of its share, and gates the sums
/// again, times the share. `Config` is that of GateRows, with the types `Id`, `Share`,
/// `ShareGradient`, `Gradient` (of the layer's result) and `Bias`. Routes without an expert get a
/// share's gradient of 0, and nothing else.
template <class Config>
class GateGradient {
  using T = typename Config::Element;
  using Gated = typename Config::Gated;

 public:
  using Params = GateGradientParams;
  static constexpr int threads = pass_threads;
  struct Shared {};

  WOOTZ_DEVICE static void run(const Params& params) {
    const TokenRoutes& routes = params.routes;
    const uint32 route = blockIdx.x * (threads / 32) + threadIdx.x / 32;
    uint32 choice = route;
    const uint32 token = routes.top_k.divide(choice);
    ptx::wait_for_prior_grids();
    if (route >= routes.count) return;
    if (route == 0 && threadIdx.x == 0) *static_cast<T*>(params.one) = ptx::round_to<T>(1.0F);

    float d_share = 0.0F;
    const int64 expert = expert_of<typename Config::Id>(routes, token, choice);
    if (expert >= 0 && expert < routes.experts) {
      const float share =
          ptx::to_float(*routes.shares.at<typename Config::Share>(0, token, choice));
      d_share = through_gate(params, route, share) + through_bias(params, token, expert);
    }
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2)
      d_share += __shfl_xor_sync(~0U, d_share, distance);
    using ShareGradient = typename Config::ShareGradient;
    if (ptx::lane_index() == 0 && params.d_shares.data != nullptr)
      *params.d_shares.at<ShareGradient>(0, token, choice) = ptx::round_to<ShareGradient>(d_share);
  }

 private:
  // Both return this lane's part of the share's gradient.

  WOOTZ_DEVICE static float through_gate(const Params& params, uint32 route, float share) {
    const GateRowsParams& forward = params.forward;
    const Gated gated(forward.numbers);
    float d_share = 0.0F;
#pragma unroll 1
    for (int column = ptx::lane_index() * run_length; column < forward.width;
         column += 32 * run_length) {
      const GatedRun<T, Gated::layout> sums(forward.sums, route, column, forward.width);
      const auto gradients = RowRun<T>::load(forward.out, route, column, forward.width);
      RunValues results, d_gates, d_values;
#pragma unroll
      for (int i = 0; i < run_length; ++i) {
        const float result = gated(sums.gate(i), sums.value(i));
        const auto before = gated.before(sums.gate(i), sums.value(i), share * gradients[i]);
        d_share = fmaf(result, gradients[i], d_share);
        results[i] = share * result;
        d_gates[i] = before.gate;
        d_values[i] = before.value;
      }
      sums.store_gradients(d_gates, d_values, params.d_sums);
      RowRun<T>::store(results, forward.out, route, column, forward.width);
    }
    return d_share;
  }

  WOOTZ_DEVICE static float through_bias(const Params& params, uint32 token, int64 expert) {
    if (params.bias.data == nullptr) return 0.0F;
    float d_share = 0.0F;
#pragma unroll 1
    for (int column = ptx::lane_index() * run_length; column < params.columns;
         column += 32 * run_length) {
      const auto bias =
          RowRun<typename Config::Bias>::load(params.bias, expert, column, params.columns);
      const auto d_out =
          RowRun<typename Config::Gradient>::load(params.d_out, token, column, params.columns);
#pragma unroll
      for (int i = 0; i < run_length; ++i) d_share = fmaf(bias[i], d_out[i], d_share);
    }
    return d_share;
  }
};

}  // namespace wootz::kernels
