#include "cuda/gather/plan.h"

#include <cmath>
#include <numeric>

#include "cuda/gemm/cost.h"
#include "wootz/error.h"
#include "wootz/kernels/routes.h"

namespace wootz::detail::cuda {
namespace {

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

GemmProblem typical_problem(const RoutedProblem& problem, const GemmPlan& plan) {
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

bool hopper_reads(const RoutedSetup& setup) {
  const GemmSetup& main = setup.main;
  const GemmPlan& plan = main.plan;
  const auto maps = [&](const Stack& operand, const std::optional<Selection>& selection,
                        int extent) {
    const bool order_fits =
        operand.row_major() ? plan.schedule != Schedule::segmented : !needs_k_major(plan, extent);
    return order_fits && operand.dtype == main.element && operand.columns > 0 &&
           !(selection && selection->count() == 0) && as_stored(operand).fits_tensor_map();
  };
  // Gathered rows would reach TF32 products truncated, where TMA rounds them.
  const bool reads_a = main.lists_rows()
                           ? main.a_access == Access::aligned && plan.arithmetic == Arithmetic::half
                           : maps(setup.arrays.a, setup.problem.a, plan.tile.rows);
  return reads_a && maps(setup.arrays.b, setup.problem.b, plan.tile.columns);
}

std::vector<Schedule> schedules_for(const RoutedProblem& problem) {
  if (problem.begins) return {Schedule::segmented};
  const std::int64_t groups = problem.b ? problem.b->count() : 0;
  // One thread lists all the rows of a result.
  if (groups == 0 || groups > kernels::most_groups || problem.gemm.m > 64)
    return {Schedule::picked};
  return {Schedule::picked, Schedule::grouped};
}

bool is_possible(const RoutedSetup& setup) {
  // NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Assign): it skips a large constructor.
  const GemmPlan& plan = setup.main.plan;
  if (!setup.main.fits() || !fills_cluster(plan, setup.typical)) return false;
  if (setup.most_tiles() > grid_limit || (plan.loop == Loop::hopper && !hopper_reads(setup)))
    return false;
  if (!setup.main.lists_rows()) return true;
  // The gathering threads cannot keep pace with smaller stages.
  const bool keeps_pace = plan.loop == Loop::portable || plan.tile.columns >= 128;
  return keeps_pace && plan.cluster.blocks() == 1 &&
         setup.most_row_tiles() * plan.tile.rows < grid_limit;
}

}  // namespace

RoutedSetup::RoutedSetup(const RoutedProblem& problem, const GemmPlan& plan,
                         const GpuProperties& gpu)
    : problem(problem),
      arrays(arrays_of(problem)),
      typical(typical_problem(problem, plan)),
      main(typical, typical_stacks(arrays, typical, plan.schedule, gpu), plan, gpu) {}

std::int64_t RoutedSetup::most_row_tiles() const {
  const std::int64_t results = problem.gemm.batch_count();
  const int tile_rows = main.plan.tile.rows;
  return (results * problem.gemm.m + std::min(results, problem.b->count()) * (tile_rows - 1)) /
         tile_rows;
}

std::int64_t RoutedSetup::most_tiles() const {
  return main.lists_rows() ? most_row_tiles() * main.work.cluster_columns() : main.work.tiles();
}

std::vector<GemmPlan> candidate_plans(const RoutedProblem& problem, const GpuProperties& gpu) {
  std::vector<GemmPlan> plans;
  if (problem.gemm.k >= depth_limit) return plans;
  const auto add_tiles = [&](GemmPlan plan) {
    for (const TileShape& tile : tiles_of(plan.loop)) {
      plan.tile = tile;
      if (plan.makes_pieces() || !suits(plan, problem.gemm, gpu)) continue;
      for (const kernels::ClusterShape cluster : cluster_shapes) {
        plan.cluster = cluster;
        if (is_possible(RoutedSetup(problem, plan, gpu))) plans.push_back(plan);
      }
    }
  };
  for (const Schedule schedule : schedules_for(problem)) {
    for (const Arithmetic arithmetic : arithmetics_for(problem.gemm)) {
      add_tiles({.schedule = schedule, .loop = Loop::portable, .arithmetic = arithmetic});
      add_tiles({.schedule = schedule, .loop = Loop::hopper, .arithmetic = arithmetic});
    }
  }
  return plans;
}

GemmPlan plan_routed(const RoutedProblem& problem, const GpuProperties& gpu) {
  const std::vector<GemmPlan> plans = candidate_plans(problem, gpu);
  if (plans.empty()) {
    throw ValueError(std::string(problem.begins ? "segmented_mm" : "gather_mm") +
                     ": on a GPU, K must be below 2^33 and the result must have under 2^31 tiles; "
                     "split the call");
  }
  return cheapest(plans, [&](const GemmPlan& plan) {
    return estimate_microseconds(RoutedSetup(problem, plan, gpu).main);
  });
}

}  // namespace wootz::detail::cuda
