#include "cuda/gather/plan.h"

#include "cuda/gemm/cost.h"
#include "wootz/error.h"

namespace wootz::detail::cuda {
namespace {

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

bool is_possible(const RoutedProblem& problem, const RoutedPlan& plan, const GpuProperties& gpu) {
  const GemmSetup setup = setup_of(problem, plan, gpu);
  if (!setup.fits() || !fills_cluster(plan, setup.problem)) return false;
  if (plan.loop == Loop::hopper && !hopper_reads(problem, plan, setup)) return false;
  // The gathering threads cannot keep pace with smaller stages.
  const bool keeps_pace =
      plan.schedule != Schedule::grouped || plan.loop == Loop::portable || plan.tile.columns >= 128;
  return keeps_pace && can_schedule(problem, setup, plan.schedule);
}

}  // namespace

std::string to_string(const RoutedPlan& plan) {
  return join(to_string(plan.schedule), " ", to_string(plan, ""));
}

GemmSetup setup_of(const RoutedProblem& problem, const RoutedPlan& plan, const GpuProperties& gpu) {
  return routed_setup(problem, arrays_of(problem), plan, plan.schedule, gpu);
}

std::vector<RoutedPlan> candidate_plans(const RoutedProblem& problem, const GpuProperties& gpu) {
  const GemmProblem& gemm = problem.gemm;
  std::vector<RoutedPlan> plans;
  const auto add_tiles = [&](RoutedPlan plan) {
    for (const TileShape& tile : tiles_of(plan.loop)) {
      plan.tile = tile;
      if (gemm.k >= depth_limit || plan.makes_pieces() || tile.has_part_panel() ||
          !suits(plan, gemm, gpu))
        continue;
      for (const kernels::ClusterShape cluster : cluster_shapes) {
        plan.cluster = cluster;
        if (is_possible(problem, plan, gpu)) plans.push_back(plan);
      }
    }
  };
  for (const Schedule schedule : schedules_for(problem)) {
    for (const Arithmetic arithmetic : arithmetics_for(gemm)) {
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
  return routing_microseconds(plan.schedule) + loop_microseconds(setup_of(problem, plan, gpu));
}

void outline(RoutedProblem& problem, Outline& outliner) {
  outline_routes(problem, outliner);
  if (problem.begins) outliner.arrays(1, *problem.begins);
}

void enqueue(const RoutedProblem& problem, const RoutedPlan& plan, Queue& queue,
             const RoutedCall::Groups& made) {
  const GemmStacks arrays = arrays_of(problem);
  GemmSetup setup = routed_setup(problem, arrays, plan, plan.schedule, queue.gpu);
  RoutedCall(problem, arrays, setup, plan.schedule, queue, made)
      .launch([](LoopParts& /*parts*/) {},
              [](const auto& scheduler, auto... /*listed_rows*/) { return scheduler; });
}

}  // namespace wootz::detail::cuda
