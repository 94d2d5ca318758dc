#pragma once

#include "wootz/activation.h"
#include "wootz/kernels/loops/params.h"
#include "wootz/ptx/math.cuh"

namespace wootz::kernels {

template <Activation Kind>
WOOTZ_DEVICE float activate(float x) {
  constexpr float log2_e = 1.4426950408889634F;
  // Below this every smooth one is zero, and -inf times zero would be NaN.
  if constexpr (Kind != Activation::none && Kind != Activation::relu) x = ptx::max_or_nan(x, -1e4F);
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

/// The arithmetic of an epilogue: out = activation(alpha * sum + beta * c). `C` is void without c.
/// A `User` function comes before the activation, and must not see that a plan is `Transposed`.
template <class OutType, bool HasAlpha, class CType, Activation Function, class User = void,
          bool Transposed = false>
struct Fusion {
  using Out = OutType;
  using C = CType;
  static constexpr bool has_c = !is_same<C, void>;
  static constexpr bool has_user = !is_same<User, void>;
  static constexpr bool is_plain = !HasAlpha && !has_c && !has_user && Function == Activation::none;

  /// The place matters only to a user's function, and must then lie inside the result.
  WOOTZ_DEVICE static float add(float sum, float c, const OutputParams& output, int64 matrix = 0,
                                int64 row = 0, int64 column = 0) {
    const float scaled = HasAlpha ? output.alpha * sum : sum;
    const float value = has_c ? fmaf(output.beta, c, scaled) : scaled;
    if constexpr (has_user) {
      return reinterpret_cast<const User&>(output.user)(
          value, scaled, c, matrix, Transposed ? column : row, Transposed ? row : column);
    }
    return value;
  }

  WOOTZ_DEVICE static float finish(float value) { return activate<Function>(value); }

  /// All of it, for one sum.
  WOOTZ_DEVICE static void store(float sum, const OutputParams& output, const BatchPosition& batch,
                                 int64 matrix, int64 row, int64 column) {
    float c = 0.0F;
    if constexpr (has_c) c = ptx::to_float(*output.c.at<C>(batch.c, row, column));
    *output.out.at<Out>(batch.out, row, column) =
        ptx::round_to<Out>(finish(add(sum, c, output, matrix, row, column)));
  }
};

}  // namespace wootz::kernels
