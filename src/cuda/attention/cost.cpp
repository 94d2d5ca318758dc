// Times are in microseconds, and were read off an H100's.

#include "cuda/attention/plan.h"

namespace wootz::detail::cuda {
namespace {

struct Steps {
  double mean = 0;
  double most = 0;
};

/// Of a sample of the row tiles, before any split.
Steps count_steps(const AttentionProblem& problem, const AttentionPlan& plan) {
  const kernels::Sequence sequence = problem.mean_sequence();
  const auto row_tiles =
      ceil_div<std::int64_t>(std::int64_t{sequence.queries} * plan.pack, plan.rows);
  const std::int64_t samples = std::min<std::int64_t>(row_tiles, 64);
  Steps steps;
  for (std::int64_t i = 0; i < samples; ++i) {
    const std::int64_t row = (2 * i + 1) * row_tiles / (2 * samples) * plan.rows;
    const std::int64_t end = std::min<std::int64_t>(
        ceil_div<std::int64_t>(row + plan.rows, plan.pack), sequence.queries);
    const kernels::Interval queries{static_cast<int>(row / plan.pack), static_cast<int>(end)};
    const auto blocks = problem.visibility(sequence).keys_of_any(queries).blocks(plan.keys);
    steps.mean += (blocks.end - blocks.begin) / real(samples);
    steps.most = std::max<double>(steps.most, blocks.end - blocks.begin);
  }
  return steps;
}

}  // namespace

double estimate_microseconds(const AttentionProblem& problem, const AttentionPlan& plan,
                             const GpuProperties& gpu) {
  const AttentionGrid grid(problem, plan, gpu);
  const bool is_hopper = plan.loop == Loop::hopper;
  const Steps whole = count_steps(problem, plan);
  const double steps = whole.mean / plan.splits;
  const double longest_steps = std::ceil(whole.most / plan.splits);
  const double columns = plan.depth + plan.value_depth;
  const double busy_rows =
      is_hopper
          ? plan.rows
          : std::clamp<double>(real(problem.mean_sequence().queries) * plan.pack, 32, plan.rows);
  const double thousand_scores = busy_rows * plan.keys / 1e3;
  const double slowness = (is_half(plan.element) ? 1 : 10) / gpu.mma_speed();
  // On Hopper, a third warpgroup hides more of the softmax.
  const double softmax = 0.17 + thousand_scores * (plan.rows > 128 ? 0.041 : 0.05) +
                         plan.rows * plan.value_depth * 2e-5;
  const double step = is_hopper ? longest(6, thousand_scores * columns * 3.3e-4, softmax)
                                : 0.1 + slowness * (thousand_scores * (columns * 4.9e-4 + 0.025) +
                                                    plan.keys * columns * 1e-5);
  const double tile = is_hopper ? 0.3 + 0.013 * plan.value_depth : 1;

  const double resident = gpu.blocks_fitting(plan.shared_bytes, plan.block().resident_blocks);
  const double each = grid.tiles / gpu.multiprocessors;
  const double work =
      (is_uneven(problem) && each > 2 ? each + 0.2 : std::ceil(each)) * (tile + steps * step);
  const double alone =
      tile + longest_steps * (is_hopper ? step : std::max(1.3 * step, 0.5 + columns * 2.3e-3));
  const double latency =
      std::max(1.0, std::ceil(each / resident) * steps / std::max(longest_steps, 1.0)) * alone;
  // Lengths may differ widely, and then the longest tile runs nearly alone at the end.
  const double straggler = has_own_lengths(problem) && problem.batch > 1 ? 0.2 * alone : 0;

  const double keys = std::min(whole.mean * plan.keys * static_cast<double>(grid.row_tiles),
                               static_cast<double>(problem.keys));
  const double results =
      static_cast<double>(problem.entries() * problem.query_heads * problem.queries);
  const double bytes =
      (keys * static_cast<double>(problem.entries() * problem.key_heads) + results) * columns *
      static_cast<double>(size_of(plan.element));
  const double part_bytes = plan.splits > 1 ? 8.0 * results * problem.value_depth * plan.splits : 0;
  const double merge = plan.splits > 1 ? 1.5 + 0.05 * plan.splits + 0.5 * std::ceil(each) : 0;
  return 3 + merge + straggler + 2 * part_bytes / gpu.memory_bytes_per_microsecond +
         longest(12, 1.12 * bytes / gpu.memory_bytes_per_microsecond, std::max(work, latency));
}

}  // namespace wootz::detail::cuda
