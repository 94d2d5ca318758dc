#pragma once

#include "wootz/kernels/conv/pack_params.h"
#include "wootz/kernels/loops/slope.cuh"
#include "wootz/ptx/grid.cuh"

namespace wootz::kernels {

/// Turns the gradient of an activation's results into that of its arguments. `Config` has the
/// `activation`, and the `Gradient` type of both.
template <class Config>
class ApplySlope {
  using Gradient = typename Config::Gradient;

 public:
  using Params = SlopeParams;
  static constexpr int threads = pack_threads;
  struct Shared {};

  WOOTZ_DEVICE static void run(const Params& params) {
    ptx::wait_for_prior_grids();
#pragma unroll 4
    for (int64 at = int64{blockIdx.x} * threads + threadIdx.x; at < params.count;
         at += int64{gridDim.x} * threads) {
      const Gradient given = static_cast<const Gradient*>(params.from)[params.gradient.offset(at)];
      static_cast<Gradient*>(params.to)[at] = ptx::round_to<Gradient>(
          before_activation<Config::activation>(params.sums[at], ptx::to_float(given)));
    }
  }
};

}  // namespace wootz::kernels
