#pragma once

namespace wootz::detail::cuda {

/// The constants of the cost model, in microseconds unless they are ratios. bench/fit_costs fits
/// them to an H100's times, and rewrites the numbers in this file.
struct CostModel {
  // Memory, as ratios to the time that the bytes take at the card's peak bandwidth.
  double read_ratio = 0.935;
  double write_ratio = 1.16;
  double cached_write_ratio = 0.963;
  // How nearly the longest of several concurrent times hides the others. 1 would add them.
  double overlap = 2.35;
  double hopper_overlap = 3.52;
  double hopper_step_overlap = 5.07;

  // The helper kernels.
  double unoverlapped_launch = 0.437;
  double repack_launch = 1.2;
  double repack_memory_ratio = 0.989;
  double repack_tile = 0.736;
  double repack_gathered_tile = 0.312;
  double repack_pieces_tile = 0.727;
  double sum_launch = 0.93;
  double sum_million_outputs = 3.5;
  double sum_million_terms = 0.296;

  // Loop::dots. Work is a warp's share of a multiprocessor's time.
  double dots_launch = 0.499;
  double dots_warp = 0.0344;
  double dots_term = 0.00189;
  double dots_line = 0.000178;
  double dots_wave_latency = 0.0192;
  double dots_batch_latency = 0.44;
  double dots_latency_per_work = 6.77;

  // Loop::portable. Work is a block's share of a multiprocessor's time. Sizes are in kilobytes, or
  // in thousands of sums.
  double portable_launch = 1.03;
  double portable_memory_ratio = 1.21;
  double portable_block = 0.512;
  double portable_step = 0.0192;
  double portable_fragments = 0.00166;
  double half_sums = 0.0275;
  double fma_sums = 0.238;
  double split_sums = 0.135;
  double pieces_sums = 0.00807;
  double aligned_load = 0.00339;
  double word_load = 0.0115;
  double shifted_load = 0.0246;
  double element_load = 0.04;
  double portable_piece = 0.00639;
  double portable_unaligned_store = 0.0319;
  double portable_element_store = 0.0025;
  double portable_transposed_store = 0.093;
  double portable_part_store = 0.00177;
  double portable_activation = 0.0338;
  double portable_step_latency = 1.36;
  double portable_latency_per_work = 1.1;
  double portable_latency_per_store = 1.46;

  // Loop::hopper. Loads count rows of 128 bytes, and stores count a warp's pieces of 16 such rows.
  double hopper_launch = 1.1;
  double hopper_memory_ratio = 0.883;
  double hopper_unclustered_memory_ratio = 0.0818;
  double hopper_open_rows_memory_ratio = 0.21;
  double cluster_launch = 0.377;
  double cluster_step_latency = 0.678;
  double first_stage_row = 0.000739;
  double wgmma_sums = 0.017;
  double wgmma_operand_row = 0.000175;
  double wgmma_pieces_sums = 0.00681;
  double hopper_least_step = 0.0875;
  double hopper_step_latency = 0.899;
  double tma_row = 0.000758;
  double tma_row_from_l2 = 0.00159;
  double multicast_row_ratio = 0.434;
  double across_rows_ratio = 0.922;
  double tma_straddled_line_ratio = 0.62;
  double tma_straddled_sector_ratio = 0.747;
  double hopper_tile = 0.726;
  double hopper_piece = 0.269;
  double hopper_unaligned_piece = 0.772;
  double hopper_element_piece = 0.35;
  double hopper_transposed_piece = 2.42;
  double hopper_part_piece = 0.739;
  double hopper_activation_piece = 0.285;
  double second_warpgroup_store_ratio = 1.11;
  double team_store_ratio = 0.125;
  double deferred_store_ratio = 0.47;
};

}  // namespace wootz::detail::cuda
