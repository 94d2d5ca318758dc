#pragma once

namespace wootz::detail::cuda {

/// The constants of the cost model, in microseconds unless they are ratios. bench/fit_costs fits
/// them to an H100's times, and rewrites the numbers in this file.
struct CostModel {
  // Memory, as ratios to the time that the bytes take at the card's peak bandwidth.
  double read_ratio = 0.91;
  double write_ratio = 0.857;
  double cached_write_ratio = 0.911;
  /// How nearly the longest of several concurrent times hides the others. 1 would add them.
  double overlap = 3.22;

  // The helper kernels.
  double unoverlapped_launch = 0.8;  ///< Added to each kernel on the portable path.
  double repack_launch = 1.11;
  double repack_memory_ratio = 0.995;
  double repack_tile = 0.552;
  double repack_gathered_tile = 0.78;
  double repack_pieces_tile = 0.488;
  double sum_launch = 0.959;
  double sum_million_outputs = 7.51;
  double sum_million_terms = 0.64;

  // Loop::dots. Work is a warp's share of a multiprocessor's time.
  double dots_launch = 0.553;
  double dots_memory_ratio = 1.13;
  double dots_warp = 0.0307;
  double dots_block_sum = 0.0107;
  double dots_term = 0.0024;
  double dots_line = 0.000239;
  double dots_wave_latency = 0.123;
  double dots_batch_latency = 0.344;
  double dots_latency_per_work = 4.63;

  // Loop::portable. Work is a block's share of a multiprocessor's time. Sizes are in kilobytes, or
  // in thousands of sums.
  double portable_launch = 0.882;
  double portable_memory_ratio = 1.07;
  double portable_ragged_memory_ratio = 0.0454;
  double portable_block = 0.3;
  double portable_step = 0.0944;
  double portable_fragments = 0.00139;
  double half_sums = 0.0237;
  double fma_sums = 0.2;
  double split_sums = 0.125;
  double pieces_sums = 0.005;
  double aligned_load = 0.001;
  double word_load = 0.012;
  double shifted_load = 0.0191;
  double element_load = 0.04;
  double load_from_l2 = 0.00567;
  double portable_piece = 0.0109;
  double portable_aligned_store = 0.0159;
  double portable_unaligned_store = 0.0178;
  double portable_element_store = 0.0928;
  double portable_transposed_store = 0.092;
  double portable_part_store = 0.0449;
  double portable_activation = 0.04;
  double portable_wave_latency = 0.3;
  double portable_step_latency = 1.17;
  double portable_latency_per_work = 1.32;
  double portable_latency_per_store = 1.98;

  // Loop::hopper. Loads count rows of 128 bytes, and stores count a warp's pieces of 16 such rows.
  double hopper_launch = 1;
  double hopper_memory_ratio = 1.11;
  double hopper_unclustered_memory_ratio = 0.11;
  double cluster_launch = 0.133;
  double first_stage_row = 0.00153;
  double wgmma_sums = 0.0163;
  double wgmma_operand_row = 0.000368;
  double wgmma_pieces_sums = 0.00815;
  double hopper_least_step = 0.0949;
  double hopper_step_latency = 0.734;
  double tma_row = 0.000407;
  double tma_box = 0.0165;
  double tma_row_from_l2 = 0.00168;
  double tma_straddled_line_ratio = 0.455;
  double tma_straddled_sector_ratio = 0.884;
  double hopper_tile = 0.317;
  double hopper_piece = 0.306;
  double hopper_unaligned_piece = 0.607;
  double hopper_element_piece = 0.403;
  double hopper_transposed_piece = 1.3;
  double hopper_part_piece = 0.427;
  double hopper_activation_piece = 0.627;
  double hopper_addend_piece = 0.05;
  double second_warpgroup_store_ratio = 1.16;
  double deferred_store_ratio = 0.851;
};

}  // namespace wootz::detail::cuda
