#include "cuda/masked/plan.h"

#include "cuda/masked/tables.h"
#include "wootz/error.h"

namespace wootz::detail::cuda {
namespace {

constexpr std::array masked_hopper_tiles{
    TileShape{.rows = 128, .columns = 256, .warp_rows = 8},
    TileShape{.rows = 128, .columns = 128, .warp_rows = 8},
    TileShape{.rows = 128, .columns = 64, .warp_rows = 8},
};

// That loop loads whole stages, so its tiles are one cell wide on the masked side.
constexpr std::array masked_portable_tiles{
    TileShape{.rows = 128, .columns = 128, .warp_rows = 4},
    TileShape{.rows = 256, .columns = 64, .warp_rows = 4},
    TileShape{.rows = 128, .columns = 64, .warp_rows = 4},
    TileShape{.rows = 64, .columns = 128, .warp_rows = 2, .warp_columns = 2},
    TileShape{.rows = 64, .columns = 64, .warp_rows = 2, .warp_columns = 2},
};

void fit_gemv(GemmSetup& setup) {
  const TileShape& tile = setup.plan.tile;
  const int stage_bytes =
      tile.warps() * ((tile.rows + tile.columns) * tile.depth_bytes + setup.overhang_bytes());
  const int other_bytes = kernels::gemv_list_bytes + 1024;
  const int threads = 32 * tile.warps();
  setup.stages = std::min((consumer_shared_bytes - other_bytes) / stage_bytes, 4);
  const int bytes = setup.stages * stage_bytes + other_bytes;
  setup.block = {threads, bytes, setup.gpu.blocks_fitting(bytes, 512 / threads)};
}

class MaskedCandidates {
 public:
  MaskedCandidates(const MaskedProblem& problem, const GpuProperties& gpu) : gpu_(gpu) {
    const GemmProblem& gemm = problem.gemm;
    if (gemm.k >= depth_limit) return;
    for (const Arithmetic arithmetic :
         arithmetics_for(gemm.a.dtype, gemm.b.dtype, gemm.precision)) {
      if (arithmetic == Arithmetic::pieces) continue;
      if (std::min(gemm.m, gemm.n) <= 128) {
        add_gemvs(problem, {{.arithmetic = arithmetic, .transposed = gemm.n < gemm.m}});
      }
      // Only the GEMV promises to leave every dropped block unread.
      if (std::min(gemm.m, gemm.n) <= 16) continue;
      for (const Loop loop : {Loop::portable, Loop::hopper}) {
        if (loop == Loop::hopper && !(gpu.hopper && arithmetic == Arithmetic::half)) continue;
        add_gemms(
            problem,
            {{.loop = loop, .arithmetic = arithmetic, .transposed = has_adjacent_rows(gemm)}});
        if (loop == Loop::hopper) add_whole_rows(problem);
      }
    }
  }

  std::vector<MaskedPlan> plans;

 private:
  void add_gemvs(const MaskedProblem& given, MaskedPlan plan) {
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
  static bool suits_cells(const MaskedPlan& plan) {
    const TileShape& tile = plan.tile;
    if (tile.rows / tile.warp_rows > plan.cell) return false;
    // float32 has no rows in registers, so a warp's whole tile must lie in one cell.
    if (plan.arithmetic != Arithmetic::half) return tile.accumulators_per_thread() == 32;
    return plan.loop == Loop::hopper || !plan.scales() || tile.accumulators_per_thread() <= 64;
  }

  void add_gemms(const MaskedProblem& given, MaskedPlan plan) {
    const MaskedProblem problem = oriented(given, plan);
    plan.cell = std::min(problem.block_size, 64);
    plan.scales_a = has_factors(problem.a_mask);
    plan.scales_b = has_factors(problem.b_mask);
    const bool is_hopper = plan.loop == Loop::hopper;
    for (const TileShape& tile :
         is_hopper ? std::span<const TileShape>(masked_hopper_tiles) : masked_portable_tiles) {
      plan.tile = tile;
      if (suits_cells(plan) && is_possible(problem, plan)) plans.push_back(plan);
    }
  }

  /// If one operand has the only mask, and that is boolean, it can be A.
  void add_whole_rows(const MaskedProblem& given) {
    MaskedPlan plan{{.loop = Loop::hopper,
                     .arithmetic = Arithmetic::half,
                     .transposed = given.a_mask.data == nullptr,
                     .tile = masked_hopper_tiles[0],
                     .cluster = {0, 1}}};
    const MaskedProblem problem = oriented(given, plan);
    if (problem.b_mask.data != nullptr || problem.out_mask.data != nullptr ||
        has_factors(problem.a_mask) || !fills_cluster(plan, problem.gemm))
      return;
    plan.cell = std::min(problem.block_size, 64);
    plan.has_whole_rows = true;
    if (!is_possible(problem, plan)) return;
    if (!has_adjacent_rows(problem.gemm) || setup_of(problem, plan, gpu_).turned_store)
      plans.push_back(plan);
  }

  /// It marks the operands that need a copy.
  bool is_possible(const MaskedProblem& problem, MaskedPlan& plan) const {
    if (!choose_repacking(plan, GemmStacks(problem.gemm), false)) return false;
    const GemmSetup setup = setup_of(problem, plan, gpu_);
    return setup.fits() && setup.reads_operands() && setup.work.tiles() <= grid_limit &&
           MaskTables(problem, plan.tile, plan.depth(problem.gemm.a.dtype), plan.cell).fit();
  }

  const GpuProperties& gpu_;
};

}  // namespace

std::string to_string(const MaskedPlan& plan) {
  return to_string(plan, "gemv") + (plan.cell > 0 ? join(" cell=", plan.cell) : "") +
         (plan.scales() ? " scaled" : "") + (plan.has_whole_rows ? " whole rows" : "");
}

GemmSetup setup_of(const MaskedProblem& problem, const MaskedPlan& plan, const GpuProperties& gpu) {
  PartNeeds needs{
      .reads_tables = true, .has_own_step = true, .doubles_accumulators = plan.scales()};
  // Tiles drift apart along K, so a band of the operand without a mask must stay in L2 as a whole.
  if (plan.loop != Loop::own) needs.band_elements /= 2;
  GemmSetup setup(problem.gemm, GemmStacks(problem.gemm), plan, gpu, needs);
  if (plan.loop == Loop::own) fit_gemv(setup);
  if (plan.has_whole_rows) {
    setup.work.across = true;
    setup.work.band = needs.band_elements / (plan.tile.columns << plan.cluster.column_bits);
  }
  return setup;
}

std::vector<MaskedPlan> candidate_plans(const MaskedProblem& problem, const GpuProperties& gpu) {
  std::vector<MaskedPlan> plans = MaskedCandidates(problem, gpu).plans;
  if (!plans.empty()) return plans;
  throw ValueError(
      "block_masked_mm: on a GPU, K must be below 2^33, and each array must have under 2^31 "
      "squares of 32 by 32; split the call");
}

}  // namespace wootz::detail::cuda
