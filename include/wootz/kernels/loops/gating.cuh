#pragma once

#include "wootz/kernels/loops/fusion.cuh"
#include "wootz/kernels/loops/gate_params.h"
#include "wootz/kernels/loops/slope.cuh"

namespace wootz::kernels {

/// The arithmetic of a Gate. A NaN passes the limits.
template <GateLayout Layout, Activation Function>
class Gating {
 public:
  static constexpr GateLayout layout = Layout;

  struct Gradients {
    float gate, value;
  };

  WOOTZ_DEVICE explicit Gating(const GateNumbers& numbers) : numbers_(numbers) {}

  WOOTZ_DEVICE float operator()(float gate, float value) const {
    return opening(gate) * factor(value);
  }

  WOOTZ_DEVICE Gradients before(float gate, float value, float gradient) const {
    const bool is_value_limited = Layout == GateLayout::none || fabsf(value) > numbers_.limit;
    const float through =
        before_activation<Function>(numbers_.sharpness * gate, gradient * factor(value));
    return {gate > numbers_.limit ? 0.0F : through,
            is_value_limited ? 0.0F : gradient * opening(gate)};
  }

 private:
  WOOTZ_DEVICE float opening(float gate) const {
    const float limited = -ptx::max_or_nan(-gate, -numbers_.limit);
    return activate<Function>(numbers_.sharpness * limited) * numbers_.inverse_sharpness;
  }

  WOOTZ_DEVICE float factor(float value) const {
    if constexpr (Layout == GateLayout::none) return 1.0F;
    const float limit = numbers_.limit;
    return numbers_.value_offset - ptx::max_or_nan(-ptx::max_or_nan(value, -limit), -limit);
  }

  const GateNumbers& numbers_;
};

}  // namespace wootz::kernels
