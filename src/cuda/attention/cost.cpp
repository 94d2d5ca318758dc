// Times are in microseconds, and were read off an H100's and an H200's.

#include "cuda/attention/plan.h"

namespace wootz::detail::cuda {
namespace {

constexpr double wgmma_score_column = 3.3e-7;

struct Steps {
  double mean = 0;
  double most = 0;
};

/// Of a sample of the row tiles, before any split.
Steps count_steps(const AttentionProblem& problem, const AttentionPlan& plan,
                  const kernels::Sequence& sequence) {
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

double columns_of(const AttentionPlan& plan) { return plan.depth + plan.sides * plan.value_depth; }

double hopper_step(const AttentionPlan& plan) {
  const double thousand_scores = plan.rows * plan.keys / 1e3;
  const double columns = columns_of(plan);
  if (plan.rows <= 64) {
    // Nothing hides the softmax of a lone warpgroup, and its products of few keys are no faster.
    const double alone = 0.3 + 0.062 * thousand_scores + 1.1e-5 * std::max(plan.keys, 64) * columns;
    if (plan.shares_stages) return 0.8 * alone;
    return plan.widens ? std::max(1.3 * alone, 3.6e-5 * plan.keys * columns) : alone;
  }
  // A third warpgroup hides more of the softmax.
  const double softmax = 0.17 + thousand_scores * (plan.rows > 128 ? 0.041 : 0.05) +
                         plan.rows * plan.value_depth * 2e-5;
  const double for_feed = plan.widens ? 1.3 : plan.copies ? 1.12 : 1;
  return for_feed * longest(6, plan.rows * plan.keys * columns * wgmma_score_column, softmax);
}

/// What the tiles of one plan take, if each has up to `rows` that are used.
struct TileTimes {
  TileTimes(const AttentionPlan& plan, double rows, const GpuProperties& gpu) {
    const double columns = columns_of(plan);
    if (plan.loop == Loop::hopper) {
      start = 0.3 + 0.013 * plan.value_depth + (plan.copies ? 0.5 : 0);
      step = lone_step = hopper_step(plan);
      return;
    }
    const double slowness = (is_half(plan.element) ? 1 : 10) / gpu.mma_speed();
    const double widening = plan.widens ? 1.4e-5 * plan.keys * columns : 0;
    if (plan.shares_stages) {
      lone_step = widening + columns * (8.3e-4 + slowness * plan.rows * 2.6e-5);
      step = 0.7 * lone_step;
      return;
    }
    const double thousand_scores = std::clamp<double>(rows, 32, plan.rows) * plan.keys / 1e3;
    step = 0.1 + widening +
           slowness * (thousand_scores * (columns * 4.9e-4 + 0.025) + plan.keys * columns * 1e-5);
    lone_step = std::max(1.3 * step, 0.5 + 4.7 * widening + columns * 2.3e-3);
  }

  double shared(double steps) const { return start + steps * step; }
  /// If nothing else runs on its multiprocessor.
  double alone(double steps) const { return start + steps * lone_step; }

  double start = 1;
  double step;
  double lone_step;
};

/// Of so many keys for each head, and of the queries and the results.
double memory_microseconds(const AttentionProblem& p, const AttentionPlan& plan, double keys,
                           const GpuProperties& gpu) {
  const double cache = keys * real(p.key_heads) *
                       (plan.shares_stages ? plan.depth : columns_of(plan)) *
                       real(plan.widens ? 1 : size_of(plan.element));
  const double rows = real(p.entries() * p.query_heads * p.queries) * columns_of(plan) *
                      real(size_of(plan.element));
  return (plan.loop == Loop::hopper ? 1.1 : 1.11) * (cache + rows) /
         gpu.memory_bytes_per_microsecond;
}

/// A cluster lies in one of the card's seven or eight groups of multiprocessors, and shares that
/// group's way to memory.
double cluster_microseconds(const AttentionPlan& plan, const AttentionGrid& grid, double steps) {
  if (plan.cluster == 1) return 0;
  const double blocks = std::ceil(grid.tiles / plan.cluster / 7) * plan.cluster;
  return blocks * steps * plan.keys * columns_of(plan) * (plan.widens ? 1 : 2) / 680e3;
}

/// A server's step: each sequence decodes, and the other queries fill tiles. The host knows at most
/// the longest cache that there can be, and takes the mean to be half of that.
double serving_microseconds(const AttentionProblem& p, const AttentionPlan& plan,
                            const GpuProperties& gpu) {
  const AttentionGrid grid(p, plan, gpu);
  const int mean = p.is_paged() ? static_cast<int>(p.keys / 2) : p.mean_sequence().keys;
  const auto steps_of = [&](std::int64_t keys) {
    return count_steps(p, plan, {.queries = 1, .keys = static_cast<int>(keys)}).most;
  };
  const double steps = steps_of(mean);
  const double sequences = real(std::min(p.batch, p.queries));
  const double each = real(grid.units * grid.value_tiles) / gpu.multiprocessors;
  const TileTimes decoding(plan, plan.pack, gpu);
  const double decoded = each * sequences * ceil_div(plan.pack, plan.rows) * decoding.shared(steps);
  const double filled = each * (real(p.queries) - sequences) * plan.pack / plan.rows *
                        TileTimes(plan, plan.rows, gpu).shared(steps);
  const double all =
      filled +
      longest(12, memory_microseconds(p, plan, sequences * steps * plan.keys, gpu), decoded);
  if (plan.splits > 1) return 12 + all;
  const double longest_steps = steps_of(std::min<std::int64_t>(p.keys, 4 * std::int64_t{mean}));
  return 6 + std::max(all, decoding.alone(steps)) + 0.2 * decoding.alone(longest_steps);
}

}  // namespace

double least_hopper_microseconds(const AttentionProblem& problem, const AttentionPlan& plan,
                                 const AttentionGrid& grid, const GpuProperties& gpu) {
  const double scores = grid.tiles * plan.rows * real(problem.keys) / plan.splits;
  return std::max(memory_microseconds(problem, plan, real(problem.keys * problem.entries()), gpu),
                  scores * columns_of(plan) * wgmma_score_column / gpu.multiprocessors);
}

double estimate_microseconds(const AttentionProblem& problem, const AttentionPlan& plan,
                             const GpuProperties& gpu) {
  if (has_packed_cache(problem)) return serving_microseconds(problem, plan, gpu);
  const AttentionGrid grid(problem, plan, gpu);
  const kernels::Sequence sequence = problem.mean_sequence();
  const Steps whole = count_steps(problem, plan, sequence);
  const double steps = whole.mean / plan.splits;
  const double longest_steps = std::ceil(whole.most / plan.splits);
  const TileTimes tile(plan, real(sequence.queries) * plan.pack, gpu);

  const double resident = gpu.blocks_fitting(plan.shared_bytes, plan.block().resident_blocks);
  const double each = grid.tiles / gpu.multiprocessors;
  const double work =
      (is_uneven(problem) && each > 2 ? each + 0.2 : std::ceil(each)) * tile.shared(steps);
  const double alone = tile.alone(longest_steps);
  const double latency =
      std::max(1.0, std::ceil(each / resident) * steps / std::max(longest_steps, 1.0)) * alone;
  // Lengths may differ widely, and then the longest tile runs nearly alone at the end.
  const double straggler = has_own_lengths(problem) && problem.batch > 1 ? 0.2 * alone : 0;

  const double keys = std::min(whole.mean * plan.keys * real(grid.row_tiles), real(problem.keys));
  const double results = real(problem.entries() * problem.query_heads * problem.queries);
  const double part_bytes =
      plan.writes_parts() ? 8.0 * results * problem.value_depth * plan.splits : 0;
  const double merge = plan.writes_parts() ? 1.5 + 0.05 * plan.splits + 0.5 * std::ceil(each)
                       : plan.cluster > 1  ? 0.3
                                           : 0;
  // Memory is underused by few blocks, and by a last, partial wave of those that are not
  // persistent.
  const double waves = plan.loop == Loop::hopper ? 1 : std::max(each / resident, 1.0);
  const double memory = memory_microseconds(problem, plan, keys * real(problem.entries()), gpu) *
                        (0.8 + 0.2 * std::ceil(waves) / waves + 0.1 * std::max(1 - each, 0.0));
  return 3 + (plan.copies ? 1 : 0) + merge + straggler +
         2 * part_bytes / gpu.memory_bytes_per_microsecond +
         longest(12, std::max(memory, cluster_microseconds(plan, grid, steps)),
                 std::max(work, latency));
}

}  // namespace wootz::detail::cuda
