#pragma once

#include "cuda/gemm/cost_model.h"

namespace wootz::detail::cuda {

/// TMA's unfolding sets the pace of a step, so large tiles gain more than in plain products.
inline constexpr CostModel unfolding_costs{.hopper_step_overlap = 4.08,
                                           .million_turned_outputs = 0,
                                           .unshared_split_stall_ratio = 0,
                                           .wgmma_products = 0.0157,
                                           .idle_clock_ratio = 0,
                                           .third_warpgroup_ratio = 1,
                                           .hopper_least_step = 0.152,
                                           .tma_row = 0.000783,
                                           .l2_row = 0.00158,
                                           .hopper_part_piece = 1.27};

}  // namespace wootz::detail::cuda
