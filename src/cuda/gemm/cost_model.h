#pragma once

namespace wootz::detail::cuda {

/// The constants of the cost model, in microseconds unless they are ratios. bench/fit_costs fits
/// them to an H100's times, and rewrites the numbers in this file.
struct CostModel {
  // Memory, as ratios to the time that the bytes take at the card's peak bandwidth.
  double read_ratio = 0.888;
  double write_ratio = 0.973;
  double cached_write_ratio = 1.32;
  // How nearly the longest of several concurrent times hides the others. 1 would add them.
  double overlap = 2.23;
  double hopper_overlap = 5.28;
  double hopper_step_overlap = 3.87;

  // The helper kernels.
  double unoverlapped_launch = 0.401;
  double repack_launch = 1.04;
  double repack_memory_ratio = 0.992;
  double repack_tile = 0.809;
  double repack_gathered_tile = 1.09;
  double repack_pieces_tile = 0.041;
  double sum_launch = 1.02;
  double sum_million_outputs = 6.28;
  double sum_million_terms = 0.533;

  // Loop::dots. Work is a warp's share of a multiprocessor's time.
  double dots_launch = 0.511;
  double dots_warp = 0.0331;
  double dots_term = 0.00193;
  double dots_line = 0.000176;
  double dots_wave_latency = 0.0016;
  double dots_batch_latency = 0.457;
  double dots_latency_per_work = 6.42;

  // Loop::portable. Work is a block's share of a multiprocessor's time. Sizes are in kilobytes, or
  // in thousands of sums.
  double portable_launch = 0.949;
  double portable_memory_ratio = 1.26;
  double portable_block = 0.505;
  double portable_step = 0.0258;
  double portable_fragments = 0.00194;
  double half_sums = 0.022;
  double fma_sums = 0.22;
  double split_sums = 0.175;
  double pieces_sums = 0.00577;
  double aligned_load = 0.00342;
  double word_load = 0.0106;
  double shifted_load = 0.0248;
  double element_load = 0.04;
  double portable_piece = 0.0067;
  double portable_unaligned_store = 0.0302;
  double portable_element_store = 0.0025;
  double portable_transposed_store = 0.087;
  double portable_part_store = 0.00231;
  double portable_activation = 0.0338;
  double portable_step_latency = 1.26;
  double portable_latency_per_work = 1.28;
  double portable_latency_per_store = 1.23;

  // Loop::hopper. Loads count rows of 128 bytes, and stores count a warp's pieces of 16 such rows.
  double hopper_launch = 1.1;
  double hopper_memory_ratio = 0.957;
  double hopper_unclustered_memory_ratio = 0.065;
  double hopper_split_cluster_memory_ratio = 0.08;
  double hopper_open_rows_memory_ratio = 0.263;
  double cluster_launch = 0.422;
  double cluster_step_latency = 0.683;
  double first_stage_row = 0.000387;
  double wgmma_sums = 0.0139;
  double wgmma_operand_row = 0.000175;
  double wgmma_narrow_sums = 0.0003;
  double wgmma_pieces_sums = 0.0103;
  double hopper_least_step = 0.072;
  double hopper_step_latency = 0.871;
  double tma_row = 0.000879;
  double tma_row_from_l2 = 0.00154;
  double multicast_row_ratio = 0.405;
  double across_rows_ratio = 0.904;
  double tma_straddled_line_ratio = 0.825;
  double tma_straddled_sector_ratio = 0.937;
  double hopper_tile = 0.76;
  double hopper_piece = 0.293;
  double hopper_unaligned_piece = 0.781;
  double hopper_element_piece = 0.255;
  double hopper_transposed_piece = 2.69;
  double hopper_part_piece = 0.417;
  double hopper_activation_piece = 0.316;
  double second_warpgroup_store_ratio = 1.04;
  double team_store_ratio = 0.0608;
  double deferred_store_ratio = 0.538;
};

}  // namespace wootz::detail::cuda
