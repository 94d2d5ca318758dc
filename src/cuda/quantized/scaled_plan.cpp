#include "cuda/quantized/scaled_plan.h"

#include <bit>

#include "cuda/gemm/cost.h"
#include "cuda/quantized/coded.h"
#include "wootz/error.h"

namespace wootz::detail::cuda {
namespace {

constexpr std::array hopper_scaled_tiles{
    TileShape{.rows = 128, .columns = 256, .warp_rows = 8},
    TileShape{.rows = 256, .columns = 128, .warp_rows = 8},
    TileShape{.rows = 128, .columns = 128, .warp_rows = 8},
    TileShape{.rows = 64, .columns = 128, .warp_rows = 4, .resident_blocks = 2}};

/// For small results, where the others would leave much of the card idle.
constexpr std::array narrow_scaled_tiles{
    TileShape{.rows = 64, .columns = 64, .warp_rows = 4, .resident_blocks = 2},
    TileShape{.rows = 64, .columns = 32, .warp_rows = 4, .resident_blocks = 2},
    TileShape{.rows = 128, .columns = 64, .warp_rows = 8}};

constexpr std::array portable_scaled_tiles{
    TileShape{.rows = 64, .columns = 128, .warp_rows = 2, .warp_columns = 2},
    TileShape{.rows = 64, .columns = 64, .warp_rows = 2, .warp_columns = 2, .resident_blocks = 2},
    TileShape{.rows = 16, .columns = 128, .warp_rows = 1, .warp_columns = 4}};

/// Each step waits for its products to scale them, so the split of a long K pays sooner.
constexpr CostModel dense_scaled_costs = [] {
  CostModel model;
  model.wgmma_products = 0.0243;
  model.hopper_least_step = 0.147;
  model.hopper_part_piece = 2.43;
  model.cluster_sum_wait = 0;
  model.cluster_split_stall_ratio = 0.0534;
  return model;
}();

/// Its `a` and `b` are the codes, but step through the positions of their matrices.
GemmStacks coded_stacks(const ScaledProblem& problem) {
  const GatherProblem& product = problem.product;
  GemmStacks arrays = arrays_of(product);
  arrays.a = bytes_of(problem.a);
  arrays.b = bytes_of(problem.b);
  arrays.a.steps = position_steps(product.gemm.a, product.a);
  arrays.b.steps = position_steps(product.gemm.b, product.b);
  return arrays;
}

GemmSetup scaled_setup(const ScaledProblem& problem, const GemmStacks& arrays,
                       const CodedPlan& plan, const GpuProperties& gpu) {
  const PartNeeds needs{.producer_registers = plan.tile.rows == 256 ? 24 : 40,
                        .has_own_step = true,
                        .doubles_accumulators = true};
  return coded_setup(problem.product, arrays, plan, gpu, needs);
}

/// Whether a matrix's position is also its place in units of the batch stride.
bool lies_in_order(const CodedMatrices& coded) {
  return coded.batch.empty() || (coded.batch.size() == 1 && coded.words.batch_strides[0] > 0);
}

/// Whether the offset of a listed row tells which it is, and so where its scales are.
bool has_telling_offsets(const CodedMatrices& a) {
  const std::int64_t stride = a.words.row_stride;
  return lies_in_order(a) &&
         (a.rows == 1 ||
          (stride > 0 && (a.batch.empty() || a.words.batch_strides[0] >= a.rows * stride)));
}

/// As kernels::ColumnScaling names it.
std::string_view column_scaling(const CodedMatrices& b) {
  if (b.group_rows > 1 || b.scales.row_stride == 0) return "none";
  return b.scales.column_stride == 0 ? "once" : "each_step";
}

class ScaledCandidates {
 public:
  ScaledCandidates(const ScaledProblem& problem, const GpuProperties& gpu)
      : problem_(problem), gpu_(gpu) {
    if (!problem.is_gathered()) {
      add_loops({});
      return;
    }
    for (const Schedule schedule : schedules_for({problem.product})) {
      if (schedule != Schedule::grouped || has_telling_offsets(problem.a))
        add_loops({{}, schedule});
    }
  }

  std::vector<CodedPlan> plans;

 private:
  void add_loops(CodedPlan plan) {
    plan.loop = Loop::portable;
    plan.arithmetic = Arithmetic::widened;
    add_tiles(plan, std::span(portable_scaled_tiles).subspan(1));  // The first would spill.
    if (gpu_.compute_capability < 89) return;
    plan.arithmetic = Arithmetic::bytes;
    add_tiles(plan, portable_scaled_tiles);
    plan.loop = Loop::hopper;
    if (!gpu_.hopper) return;
    add_tiles(plan, hopper_scaled_tiles);
    const bool is_small = outputs(problem_.product.gemm) <= 2.0 * 128 * 128 * gpu_.multiprocessors;
    if (!plan.schedule && is_small) add_tiles(plan, narrow_scaled_tiles);
  }

  void add_tiles(CodedPlan plan, std::span<const TileShape> tiles) {
    for (const TileShape& tile : tiles) {
      if ((tile.rows > 128 || tile.columns > 128) && column_scaling(problem_.b) == "each_step")
        continue;  // Registers.
      if (tile.rows > 128 && plan.is_grouped()) continue;
      plan.tile = tile;
      plan.repack_a = plan.repack_b = false;
      add_grids(plan);
      if (choose_copies(plan)) add_grids(plan);
    }
  }

