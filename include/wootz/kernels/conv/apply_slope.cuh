#pragma once

#include "wootz/activation.h"
#include "wootz/kernels/conv/pack_params.h"
#include "wootz/ptx/grid.cuh"
#include "wootz/ptx/math.cuh"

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
      static_cast<Gradient*>(params.to)[at] =
          ptx::round_to<Gradient>(through(params.sums[at], ptx::to_float(given)));
    }
  }

 private:
  WOOTZ_DEVICE static float through(float x, float gradient) {
    if constexpr (Config::activation == Activation::relu) return x <= 0.0F ? 0.0F : gradient;
    // Past this every slope is 0 or 1, and an infinity times zero would be NaN.
    if (fabsf(x) > 1e4F) x = copysignf(1e4F, x);
    if constexpr (Config::activation == Activation::gelu) {
      return gradient * fmaf(x * 0.3989422804014327F, expf(-0.5F * x * x),
                             0.5F * erfcf(-0.7071067811865476F * x));
    }
    // Both others are x times the logistic function of some u.
    constexpr bool is_silu = Config::activation == Activation::silu;
    constexpr float linear = is_silu ? 1.0F : 2.0F * 0.7978845608028654F;
    constexpr float cubic = is_silu ? 0.0F : 0.044715F * linear;
    const float u = x * fmaf(x * x, cubic, linear);
    const float logistic = 1.0F / (1.0F + expf(-u));
    const float rest = 1.0F / (1.0F + expf(u));
    return gradient * logistic * fmaf(x * rest, fmaf(x * x, 3.0F * cubic, linear), 1.0F);
  }
};

}  // namespace wootz::kernels
