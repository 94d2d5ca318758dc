#pragma once

#include "wootz/ptx/types.h"

namespace wootz::kernels {

/// The numbers that turn a product into a score. All that lies between the checks and the kernels
/// passes them on whole.
struct ScoreOptions {
  float scale = 1.0F;
  float softcap = 0.0F;  ///< 0 if there is none.

  WOOTZ_HOST_DEVICE constexpr bool only_scales() const { return softcap == 0.0F; }

  bool operator==(const ScoreOptions&) const = default;
};

}  // namespace wootz::kernels
