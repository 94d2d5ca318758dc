#pragma once

#include <limits>

#include "wootz/activation.h"

namespace wootz {

/// With g = min(gate, limit) and v the value clamped to [-limit, limit], the result is
/// activation(sharpness * g) / sharpness * (v + value_offset), without the last factor if there are
/// no values. gpt-oss has `silu`, 7, 1.702 and 1.
struct Gate {
  GateLayout layout = GateLayout::halves;
  Activation activation = Activation::silu;
  float limit = std::numeric_limits<float>::infinity();
  float sharpness = 1.0F;
  float value_offset = 0.0F;

  bool operator==(const Gate&) const = default;
};

}  // namespace wootz
