#pragma once

namespace wootz::detail::cuda {

/// The constants of the cost model, in microseconds unless they are ratios. bench/fit_costs fits
/// them to an H100's times, and rewrites the numbers in this file.
struct CostModel {
  // Memory, as ratios to the time that the bytes take at the card's peak bandwidth.
  double read_ratio = 0.848;
  double write_ratio = 0.961;
  double cached_write_ratio = 0.933;
  // How nearly the longest of several concurrent times hides the others. 1 would add them.
  double overlap = 2.3;
  double hopper_overlap = 7.71;
  double hopper_step_overlap = 3.96;

  // The helper kernels.
  double unoverlapped_launch = 0.476;
  double repack_launch = 0.938;
  double repack_memory_ratio = 0.94;
  double repack_tile = 0.803;
  double repack_gathered_tile = 1.09;
  double repack_pieces_tile = 0.0748;
  double sum_launch = 1.01;
  double sum_million_outputs = 5.61;
  double sum_million_terms = 0.317;

  // Loop::dots. Work is a warp's share of a multiprocessor's time.
  double dots_launch = 0.535;
  double dots_warp = 0.0315;
  double dots_term = 0.00183;
  double dots_line = 0.000161;
  double dots_wave_latency = 0.0016;
  double dots_batch_latency = 0.44;
  double dots_latency_per_work = 6.69;

  // Loop::portable. Work is a block's share of a multiprocessor's time. Sizes are in kilobytes, or
  // in thousands of sums.
  double portable_launch = 0.845;
  double portable_memory_ratio = 1.32;
  double portable_block = 0.506;
  double portable_step = 0.0279;
  double portable_fragments = 0.00146;
  double half_sums = 0.0203;
  double fma_sums = 0.229;
  double split_sums = 0.138;
  double split_step_sums = 0.012;
  double pieces_sums = 0.00672;
  double aligned_load = 0.00648;
  double word_load = 0.0138;
  double shifted_load = 0.0233;
  double element_load = 0.04;
  double portable_piece = 0.0169;
  double portable_unaligned_store = 0.02;
  double portable_element_store = 0.0025;
  double portable_transposed_store = 0.087;
  double portable_part_store = 0.0623;
  double portable_activation = 0.0338;
  double portable_step_latency = 1.37;
  double portable_latency_per_work = 1.28;
  double portable_latency_per_store = 1.15;

  // Loop::hopper. Loads count rows of 128 bytes, and stores count a warp's pieces of 16 such rows.
  double hopper_launch = 1.05;
  double hopper_memory_ratio = 0.934;
  double hopper_unclustered_memory_ratio = 0.0814;
  double hopper_split_cluster_memory_ratio = 0.221;
  double hopper_open_rows_memory_ratio = 0.391;
  double cluster_launch = 0.335;
  double cluster_step_latency = 0.808;
  double first_stage_row = 0.000166;
  double wgmma_sums = 0.0155;
  double wgmma_operand_row = 9.62e-05;
  double wgmma_narrow_sums = 0.000663;
  double wgmma_pieces_sums = 0.00922;
  double hopper_least_step = 0.149;
  double hopper_step_latency = 0.808;
  double tma_row = 0.000778;
  double tma_row_from_l2 = 0.00159;
  double multicast_row_ratio = 0.0946;
  double across_rows_ratio = 1.26;
  double tma_straddled_line_ratio = 0.516;
  double tma_straddled_sector_ratio = 1.31;
  double hopper_tile = 0.731;
  double hopper_piece = 0.382;
  double hopper_unaligned_piece = 0.915;
  double hopper_element_piece = 0.27;
  double hopper_transposed_piece = 3.08;
  double hopper_part_piece = 1.26;
  double hopper_activation_piece = 0.221;
  double second_warpgroup_store_ratio = 0.903;
  double team_store_ratio = 0.0429;
  double deferred_store_ratio = 0.687;
};

}  // namespace wootz::detail::cuda
