#pragma once

#include "wootz/activation.h"
#include "wootz/ptx/math.cuh"

namespace wootz::kernels {

/// The gradient of an activation's argument `x`, given that of its result.
template <Activation Kind>
WOOTZ_DEVICE float before_activation(float x, float gradient) {
  if constexpr (Kind == Activation::none) return gradient;
  if constexpr (Kind == Activation::relu) return x <= 0.0F ? 0.0F : gradient;
  // Past this every slope is 0 or 1, and an infinity times zero would be NaN.
  x = -ptx::max_or_nan(-ptx::max_or_nan(x, -1e4F), -1e4F);
  if constexpr (Kind == Activation::gelu) {
    return gradient * fmaf(x * 0.3989422804014327F, expf(-0.5F * x * x),
                           0.5F * erfcf(-0.7071067811865476F * x));
  }
  // Both others are x times the logistic function of some u.
  constexpr bool is_silu = Kind == Activation::silu;
  constexpr float linear = is_silu ? 1.0F : 2.0F * 0.7978845608028654F;
  constexpr float cubic = is_silu ? 0.0F : 0.044715F * linear;
  const float u = x * fmaf(x * x, cubic, linear);
  const float power = ptx::exp2(-1.4426950408889634F * fabsf(u));
  const float larger = ptx::reciprocal(1.0F + power);
  const float smaller = power * larger;
  const float logistic = u < 0.0F ? smaller : larger;
  const float rest = u < 0.0F ? larger : smaller;
  return gradient * logistic * fmaf(x * rest, fmaf(x * x, 3.0F * cubic, linear), 1.0F);
}

}  // namespace wootz::kernels
