#include "cuda/gather/plan.h"

#include <numeric>

#include "cuda/gemm/cost.h"
#include "wootz/error.h"
#include "wootz/kernels/gather/params.h"

namespace wootz::detail::cuda {
namespace {

GemmProblem typical_problem(const RoutedProblem& problem, const RoutedPlan& plan) {
  const Schedule schedule = plan.schedule;
  GemmProblem typical = problem.gemm;
  const std::int64_t results = typical.batch_count();
  if (schedule == Schedule::segmented) typical.k = ceil_div(typical.k, results);
  if (schedule == Schedule::grouped) {
    const auto experts = static_cast<double>(problem.b->count());
    const double busy = std::ceil(experts * (1 - std::pow(1 - 1 / experts, results)));
    // Groups differ in size, and each pads its last tile.
    const double size = static_cast<double>(results) / busy;
    typical.m *= std::llround(size + 2 * std::sqrt(size - std::min(size, 1.0)));
    typical.batch = {static_cast<std::int64_t>(busy)};
    const int unit = plan.tile.rows;
    if (typical.m > unit) {
      // Large groups waste half a block's rows on average, whatever their mean size.
      const double rows = size * static_cast<double>(problem.gemm.m) + plan.tile.rows / 2.0;
      typical.m = typical.m / unit * unit;
      typical.batch = {std::llround(std::ceil(busy * rows / static_cast<double>(typical.m)))};
    }
  }
  return typical;
}

/// The same layouts, with the bytes that the typical problem moves.
GemmStacks typical_stacks(GemmStacks stacks, const GemmProblem& typical, Schedule schedule,
                          const GpuProperties& gpu) {
  const std::int64_t matrices = typical.batch_count();
  if (schedule == Schedule::picked) {
    // Matrices that are picked several times are read each time, unless they all fit in the cache.
    for (Stack* operand : {&stacks.a, &stacks.b}) {
      const bool is_cached = 2 * operand->bytes() < static_cast<double>(gpu.l2_bytes);
      operand->distinct = is_cached ? std::min(operand->distinct, matrices) : matrices;
    }
  }
  if (schedule == Schedule::grouped) {
    stacks.b.distinct = std::min(stacks.b.distinct, matrices);
    for (Stack* listed : {&stacks.a, &stacks.c, &stacks.out}) {
      // Of the strides between listed rows, only their alignment matters.
      listed->array.row_stride = std::gcd(listed->array.row_stride, listed->array.batch_stride);
      listed->distinct =
          std::clamp<std::int64_t>(listed->distinct * listed->rows / typical.m, 1, matrices);
      listed->rows = typical.m;
    }
  }
  return stacks;
}

/// As a GatherLoader with `Vectors` needs.
bool has_whole_vectors(const Stack& a, DType element) {
  return a.dtype == element && a.aligned_rows(16) && a.columns * size_of(element) % 16 == 0 &&
         a.reach < (std::int64_t{1} << 32);
}

bool hopper_reads(const RoutedProblem& problem, const RoutedPlan& plan, const GemmSetup& setup) {
  const auto maps = [&](const Operand& operand, const std::optional<Selection>& selection) {
    const Stack& stack = operand.stored;
    const bool order_fits = operand.k_major ? plan.schedule != Schedule::segmented
                                            : !plan.needs_k_major(operand.extent);
    return order_fits && stack.dtype == operand.element && stack.columns > 0 &&
           !(selection && selection->count() == 0) && as_stored(stack).fits_tensor_map();
  };
  // Gathered rows would reach TF32 products truncated, where TMA rounds them.
  const bool reads_a = plan.schedule == Schedule::grouped ? setup.a.access == Access::aligned &&
                                                                plan.arithmetic == Arithmetic::half
                                                          : maps(setup.a, problem.a);
  return reads_a && maps(setup.b, problem.b);
}

std::vector<Schedule> schedules_for(const RoutedProblem& problem) {
  if (problem.begins) return {Schedule::segmented};
  const std::int64_t groups = problem.b ? problem.b->count() : 0;
  // One thread lists all the rows of a result.
  if (groups == 0 || groups > kernels::most_groups || problem.gemm.m > 64)
    return {Schedule::picked};
  return {Schedule::picked, Schedule::grouped};
}

bool is_possible(const RoutedProblem& problem, const RoutedPlan& plan, const GpuProperties& gpu) {
  const GemmSetup setup = setup_of(problem, plan, gpu);
  if (!setup.fits() || !fills_cluster(plan, setup.problem)) return false;
  if (plan.loop == Loop::hopper && !hopper_reads(problem, plan, setup)) return false;
  if (plan.schedule != Schedule::grouped) return setup.work.tiles() <= grid_limit;
  // The gathering threads cannot keep pace with smaller stages.
  const bool keeps_pace = plan.loop == Loop::portable || plan.tile.columns >= 128;
  return keeps_pace && plan.cluster.blocks() == 1 &&
         most_row_tiles(problem, plan) *
                 std::max<std::int64_t>(plan.tile.rows, setup.work.cluster_columns()) <
             grid_limit;
}

}  // namespace

std::string to_string(const RoutedPlan& plan) {
  constexpr std::array schedules{"picked ", "segmented ", "grouped "};
  return schedules.at(static_cast<int>(plan.schedule)) + to_string(plan, "");
}

GemmStacks arrays_of(const RoutedProblem& problem) {
  GemmStacks stacks(problem.gemm);
  const auto select = [](Stack& stack, const std::optional<Selection>& selection) {
    if (!selection || selection->count() == 0) return;
    const kernels::StridedArray& array = stack.array;
    const Matrices own{array.data, stack.dtype, array.row_stride, array.column_stride,
                       selection->strides};
    stack = Stack(own, stack.rows, stack.columns, selection->shape);
  };
  select(stacks.a, problem.a);
  select(stacks.b, problem.b);
  if (problem.gemm.has_c()) select(stacks.c, problem.c);
  return stacks;
}

GemmSetup setup_of(const RoutedProblem& problem, const RoutedPlan& plan, const GpuProperties& gpu) {
  const GemmProblem typical = typical_problem(problem, plan);
  const GemmStacks stacks = typical_stacks(arrays_of(problem), typical, plan.schedule, gpu);
  PartNeeds needs{.reads_tables = true, .cuts_k_anywhere = plan.schedule == Schedule::segmented};
  if (plan.schedule == Schedule::grouped) {
    needs.rows = Rows::listed;
    needs.a_access = has_whole_vectors(stacks.a, plan.element(stacks.a.dtype)) ? Access::aligned
                                                                               : Access::elements;
  }
  return {typical, stacks, plan, gpu, needs};
}

std::int64_t most_row_tiles(const RoutedProblem& problem, const RoutedPlan& plan) {
  const std::int64_t results = problem.gemm.batch_count();
  const std::int64_t padding = std::min(results, problem.b->count()) * (plan.tile.rows - 1);
  return (results * problem.gemm.m + padding) / plan.tile.rows;
}

std::vector<RoutedPlan> candidate_plans(const RoutedProblem& problem, const GpuProperties& gpu) {
  const GemmProblem& gemm = problem.gemm;
  std::vector<RoutedPlan> plans;
  const auto add_tiles = [&](RoutedPlan plan) {
    for (const TileShape& tile : tiles_of(plan.loop)) {
      plan.tile = tile;
      if (gemm.k >= depth_limit || plan.makes_pieces() || tile.has_half_panel() ||
          !suits(plan, gemm, gpu))
        continue;
      for (const kernels::ClusterShape cluster : cluster_shapes) {
        plan.cluster = cluster;
        if (is_possible(problem, plan, gpu)) plans.push_back(plan);
      }
    }
  };
  for (const Schedule schedule : schedules_for(problem)) {
    for (const Arithmetic arithmetic :
         arithmetics_for(gemm.a.dtype, gemm.b.dtype, gemm.precision)) {
      for (const Loop loop : {Loop::portable, Loop::hopper})
        add_tiles({{loop, arithmetic}, schedule});
    }
  }
  if (!plans.empty()) return plans;
  throw ValueError(std::string(problem.begins ? "segmented_mm" : "gather_mm") +
                   ": on a GPU, K must be below 2^33 and the result must have under 2^31 tiles; "
                   "split the call");
}

double estimate_microseconds(const RoutedProblem& problem, const RoutedPlan& plan,
                             const GpuProperties& gpu) {
  const double routing = (plan.schedule == Schedule::grouped ? 2 : 1) * CostModel{}.launch;
  return routing + loop_microseconds(setup_of(problem, plan, gpu));
}

void outline(RoutedProblem& problem, Outline& outliner) {
  outliner.product(problem.gemm);
  for (std::optional<Selection>* selection : {&problem.a, &problem.b, &problem.c}) {
    if (*selection) outliner.arrays(1, (*selection)->indices);
  }
  if (problem.begins) outliner.arrays(1, *problem.begins);
}

}  // namespace wootz::detail::cuda
