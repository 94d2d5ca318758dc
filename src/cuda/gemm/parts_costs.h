#pragma once

#include "cuda/gemm/cost_model.h"

namespace wootz::detail::cuda {

/// For operators that exchange parts of a loop. They have neither large clusters nor most of a
/// plain product's tiles, and their choices were timed with these values, which a refit leaves.
inline constexpr CostModel parts_costs{.hopper_overlap = 13.2,
                                       .hopper_step_overlap = 5.05,
                                       .million_turned_outputs = 10.4,
                                       .hopper_memory_ratio = 0.747,
                                       .open_rows_memory_ratio = 0.315,
                                       .idle_memory_ratio = 0.0959,
                                       .unclustered_memory_ratio = 0.0466,
                                       .split_cluster_memory_ratio = 0.641,
                                       .unshared_stall_ratio = 0.272,
                                       .unshared_split_stall_ratio = 0.22,
                                       .partly_shared_stall_ratio = 0,
                                       .two_readers_stall_ratio = 1,
                                       .cluster_launch = 0.253,
                                       .cluster_load_latency = 0.659,
                                       .hopper_load_latency = 0.856,
                                       .first_stage_row = 0.00139,
                                       .wgmma_products = 0.0187,
                                       .idle_clock_ratio = 0.0882,
                                       .third_warpgroup_ratio = 1.12,
                                       .wgmma_narrow_products = 0.000516,
                                       .hopper_least_step = 0.093,
                                       .tma_row = 0.00106,
                                       .l2_row = 0.00133,
                                       .multicast_tma_power = 2.16,
                                       .multicast_l2_power = 2.16,
                                       .across_row_ratio = 1.09,
                                       .straddled_line_ratio = 0.681,
                                       .straddled_sector_ratio = 1.22,
                                       .hopper_tile = 0.903,
                                       .last_store_memory_ratio = 0.177,
                                       .hopper_piece = 0.342,
                                       .hopper_unaligned_piece = 0.82,
                                       .hopper_transposed_piece = 2.54,
                                       .hopper_turned_piece = 0.277,
                                       .hopper_part_piece = 0.867,
                                       .hopper_activation_piece = 0.207,
                                       .second_warpgroup_store_ratio = 1,
                                       .deferred_store_ratio = 0.492};

}  // namespace wootz::detail::cuda
