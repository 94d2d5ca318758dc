#pragma once

#include "cpu/isa/simd.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

/// Horner's rule, highest power first.
template <class... Rest>
WOOTZ_INLINE Floats polynomial(Floats x, float highest, Rest... rest) {
  Floats value = broadcast(highest);
  ((value = value * x + rest), ...);
  return value;
}

/// e^x for x <= 0. Results near and below the smallest normal number are 0.
WOOTZ_INLINE Floats exp_of_negative(Floats x) {
  const auto underflows = x < -87.0F;
  x = underflows ? Floats{} : x;
  // Adding 1.5 * 2^23 rounds to an integer, and leaves that in the low bits.
  const Floats shifted = x * 1.44269504F + 0x1.8p23F;
  const Floats exponent = shifted - 0x1.8p23F;
  // ln 2 comes in two parts, the first so short that its product is exact.
  const Floats rest = (x - exponent * 0.693359375F) + exponent * 2.12194440e-4F;
  const Floats mantissa = polynomial(rest, 0.00138888797F, 0.00836978167F, 0.041667155F,
                                     0.166664998F, 0.49999998F, 1.0F, 1.0F);
  return underflows ? Floats{} : mantissa * as_floats((as_bits(shifted) + 127) << 23);
}

WOOTZ_INLINE Floats sigmoid(Floats x) {
  const Floats power = exp_of_negative(-absolute(x));
  return (x < 0.0F ? power : broadcast(1.0F)) / (1.0F + power);
}

WOOTZ_INLINE Floats hyperbolic_tangent(Floats x) {
  const Floats power = exp_of_negative(-2.0F * absolute(x));
  const Floats magnitude = (1.0F - power) / (1.0F + power);
  // That difference cancels near 0, where Taylor's series is exact enough.
  const Floats series =
      x * polynomial(x * x, 62.0F / 2835, -17.0F / 315, 2.0F / 15, -1.0F / 3, 1.0F);
  return absolute(x) < 0.25F ? series : x < 0.0F ? -magnitude : magnitude;
}

/// The normal distribution function. Its tail is a minimax fit with relative error 1.3e-7.
WOOTZ_INLINE Floats normal_cdf(Floats x) {
  const Floats t = 1.0F / (1.0F + 0.3F * absolute(x));
  const Floats tail = exp_of_negative(-0.5F * x * x) * t *
                      polynomial(t, 0.036035958F, -0.158712166F, 0.208962079F, -0.0560935485F,
                                 0.12984217F, 0.0995234461F, 0.12081683F, 0.11962517F);
  return x < 0.0F ? tail : 1.0F - tail;
}

/// x * gate, where a closed gate also stops -inf.
WOOTZ_INLINE Floats gated(Floats x, Floats gate) {
  return (gate == 0.0F ? broadcast(-1.0F) : x) * gate;
}

template <Activation Kind>
WOOTZ_INLINE Floats activate(Floats x) {
  if constexpr (Kind == Activation::relu) return x < 0.0F ? Floats{} : x;
  if constexpr (Kind == Activation::gelu) return gated(x, normal_cdf(x));
  if constexpr (Kind == Activation::silu) return gated(x, sigmoid(x));
  if constexpr (Kind == Activation::gelu_tanh) {
    // (1 + tanh u) / 2 = sigmoid(2u), with u = sqrt(2 / pi) (x + 0.044715 x^3).
    return gated(x, sigmoid(x * (1.59576912F + 0.0713548163F * x * x)));
  }
  return x;
}

/// The derivative of x * sigmoid(u), where `rise` is x times the derivative of u.
WOOTZ_INLINE Floats slope_of_gated(Floats u, Floats rise) {
  const Floats gate = sigmoid(u);
  return gate + gated(rise, gate * sigmoid(-u));
}

/// The gradient of `activate`'s argument x, given that of its result.
WOOTZ_INLINE Floats before_activation(Activation kind, Floats x, Floats gradient) {
  if (kind == Activation::relu) return x <= 0.0F ? Floats{} : gradient;
  if (kind == Activation::silu) return gradient * slope_of_gated(x, x);
  if (kind == Activation::gelu) {
    return gradient * (normal_cdf(x) + gated(x, 0.39894228F * exp_of_negative(-0.5F * x * x)));
  }
  const Floats cubic = 0.0713548163F * x * x;
  return gradient * slope_of_gated(x * (1.59576912F + cubic), x * (1.59576912F + 3.0F * cubic));
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
