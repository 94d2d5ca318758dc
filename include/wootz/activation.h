#pragma once

// Device code includes this header too, so it includes nothing.

namespace wootz {

/// Applied last, in float32, before the result is rounded. `gelu` is the erf form.
enum class Activation { none, relu, gelu, gelu_tanh, silu };

}  // namespace wootz
