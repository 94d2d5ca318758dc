#pragma once

#include "wootz/tile/online_softmax.cuh"

namespace wootz::kernels {

/// As exact as scores of that type need. The tanh instruction has only 11 bits.
template <class Element>
WOOTZ_DEVICE float hyperbolic_tangent(float x) {
  if constexpr (sizeof(Element) == 4) return tanhf(x);
  const float near_zero = fmaf(x * x, x * (-1.0F / 3.0F), x);
  const float far = fmaf(-2.0F, ptx::reciprocal(1.0F + ptx::exp2(2.0F * tile::log2_e * x)), 1.0F);
  return fabsf(x) < 0.05F ? near_zero : far;
}

}  // namespace wootz::kernels
