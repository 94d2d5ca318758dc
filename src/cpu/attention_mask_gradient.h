#pragma once

#include "cpu/attention_strips.h"

namespace wootz::detail::cpu {

/// A task owns a tile of the gradient, and adds up all scores that it was broadcast to.
void write_mask_gradient(GradientStrips& strips);

}  // namespace wootz::detail::cpu
