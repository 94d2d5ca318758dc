#pragma once

#include "wootz/activation.h"
#include "wootz/ptx/math.cuh"

namespace wootz::kernels {

template <Activation Kind>
WOOTZ_DEVICE float activate(float x) {
  constexpr float log2_e = 1.4426950408889634F;
  if constexpr (Kind == Activation::relu) {
    return ptx::max_or_nan(x, 0.0F);
  } else if constexpr (Kind == Activation::gelu) {
    return 0.5F * x * (1.0F + erff(x * 0.7071067811865476F));
  } else if constexpr (Kind == Activation::gelu_tanh) {
    // (1 + tanh(u)) / 2 is the logistic function of 2u. The tanh instruction has only 11 bits.
    constexpr float linear = -2.0F * 0.7978845608028654F * log2_e;
    return x * ptx::reciprocal(1.0F + ptx::exp2(x * fmaf(x * x, 0.044715F * linear, linear)));
  } else if constexpr (Kind == Activation::silu) {
    return x * ptx::reciprocal(1.0F + ptx::exp2(-log2_e * x));
  } else {
    return x;
  }
}

}  // namespace wootz::kernels
