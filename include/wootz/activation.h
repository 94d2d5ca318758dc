#pragma once

// Device code includes this header too, so it includes nothing.

namespace wootz {

/// Applied last, in float32, before the result is rounded. `gelu` is the erf form.
enum class Activation { none, relu, gelu, gelu_tanh, silu };

/// Where a row of projections has its gates and its values.
enum class GateLayout {
  halves,       ///< All gates, and then all values.
  interleaved,  ///< Each gate, and then its value.
  same,         ///< Each gate is its own value, as in a squared ReLU.
  none,         ///< There are no values.
};

}  // namespace wootz
