#include "cuda/gather/gated_products.h"

#include "cuda/gemm/cost.h"
#include "cuda/gemm/gating.h"
#include "cuda/operators.h"
#include "wootz/error.h"

namespace wootz::detail::cuda {
namespace {

GemmSetup up_setup(const GatedProductsProblem& problem, const GemmPlan& plan,
                   const GpuProperties& gpu) {
  return routed_setup(problem.up, arrays_of(problem.up), plan, Schedule::grouped, gpu);
}

std::vector<GemmPlan> up_plans(const GatedProductsProblem& problem, const GpuProperties& gpu) {
  std::vector<GemmPlan> plans;
  for (const Loop loop : {Loop::portable, Loop::hopper}) {
    for (const TileShape& tile : gated_tiles(loop, problem.gate)) {
      if (loop == Loop::hopper && !gpu.hopper) break;
      const GemmPlan plan{.loop = loop, .arithmetic = Arithmetic::half, .tile = tile};
      const GemmSetup setup = up_setup(problem, plan, gpu);
      const bool is_read = loop != Loop::hopper || (setup.a.access == Access::aligned &&
                                                    as_stored(setup.b.stored).fits_tensor_map());
      if (is_read && setup.fits() && can_schedule(problem.up, setup, Schedule::grouped))
        plans.push_back(plan);
    }
  }
  return plans;
}

/// The rows of the second product's result, as a batch like that of the first.
Stack parts_in_first_batch(const GatedProductsProblem& problem) {
  Matrices parts = problem.down.gemm.out;
  const Dims& own = problem.down.gemm.out.batch_strides;
  const Dims& batch = problem.up.gemm.batch;
  parts.batch_strides = row_major_strides(batch);
  for (int axis = 0; axis < batch.size(); ++axis) parts.batch_strides[axis] *= own[own.size() - 1];
  return {parts, 1, problem.down.gemm.n, batch};
}

}  // namespace

std::string to_string(const GatedProductsPlan& plan) {
  return join("gated ", to_string(plan.up, ""), ", then ", to_string(plan.down));
}

bool can_gate(const GatedProductsProblem& problem) {
  const GemmProblem& up = problem.up.gemm;
  const auto counts_experts = [](const GatherProblem& product) {
    return product.b && product.b->count() > 0 && product.b->count() <= kernels::most_groups &&
           std::ranges::all_of(product.b->strides, [](auto stride) { return stride > 0; });
  };
  return is_half(up.out.dtype) && up.n % 16 == 0 && up.k > 0 && counts_experts(problem.up) &&
         counts_experts(problem.down) && as_stored(arrays_of(problem.up).b).aligned_rows(16) &&
         reinterpret_cast<std::uintptr_t>(problem.sums.data) % 16 == 0;
}

std::vector<GatedProductsPlan> candidate_plans(const GatedProductsProblem& problem,
                                               const GpuProperties& gpu) {
  const RoutedProblem down(problem.down);
  std::vector<std::pair<double, RoutedPlan>> seconds;
  for (const RoutedPlan& plan : candidate_plans(down, gpu))
    seconds.emplace_back(estimate_microseconds(down, plan, gpu), plan);
  std::ranges::stable_sort(seconds, {}, [](const auto& timed) { return timed.first; });

  std::vector<GatedProductsPlan> plans;
  for (const GemmPlan& up : up_plans(problem, gpu)) {
    for (const bool routes_once : {true, false}) {
      const auto fastest = std::ranges::find(seconds, routes_once, [&](const auto& timed) {
        return GatedProductsPlan{up, timed.second}.routes_once();
      });
      if (fastest != seconds.end()) plans.push_back({up, fastest->second});
    }
  }
  if (!plans.empty()) return plans;
  throw ValueError(
      "expert_layer: on a GPU, a product must have under 2^31 tiles; split the tokens");
}

double estimate_microseconds(const GatedProductsProblem& problem, const GatedProductsPlan& plan,
                             const GpuProperties& gpu) {
  return (plan.routes_once() ? 0 : routing_microseconds(Schedule::grouped)) +
         loop_microseconds(up_setup(problem, plan.up, gpu)) +
         estimate_microseconds(RoutedProblem(problem.down), plan.down, gpu);
}

void outline(GatedProductsProblem& problem, Outline& outliner) {
  outline_routes(problem.up, outliner);
  outline_routes(problem.down, outliner);
  outliner.arrays(1, problem.bias, problem.sums);
}

void enqueue(const GatedProductsProblem& problem, const GatedProductsPlan& plan, Queue& queue) {
  // Routes without an expert are filled in the sums, if those are kept.
  Routes routes{problem.up};
  if (problem.sums.data != nullptr) routes.gemm.out.data = problem.sums.data;
  if (problem.sums.data == nullptr) routes.gemm.n = 0;
  GemmStacks arrays = arrays_of(routes);
  arrays.c = parts_in_first_batch(problem);

  GemmSetup setup = up_setup(problem, plan.up, queue.gpu);
  const GatedParts gated(setup, problem.gate, problem.bias, problem.sums);
  RoutedCall first(routes, arrays, setup, Schedule::grouped, queue);
  gated.with_b(first.product(), [&](const auto& b) {
    first.launch([&](LoopParts& parts) { gated.exchange(parts); },
                 [&](const auto& scheduler, auto... /*rows*/) { return gated.wrap(scheduler); }, b);
  });
  enqueue(RoutedProblem(problem.down), plan.down, queue,
          plan.routes_once() ? first.groups_for_next() : RoutedCall::Groups{});
}

}  // namespace wootz::detail::cuda