  /// Marks the operands that are read slowly, unless a copy would be most of the work.
  bool choose_copies(CodedPlan& plan) const {
    const auto is_worth = [&](const CodedMatrices& coded, const Stack& own, const Stack& other) {
      return !plan.schedule && !is_mapped(own) && lies_in_order(coded) && !own.repeats() &&
             (other.rows > 64 || 4 * own.bytes() <= other.bytes());
    };
    plan.repack_a = is_worth(problem_.a, arrays_.a, arrays_.b);
    plan.repack_b = is_worth(problem_.b, arrays_.b, arrays_.a);
    return plan.repack_a || plan.repack_b;
  }

  void add_grids(CodedPlan plan) {
    for (const kernels::ClusterShape cluster : cluster_shapes) {
      plan.cluster = cluster;
      plan.splits = 1;
      const GemmSetup setup = scaled_setup(problem_, arrays_, plan, gpu_);
      const bool reads_a =
          plan.is_grouped() ? setup.a.access == Access::aligned : is_mapped(setup.a.stored);
      const bool is_read = plan.loop != Loop::hopper || (reads_a && is_mapped(setup.b.stored));
      const bool is_counted = can_count_tiles(problem_.product, plan, setup);
      const bool is_too_tall = plan.tile.rows > 64 && setup.problem.m <= 64;
      if (!is_read || !is_counted || is_too_tall || !setup.fits() ||
          !fills_cluster(plan, setup.problem))
        continue;
      for (const int count : split_counts(setup.work.tiles(), plan.splittable_steps(setup),
                                          plan.loop == Loop::hopper ? 1 : 4, gpu_)) {
        plan.splits = count;
        plans.push_back(plan);
      }
      if (plan.schedule || cluster.blocks() > 1) continue;
      plan.splits = 1;
      for (const int count : setup.cluster_split_counts())
        plans.emplace_back(plan).cluster_splits = count;
    }
  }

  const ScaledProblem& problem_;
  const GpuProperties& gpu_;
  GemmStacks arrays_ = coded_stacks(problem_);
};

/// The instructions for 8 bits differ in their rounding. Which of them serves depends only on the
/// layouts.
void keep_one_arithmetic(const ScaledProblem& problem, std::vector<CodedPlan>& plans) {
  const auto is_wgmma = [&](const CodedPlan& plan) {
    return plan.loop == Loop::hopper && !plan.repack_a && !plan.repack_b &&
           problem.product.gemm.k % 16 == 0;
  };
  const bool has_wgmma = std::ranges::any_of(plans, is_wgmma);
  std::erase_if(plans, [&](const CodedPlan& plan) {
    return has_wgmma ? !is_wgmma(plan) : plan.arithmetic != Arithmetic::widened;
  });
}

void exchange_scaling(const ScaledProblem& problem, const CodedPlan& plan, LoopParts& parts) {
  const auto piece_tile = [](int extent) {
    return join("tile::OperandTile<float8_e4m3fn, ", extent, ", tile::Major::k>");
  };
  const std::string piece = plan.loop != Loop::hopper
                                ? "MMA"
                                : join("tile::WarpgroupMMA<", piece_tile(64), ", ",
                                       piece_tile(std::min(plan.tile.columns, 128)), ", 1>");
  parts.scheduler.type =
      join("ScaledScheduler<kernels::", parts.scheduler.type, ", ", plan.is_grouped(), ">");
  parts.k_step = {
      join("ScaledStep<MMA, ", piece, ", ", spell(problem.a.scales.dtype), ", ",
           spell(problem.b.scales.dtype), ", ColumnScaling::", column_scaling(problem.b), ">"),
      "kernels/quantized/scaled_step.cuh"};
}

}  // namespace

std::vector<CodedPlan> candidate_plans(const ScaledProblem& problem, const GpuProperties& gpu) {
  std::vector<CodedPlan> plans;
  if (problem.product.gemm.k < depth_limit) plans = ScaledCandidates(problem, gpu).plans;
  if (problem.product.gemm.batch_invariant) keep_one_arithmetic(problem, plans);
  if (!plans.empty()) return plans;
  throw ValueError(
      "scaled_mm: on a GPU, K must be below 2^33 and the result must have under 2^31 "
      "tiles; split the call");
}

double estimate_microseconds(const ScaledProblem& problem, const CodedPlan& plan,
                             const GpuProperties& gpu) {
  const GemmSetup setup = scaled_setup(problem, coded_stacks(problem), plan, gpu);
  if (!plan.schedule) return loop_microseconds(setup, dense_scaled_costs);
  return routing_microseconds(*plan.schedule) + loop_microseconds(setup);
}

void outline(ScaledProblem& problem, Outline& outliner) {
  outline_routes(problem.product, outliner);
  outline_coded(problem.a, outliner);
  outline_coded(problem.b, outliner);
}

void enqueue(const ScaledProblem& problem, const CodedPlan& plan, Queue& queue) {
  const GemmStacks arrays = coded_stacks(problem);
  GemmSetup setup = scaled_setup(problem, arrays, plan, queue.gpu);
  const auto exchange = [&](LoopParts& parts) { exchange_scaling(problem, plan, parts); };
  const auto with_scales = [&]<class Scheduler>(const Scheduler& scheduler,
                                                const int64* listed_rows = nullptr) {
    const auto bits = [](const CodedMatrices& coded) {
      return std::countr_zero<unsigned>(coded.group_rows);
    };
    // Its layout is the same whether or not it lists rows.
    return kernels::ScaledScheduler<Scheduler, false>{
        scheduler,
        {coded_arrays(problem.a, bytes_of(problem.a)), coded_arrays(problem.b, bytes_of(problem.b)),
         bits(problem.a), bits(problem.b)},
        listed_rows};
  };
  launch_coded(problem.product, arrays, setup, plan, queue, exchange, with_scales);
}

}  // namespace wootz::detail::cuda
