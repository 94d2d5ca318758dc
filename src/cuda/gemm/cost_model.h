#pragma once

namespace wootz::detail::cuda {

/// The constants of the cost model, in microseconds unless they are ratios. bench/fit_costs fits
/// them to an H100's times, and rewrites the numbers in this file.
struct CostModel {
  // Memory, as ratios to the time that the bytes take at the card's peak bandwidth.
  double read_ratio = 0.856;
  double write_ratio = 0.98;
  double cached_write_ratio = 1.04;
  // How nearly the longest of several concurrent times hides the others. 1 would add them.
  double overlap = 2.27;
  double hopper_overlap = 6.72;
  double hopper_step_overlap = 4.01;

  // The helper kernels.
  double unoverlapped_launch = 0.39;
  double repack_launch = 1.04;
  double repack_memory_ratio = 0.914;
  double repack_tile = 0.805;
  double repack_gathered_tile = 1.18;
  double repack_pieces_tile = 0.041;
  double sum_launch = 1.03;
  double sum_million_outputs = 5.5;
  double sum_million_terms = 0.677;

  // Loop::dots. Work is a warp's share of a multiprocessor's time.
  double dots_launch = 0.525;
  double dots_warp = 0.0331;
  double dots_term = 0.00192;
  double dots_line = 0.000176;
  double dots_wave_latency = 0.0016;
  double dots_batch_latency = 0.459;
  double dots_latency_per_work = 6.55;

  // Loop::portable. Work is a block's share of a multiprocessor's time. Sizes are in kilobytes, or
  // in thousands of sums.
  double portable_launch = 0.952;
  double portable_memory_ratio = 1.31;
  double portable_block = 0.499;
  double portable_step = 0.0202;
  double portable_fragments = 0.00192;
  double half_sums = 0.02;
  double fma_sums = 0.216;
  double split_sums = 0.167;
  double pieces_sums = 0.00638;
  double aligned_load = 0.0051;
  double word_load = 0.0118;
  double shifted_load = 0.0245;
  double element_load = 0.04;
  double portable_piece = 0.0127;
  double portable_unaligned_store = 0.0248;
  double portable_element_store = 0.0025;
  double portable_transposed_store = 0.087;
  double portable_part_store = 0.00231;
  double portable_activation = 0.0338;
  double portable_step_latency = 1.28;
  double portable_latency_per_work = 1.31;
  double portable_latency_per_store = 1.05;

  // Loop::hopper. Loads count rows of 128 bytes, and stores count a warp's pieces of 16 such rows.
  double hopper_launch = 1.09;
  double hopper_memory_ratio = 0.937;
  double hopper_unclustered_memory_ratio = 0.082;
  double hopper_split_cluster_memory_ratio = 0.215;
  double hopper_open_rows_memory_ratio = 0.332;
  double cluster_launch = 0.3;
  double cluster_step_latency = 0.785;
  double first_stage_row = 0.000177;
  double wgmma_sums = 0.0152;
  double wgmma_operand_row = 9.62e-05;
  double wgmma_narrow_sums = 0.000666;
  double wgmma_pieces_sums = 0.00948;
  double hopper_least_step = 0.135;
  double hopper_step_latency = 0.808;
  double tma_row = 0.000834;
  double tma_row_from_l2 = 0.00159;
  double multicast_row_ratio = 0.131;
  double across_rows_ratio = 1.27;
  double tma_straddled_line_ratio = 0.477;
  double tma_straddled_sector_ratio = 1.17;
  double hopper_tile = 0.714;
  double hopper_piece = 0.406;
  double hopper_unaligned_piece = 0.818;
  double hopper_element_piece = 0.378;
  double hopper_transposed_piece = 2.27;
  double hopper_part_piece = 0.528;
  double hopper_activation_piece = 0.316;
  double second_warpgroup_store_ratio = 0.945;
  double team_store_ratio = 0.00792;
  double deferred_store_ratio = 0.644;
};

}  // namespace wootz::detail::cuda
