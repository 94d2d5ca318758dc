#include "cuda/masked/plan.h"

#include "cuda/gemm/cost.h"
#include "cuda/masked/cost.h"
#include "cuda/masked/tables.h"
#include "wootz/error.h"

namespace wootz::detail::cuda {
namespace {

constexpr std::array masked_hopper_tiles{
    TileShape{.rows = 128, .columns = 256, .warp_rows = 8},
    TileShape{.rows = 128, .columns = 128, .warp_rows = 8},
    TileShape{.rows = 128, .columns = 64, .warp_rows = 8},
};

constexpr std::array masked_portable_tiles{
    TileShape{.rows = 128, .columns = 128, .warp_rows = 4},
    TileShape{.rows = 256, .columns = 64, .warp_rows = 4},
    TileShape{.rows = 128, .columns = 64, .warp_rows = 4},
    TileShape{.rows = 64, .columns = 128, .warp_rows = 2, .warp_columns = 2},
    TileShape{.rows = 64, .columns = 64, .warp_rows = 2, .warp_columns = 2},
};

bool is_present(const Matrices& mask) { return mask.data != nullptr; }

bool has_factors(const Matrices& mask) { return is_present(mask) && mask.dtype != DType::boolean; }

class MaskedCandidates {
 public:
  MaskedCandidates(const MaskedProblem& problem, const GpuProperties& gpu) : gpu_(gpu) {
    const GemmProblem& gemm = problem.gemm;
    if (gemm.k >= depth_limit) return;
    for (const Arithmetic arithmetic : arithmetics_for(gemm)) {
      if (arithmetic == Arithmetic::pieces) continue;
      if (std::min(gemm.m, gemm.n) <= 128) {
        add_gemvs(problem,
                  {.loop = Loop::gemv, .arithmetic = arithmetic, .transposed = gemm.n < gemm.m});
      }
      // Only the GEMV promises to leave every dropped block unread.
      if (std::min(gemm.m, gemm.n) <= 16) continue;
      for (const Loop loop : {Loop::portable, Loop::hopper}) {
        if (loop == Loop::hopper && !(gpu.hopper && arithmetic == Arithmetic::half)) continue;
        add_gemms(problem, {.schedule = Schedule::masked,
                            .loop = loop,
                            .arithmetic = arithmetic,
                            .transposed = has_adjacent_rows(gemm)});
      }
    }
  }

  std::vector<GemmPlan> plans;

 private:
  void add_gemvs(const MaskedProblem& given, GemmPlan plan) {
    const MaskedProblem problem = oriented(given, plan);
    const GemmStacks stacks(problem.gemm);
    const bool is_half = plan.arithmetic == Arithmetic::half;
    const int rows = problem.gemm.m > 16 && is_half ? 32 : 16;
    const auto copies_vectors = [&](const Stack& operand) {
      return as_stored(operand).aligned_rows(16);
    };
    // A step reads whole lines of B if the blocks are wide enough, and one warp can address them.
    const bool has_lines =
        is_half && problem.block_size >= 64 && copies_vectors(stacks.a) && copies_vectors(stacks.b);
    const bool k_major = stacks.b.row_major();
    std::vector<TileShape> tiles{{.rows = rows,
                                  .columns = 32,
                                  .warp_rows = is_half && rows == 16 ? 8 : 4,
                                  .depth_bytes = is_half ? 64 : 128}};
    if (has_lines)
      tiles.push_back({.rows = rows,
                       .columns = k_major ? 32 : 64,
                       .warp_rows = 4,
                       .depth_bytes = k_major ? 128 : 64});
    for (const TileShape& tile : tiles) {
      plan.tile = tile;
      plan.splits = 1;
      const kernels::DenseWork work = GemmSetup(problem.gemm, stacks, plan, gpu_).work;
      plan.splits = ceil_div(work.k_steps, kernels::most_gemv_steps);
      for (; plan.splits * work.tiles() <= grid_limit; plan.splits *= 2) {
        plans.push_back(plan);
        if (plan.splits * work.tiles() > 2 * std::int64_t{gpu_.multiprocessors} ||
            plan.splits * 32 > work.k_steps)
          break;
      }
    }
  }

  /// Whether each warp's rows lie in one cell, and its registers suffice.
  static bool suits_cells(const GemmPlan& plan) {
    const TileShape& tile = plan.tile;
    if (tile.rows / tile.warp_rows > plan.cell) return false;
    // float32 has no rows in registers, so a warp's whole tile must lie in one cell.
    if (plan.arithmetic != Arithmetic::half) return tile.sums_per_thread() == 32;
    return plan.loop == Loop::hopper || !plan.scales() || tile.sums_per_thread() <= 64;
  }

  void add_gemms(const MaskedProblem& given, GemmPlan plan) {
    const MaskedProblem problem = oriented(given, plan);
    const GemmStacks stacks(problem.gemm);
    plan.cell = std::min(problem.block_size, 64);
    plan.scales_a = has_factors(problem.a_mask);
    plan.scales_b = has_factors(problem.b_mask);
    const bool is_hopper = plan.loop == Loop::hopper;
    for (const TileShape& tile :
         is_hopper ? std::span<const TileShape>(masked_hopper_tiles) : masked_portable_tiles) {
      plan.tile = tile;
      if (!suits_cells(plan) || !choose_repacking(plan, stacks, false)) continue;
      const GemmSetup setup(problem.gemm, stacks, plan, gpu_);
      if (setup.fits() && setup.reads_operands() && setup.work.tiles() <= grid_limit &&
          MaskTables(problem, plan).fit()) {
        plans.push_back(plan);
      }
    }
  }

  const GpuProperties& gpu_;
};

}  // namespace

std::vector<GemmPlan> candidate_plans(const MaskedProblem& problem, const GpuProperties& gpu) {
  return MaskedCandidates(problem, gpu).plans;
}

GemmPlan plan_masked(const MaskedProblem& problem, const GpuProperties& gpu) {
  const std::vector<GemmPlan> plans = candidate_plans(problem, gpu);
  if (plans.empty()) {
    throw ValueError(
        "block_masked_mm: on a GPU, K must be below 2^33, and each array must have under 2^31 "
        "squares of 32 by 32; split the call");
  }
  return cheapest(plans, [&](const GemmPlan& plan) {
    return estimate_microseconds(oriented(problem, plan), plan, gpu);
  });
}

}  // namespace wootz::detail::cuda
