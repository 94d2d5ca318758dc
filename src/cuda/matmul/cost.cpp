#include "cuda/gemm/cost.h"
#include "cuda/matmul/plan.h"

namespace wootz::detail::cuda {
namespace {

/// The cache lines that a warp touches when it reads so many rows and columns.
double lines(const Stack& operand, double rows, double columns) {
  const double per_line = real(128 / size_of(operand.dtype));
  const double row_step = real(std::abs(operand.array.row_stride)) / per_line;
  const double column_step = real(std::abs(operand.array.column_stride)) / per_line;
  return std::min({rows * columns, 1 + (rows - 1) * row_step + (columns - 1) * column_step,
                   rows * (1 + (columns - 1) * column_step),
                   columns * (1 + (rows - 1) * row_step)});
}

double dots_microseconds(const GemmSetup& setup, DotShares shares, const CostModel& model) {
  const GemmProblem& problem = setup.problem;
  const int group = 1 << shares.k_bits;
  const double k_lanes = shares.k_along_lanes ? std::min(group, 32) : std::max(group / 8, 1);
  const double warp_outputs = std::min(32 / k_lanes, outputs(problem));
  const double columns = std::min(warp_outputs, real(problem.n));
  const double rows = std::min(warp_outputs / columns, real(problem.m));
  const double touched =
      warp_outputs / (rows * columns) *
      (lines(setup.a.stored, rows, k_lanes) + lines(setup.b.stored, columns, k_lanes));
  const double terms = std::ceil(real(problem.k) / setup.plan.splits / group);
  // Terms are loaded in batches of 16, and the last one is short only if it has up to 4.
  const double rest = std::fmod(terms, 16);
  const double work = model.dots_warp + (terms - rest + (rest > 4 ? 15 : 4)) * model.dots_term +
                      terms * touched * model.dots_line;
  const double latency =
      std::ceil(terms / 16) * model.dots_load_latency + work * model.dots_latency_ratio;
  const double blocks =
      std::ceil(real(dot_blocks(problem, shares) * setup.plan.splits) / setup.gpu.multiprocessors);
  const double warps = std::min(8.0, std::ceil(outputs(problem) * group / 32));
  return longest(model.overlap, model.dots_memory_ratio * memory_microseconds(setup),
                 blocks * warps * work, std::ceil(blocks / 4) * latency);
}

double outer_microseconds(const GemmSetup& setup, int thread_columns, const CostModel& model) {
  const TileShape& tile = setup.plan.tile;
  const double rows = filled(setup.problem.m, tile.rows);
  const double columns = filled(setup.problem.n, tile.columns);
  const double lanes = std::min(tile.columns / thread_columns, 32);
  const int reads = thread_columns + tile.accumulators_per_thread() / thread_columns;
  const double step = tile.accumulators_per_thread() * model.outer_fma +
                      reads * model.outer_shared_read + (rows + columns) * model.outer_load;
  const double work = model.outer_block +
                      rows * columns / std::min(columns, lanes) * model.outer_store +
                      real(setup.problem.k) * step;
  const double blocks = std::ceil(real(setup.work.tiles()) / setup.gpu.multiprocessors);
  const int resident =
      setup.gpu.blocks_fitting(setup.block.shared_bytes, setup.block.resident_blocks);
  const double memory_ratio = model.outer_memory_ratio + model.outer_short_run_lanes / lanes;
  return longest(model.overlap, memory_ratio * memory_microseconds(setup), blocks * work,
                 std::ceil(blocks / resident) * work * model.outer_latency_ratio);
}

}  // namespace

double estimate_microseconds(const GemmSetup& setup, const MatmulPlan& plan,
                             const CostModel& model) {
  if (plan.loop != Loop::own) return loop_microseconds(setup, model);
  return helper_microseconds(setup, model) +
         (plan.thread_columns > 0 ? outer_microseconds(setup, plan.thread_columns, model)
                                  : dots_microseconds(setup, plan.dots, model));
}

}  // namespace wootz::detail::cuda
