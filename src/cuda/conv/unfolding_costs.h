#pragma once

#include "cuda/gemm/cost_model.h"

namespace wootz::detail::cuda {

/// TMA's unfolding sets the pace of a step, so large tiles gain more than in other products.
inline constexpr CostModel unfolding_costs = [] {
  CostModel model;
  model.hopper_step_overlap = 4.08;
  model.million_turned_outputs = 0;
  model.unshared_split_stall_ratio = 0;
  model.wgmma_products = 0.0157;
  model.idle_clock_ratio = 0;
  model.third_warpgroup_ratio = 1;
  model.hopper_least_step = 0.152;
  model.tma_row = 0.000783;
  model.l2_row = 0.00158;
  model.hopper_part_piece = 1.27;
  return model;
}();

/// Set from real models' layers with few tiles. A weight's gradient was not timed with these.
inline constexpr CostModel hopper_convolution_costs = [] {
  CostModel model = unfolding_costs;
  model.million_turned_outputs = 22;
  model.cluster_split_stall_ratio = 1.1;
  model.cluster_sum_sent = 0.15;
  model.hopper_least_step = 0.093;
  return model;
}();

/// Tips a split K towards a cluster. A second launch and its scratch memory cost the host more.
inline constexpr double split_host_microseconds = 1;

}  // namespace wootz::detail::cuda
