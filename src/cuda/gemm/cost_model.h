#pragma once

namespace wootz::detail::cuda {

/// In microseconds, unless they are ratios. These values serve the operators that exchange parts of
/// a loop, whose choices were timed with them. Plain products have `fitted_costs`. A memory ratio
/// is a kernel's time for some bytes over their time at the card's peak bandwidth. Work is a share
/// of a multiprocessor's time, and a latency ratio says how much longer that work takes with
/// nothing beside it.
struct CostModel {
  double launch = 1;
  double unoverlapped_launch = 0.453;  ///< More, where a kernel cannot start before the last ends.
  /// How nearly the longest of several concurrent times hides the others. 1 would add them.
  double overlap = 2.19;
  double hopper_overlap = 13.2;
  double hopper_step_overlap = 5.05;

  // The helper kernels.
  double repack_tile = 0.733;
  double repack_strided_tile = 1.44;
  double repack_pieces_tile = 0.653;
  double million_summed_outputs = 6.33;
  double many_parts = 0;                 ///< More, if a thread cannot load them all at once.
  double million_turned_outputs = 10.4;  ///< More, if they are stored along columns.

  // Dot products. Work is a warp's.
  double dots_memory_ratio = 1.05;
  double dots_warp = 0.0291;
  double dots_term = 0.00155;
  double dots_line = 0.000198;
  double dots_load_latency = 0.416;
  double dots_latency_ratio = 5.78;

  // Outer products. Work is a block's.
  double outer_memory_ratio = 0.9;
  double outer_short_run_lanes = 2.9;  ///< A run of so many lanes takes memory twice as long.
  double outer_block = 0.269;
  double outer_store = 0.000243;
  double outer_fma = 0.000406;
  double outer_shared_read = 0.00124;
  double outer_load = 0.000129;
  double outer_latency_ratio = 2.07;

  // The portable loop. Work is a block's, for a kilobyte loaded or a thousand accumulators.
  double portable_memory_ratio = 1.22;
  double portable_block = 0.434;
  double portable_step = 0.0598;
  double half_products = 0.0191;
  double fma_products = 0.232;
  double split_products = 0.135;
  double split_totals = 0.0194;
  double strip_split_ratio = 1.25;
  double aligned_load = 0.00647;
  double word_load = 0.0126;
  double shifted_load = 0.0258;
  double element_load = 0.04;
  double portable_unaligned_store = 0.0295;
  double portable_transposed_store = 0.0978;
  double portable_part_store = 0.0815;
  double portable_activation = 0.0338;
  double portable_load_latency = 1.23;
  double portable_latency_ratio = 1.5;

  // Hopper's loop. Loads count rows of 128 bytes, and stores a warp's pieces of 16 such rows.
  double hopper_memory_ratio = 0.747;
  double open_rows_memory_ratio = 0.315;  ///< More, for each 128 rows that a block streams at once.
  double deep_open_rows_ratio = 1;    ///< What is left of that if a step reads two lines of each.
  double idle_memory_ratio = 0.0959;  ///< More, for the share of multiprocessors without a block.
  double unclustered_memory_ratio = 0.0466;
  double pair_megabyte = 0;  ///< For each pair of multiprocessors to read its share of one.
  double half_block_pair_ratio = 1;
  double split_cluster_memory_ratio = 0.641;
  double few_stages_stall_ratio = 0.76;
  double unshared_stall_ratio = 0.272;
  double unshared_split_stall_ratio = 0.22;
  double partly_shared_stall_ratio = 0;
  double cluster_split_stall_ratio = 0.285;
  double two_readers_stall_ratio = 1;
  double cluster_sum_wait = 0.353;
  double cluster_sum_sent = 0.221;   ///< For a thousand accumulators.
  double half_block_head_start = 0;  ///< Less, where two kernels fit a multiprocessor.
  double busy_launch = 0;  ///< More, if the next kernel finds no idle multiprocessor to start on.
  double cluster_launch = 0.253;
  double cluster_load_latency = 0.659;
  double large_cluster_launch = 0.0531;  ///< More, for each doubling from two blocks on.
  double large_cluster_load_latency = 0.0511;
  double hopper_load_latency = 0.856;
  double first_stage_row = 0.00139;
  double wgmma_products = 0.0187;
  double idle_clock_ratio = 0.0882;  ///< Less, for the power that idle multiprocessors leave.
  double third_warpgroup_ratio = 1.12;
  double large_cluster_products_ratio = 0.02;  ///< More, for each doubling: all keep in step.
  double wgmma_operand_row = 9.62e-05;      ///< Read from shared memory. A wide tile reads fewer.
  double wgmma_narrow_products = 0.000516;  ///< More, for tiles of up to 128 columns.
  double wgmma_pieces_totals = 0.00513;
  double wgmma_paired_totals = 0.00199;
  double hopper_least_step = 0.093;
  double streamed_least_step = 0;  ///< More, if every step comes from memory.
  double tma_row = 0.00106;
  double l2_row = 0.00133;  ///< While all multiprocessors load.
  double hot_row = 0;       ///< Of a small operand that all blocks read at once.
  double hot_straddled_line_row = 0;
  double hot_straddled_sector_row = 0;
  double hot_kilobytes = 1;           ///< Those times halve for an operand of this size.
  double multicast_tma_power = 2.16;  ///< Rows count for a power of their sharers less.
  double multicast_l2_power = 2.16;
  double across_row_ratio = 1.09;
  double straddled_line_ratio = 0.681;
  double straddled_sector_ratio = 1.22;
  double hopper_tile = 0.903;
  double last_store_memory_ratio = 0.177;  ///< Of the last round's results, which nothing hides.
  double hopper_piece = 0.342;
  double hopper_unaligned_piece = 0.82;
  double hopper_transposed_piece = 2.54;
  double hopper_turned_piece = 0.277;
  double hopper_part_piece = 0.867;
  double hopper_activation_piece = 0.207;
  double second_warpgroup_store_ratio = 1;  ///< Two hide each other's waits.
  double deferred_store_ratio = 0.492;      ///< The share of a deferred store that is not hidden.
  double pingpong_store_ratio = 0.0297;     ///< The same where two warpgroups take turns.
};

}  // namespace wootz::detail::cuda
