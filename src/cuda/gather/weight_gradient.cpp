#include "cuda/gather/weight_gradient.h"

#include "cuda/gemm/call.h"
#include "cuda/gemm/cost.h"
#include "cuda/routing/router.h"
#include "wootz/error.h"

namespace wootz::detail::cuda {
namespace {

std::int64_t summed_rows(const GatherGradientProblem& problem) {
  return problem.forward.gemm.batch_count() * problem.forward.gemm.m;
}

/// With the depth of evenly spread indices, and operands as if their rows were sorted.
GemmProblem typical_sums(const GatherGradientProblem& problem) {
  const GemmProblem& forward = problem.forward.gemm;
  const Selection& matrices = problem.matrices();
  const std::int64_t depth = ceil_div(summed_rows(problem), matrices.count());
  const auto sorted = [&](DType dtype, std::int64_t columns) {
    Matrices rows{nullptr, dtype, round_up(columns, 64), 1, row_major_strides(matrices.shape)};
    for (int axis = 0; axis < matrices.shape.size(); ++axis)
      rows.batch_strides[axis] *= depth * rows.row_stride;
    return rows;
  };
  GemmProblem sums{.device = forward.device,
                   .batch = matrices.shape,
                   .m = forward.k,
                   .n = forward.n,
                   .k = depth,
                   .a = sorted(forward.a.dtype, forward.k).transposed(),
                   .b = sorted(forward.out.dtype, forward.n),
                   .c = sorted(DType::float32, 0),
                   .out = forward.b,
                   .precision = forward.precision};
  sums.out.batch_strides = matrices.strides;
  return sums;
}

GemmSetup sums_setup(const GatherGradientProblem& problem, const GemmPlan& plan,
                     const GpuProperties& gpu) {
  const GemmProblem sums = oriented(typical_sums(problem), plan);
  return {sums,
          GemmStacks(sums),
          plan,
          gpu,
          {.reads_tables = true, .cuts_k_anywhere = true, .loads_whole_blocks = false}};
}

}  // namespace

std::string to_string(const GatherGradientPlan& plan) { return to_string(plan, ""); }

std::vector<GatherGradientPlan> candidate_plans(const GatherGradientProblem& problem,
                                                const GpuProperties& gpu) {
  const GemmStacks arrays = arrays_of(problem.forward);
  const GemmProblem sums = typical_sums(problem);
  const bool has_vectors =
      has_whole_vectors(arrays.a, arrays.a.dtype) && has_whole_vectors(arrays.out, arrays.a.dtype);
  const bool is_countable = std::max({summed_rows(problem), sums.m, sums.n}) < grid_limit / 2;
  std::vector<GatherGradientPlan> plans;
  for (const Arithmetic arithmetic : arithmetics_for(sums.a.dtype, sums.b.dtype, sums.precision)) {
    for (const Loop loop : {Loop::portable, Loop::hopper}) {
      if (loop == Loop::hopper && (arithmetic != Arithmetic::half || !has_vectors)) continue;
      // The gathering threads cannot keep pace with smaller stages.
      const int least = loop == Loop::hopper ? 128 : 64;
      for (const TileShape& tile : tiles_of(loop)) {
        const GemmPlan plan{.loop = loop,
                            .arithmetic = arithmetic,
                            .transposed = has_adjacent_rows(sums),
                            .tile = tile};
        if (!is_countable || std::min(tile.rows, tile.columns) < least || tile.depth_bytes < 128 ||
            tile.has_part_panel() || tile.pingpong || plan.makes_pieces() ||
            !suits(plan, oriented(sums, plan), gpu))
          continue;
        const GemmSetup setup = sums_setup(problem, plan, gpu);
        if (setup.fits() && setup.work.tiles() <= grid_limit) plans.push_back({plan});
      }
    }
  }
  if (!plans.empty()) return plans;
  throw ValueError(
      "gather_mm_weight_gradient: on a GPU, the rows and the columns must be under 2^30, and the "
      "tiles under 2^31; split the call");
}

double estimate_microseconds(const GatherGradientProblem& problem, const GatherGradientPlan& plan,
                             const GpuProperties& gpu) {
  return loop_microseconds(sums_setup(problem, plan, gpu));
}

void outline(GatherGradientProblem& problem, Outline& outliner) {
  outline_routes(problem.forward, outliner);
}

void enqueue(const GatherGradientProblem& problem, const GatherGradientPlan& plan, Queue& queue) {
  const Routes routes{problem.forward};
  const GemmStacks arrays = arrays_of(routes);
  const std::int64_t rows = summed_rows(problem);
  GemmSetup setup = sums_setup(problem, plan, queue.gpu);
  GemmCall call(setup, queue,
                2 * rows * sizeof(int64) + problem.matrices().count() * sizeof(kernels::Pick));
  auto* const lists = reinterpret_cast<int64*>(call.tables);
  kernels::GroupParams tables{};
  tables.lists = {lists, nullptr, lists + rows};
  tables.ranges = reinterpret_cast<kernels::Pick*>(lists + 2 * rows);
  tables.step_depth = setup.a.depth;
  tables.tile_rows = 1;
  Router(routes, arrays, queue).group(tables);

  const auto is_forward_a = [&](char side) { return (side == 'a') != plan.transposed; };
  const auto operand = [&](char side) {
    const Stack& stack = is_forward_a(side) ? arrays.a : arrays.out;
    return kernels::ListedOperand{stack.array.data, is_forward_a(side) ? lists : lists + rows,
                                  stack.array.column_stride, stack.columns};
  };
  const auto loader = [&](char side) {
    const Stack& stack = is_forward_a(side) ? arrays.a : arrays.out;
    return Part{
        join("DepthGatherLoader<Tile", side == 'a' ? 'A' : 'B', ", tile::Side::", side, ", ",
             has_whole_vectors(stack, setup.a.element), ", ", spell(stack.dtype), ">"),
        "kernels/gather/depth_gather_loader.cuh"};
  };
  const auto exchange = [&](LoopParts& parts) {
    parts.scheduler = {"PickedScheduler", "kernels/gather/params.h"};
    parts.loader_a = loader('a');
    parts.loader_b = loader('b');
  };
  call.launch_loop(exchange, kernels::PickedScheduler{{setup.work, {}}, tables.ranges, false},
                   operand('a'), operand('b'));
}

}  // namespace wootz::detail::cuda
