#include "cuda/routing/routes.h"

#include <numeric>

#include "cuda/gemm/cost_model.h"
#include "wootz/kernels/gather/params.h"

namespace wootz::detail::cuda {
namespace {

GemmProblem typical_problem(const GatherProblem& problem, const GemmPlan& plan, Schedule schedule) {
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

}  // namespace

bool has_whole_vectors(const Stack& a, DType element) {
  return a.dtype == element && a.aligned_rows(16) && a.columns * size_of(element) % 16 == 0 &&
         a.reach < (std::int64_t{1} << 32);
}

const char* to_string(Schedule schedule) {
  return std::array{"picked", "segmented", "grouped"}.at(static_cast<int>(schedule));
}

std::vector<Schedule> schedules_for(const Routes& routes) {
  if (routes.begins) return {Schedule::segmented};
  const std::int64_t groups = routes.b ? routes.b->count() : 0;
  // One thread lists all the rows of a result.
  if (groups == 0 || groups > kernels::most_groups || routes.gemm.m > 64) return {Schedule::picked};
  return {Schedule::picked, Schedule::grouped};
}

GemmStacks arrays_of(const GatherProblem& problem) {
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

GemmSetup routed_setup(const GatherProblem& problem, const GemmStacks& arrays, const GemmPlan& plan,
                       Schedule schedule, const GpuProperties& gpu, PartNeeds needs) {
  const GemmProblem typical = typical_problem(problem, plan, schedule);
  const GemmStacks stacks = typical_stacks(arrays, typical, schedule, gpu);
  needs.reads_tables = true;
  needs.cuts_k_anywhere = schedule == Schedule::segmented;
  if (schedule == Schedule::grouped) {
    needs.rows = Rows::listed;
    needs.a_access = has_whole_vectors(stacks.a, plan.element(stacks.a.dtype)) ? Access::aligned
                                                                               : Access::elements;
  }
  return {typical, stacks, plan, gpu, needs};
}

std::int64_t most_row_tiles(const GatherProblem& problem, const GemmPlan& plan) {
  const std::int64_t results = problem.gemm.batch_count();
  const std::int64_t padding = std::min(results, problem.b->count()) * (plan.tile.rows - 1);
  return (results * problem.gemm.m + padding) / plan.tile.rows;
}

bool can_schedule(const GatherProblem& problem, const GemmSetup& setup, Schedule schedule) {
  if (schedule != Schedule::grouped) return setup.work.tiles() <= grid_limit;
  const GemmPlan& plan = setup.plan;
  return plan.cluster.blocks() == 1 &&
         most_row_tiles(problem, plan) *
                 std::max<std::int64_t>(plan.tile.rows, setup.work.cluster_columns()) <
             grid_limit;
}

double routing_microseconds(Schedule schedule) {
  return (schedule == Schedule::grouped ? 2 : 1) * CostModel{}.launch;
}

void outline_routes(GatherProblem& problem, Outline& outliner) {
  outliner.product(problem.gemm);
  for (std::optional<Selection>* selection : {&problem.a, &problem.b, &problem.c}) {
    if (*selection) outliner.arrays(1, (*selection)->indices);
  }
}

}  // namespace wootz::detail::cuda
