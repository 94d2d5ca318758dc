// Every plan of an expert layer's gated products and of its weights' gradients, chosen or not.

#include "check.h"
#include "cuda/gather/gated_products.h"
#include "cuda/gemm/gating.h"
#include "cuda/operators.h"
#include "ops/expert_layer.h"
#include "ops/gather_mm.h"
#include "plans/every_plan.h"

namespace wootz::test {
namespace {

using namespace detail::cuda;

constexpr Gate clamped_gate{GateLayout::interleaved, Activation::silu, 0.75F, 1.702F, 1.0F};

std::vector<Index> routes_with_gaps(Index count, Index experts) {
  Random random(1);
  std::vector<Index> routes = random_routes(random, count, experts);
  for (Index i = 5; i < count; i += 11) routes[i] = -1;
  return routes;
}

/// Those of routes without an expert stay as they were poisoned.
std::vector<Estimate> of_used_routes(std::vector<Estimate> rows, const ExpertCase& call) {
  const std::size_t columns = rows.size() / call.ids.size();
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (call.ids[i / columns] == -1) rows[i].value = std::nan("");
  }
  return rows;
}

Layout route_layout(const ExpertCase& call, Index columns, Index pitch) {
  return {
      call.dtype, {call.tokens(), call.top_k, 1, columns}, {call.top_k * pitch, pitch, 0, 1}, 64};
}

void check_gated_plans(const ExpertCase& call, bool keeps_sums) {
  Random random(1);
  const PreparedExperts prepared(random, call);
  const ExpertInputs inputs = prepared.inputs();
  const Index n = call.projections();
  Array sums(route_layout(call, n, n));
  Array gated(route_layout(call, call.width, keeps_sums ? n : call.width));
  Array parts(route_layout(call, call.outputs, call.outputs));
  ConstView tokens = inputs.x;
  tokens.shape = {call.tokens(), 1, 1, call.hidden};
  tokens.strides = {};
  const auto product = [&](const ConstView& rows, const ConstView& w, const ConstView& out) {
    return detail::routed_rows(rows, detail::transposed(w), inputs.ids, out, Precision::float32);
  };
  const detail::GatedProductsProblem problem{product(tokens, inputs.up.w, gated),
                                             product(gated, inputs.down.w, parts),
                                             call.gate,
                                             detail::as_rows(inputs.up.bias),
                                             {keeps_sums ? View(sums).data : nullptr}};
  CHECK(can_gate(problem));
  for (const GatedProductsPlan& plan : candidate_plans(problem, gpu_properties(0))) {
    if (!plan.routes_once() && plan.up.tile.rows > 64) continue;
    for (Array* array : {&sums, &gated, &parts}) array->fill(std::nan(""));
    LoadedPlan(problem, plan, Device::cuda()).launch(problem, {});
    if (keeps_sums) compare(sums, prepared.sums, to_string(plan));
    compare(gated, of_used_routes(prepared.gated, call), to_string(plan));
    compare(parts, plan.routes_once() ? of_used_routes(prepared.parts, call) : prepared.parts,
            to_string(plan));
  }
}

TEST(gated_plans_of_halves) {
  check_gated_plans({5, 2, 200, 168, 136, routes_with_gaps(600, 5)}, false);
}

TEST(gated_plans_that_keep_their_sums_over_several_tiles) {
  check_gated_plans({150, 8, 72, 136, 72, routes_with_gaps(3000, 150)}, true);
  check_gated_plans({150, 2, 1032, 24, 8, routes_with_gaps(700, 150)}, true);
}

TEST(gated_plans_of_halves_stored_along_n) {
  check_gated_plans({3, 2, 136, 200, 64, routes_with_gaps(300, 3), {}, DType::float16, 'N', true},
                    true);
}

TEST(gated_plans_of_interleaved_columns) {
  const std::vector<Index> ids = routes_with_gaps(300, 3);
  check_gated_plans({3, 2, 136, 200, 64, ids, clamped_gate, DType::bfloat16, 'N', true}, true);
}

TEST(gated_plans_serve_a_dense_product) {
  const ExpertCase call{1,   1,   136, 200, 8, std::vector<Index>(300, 0), {}, DType::bfloat16,
                        'T', true};
  Random random(1);
  const PreparedExperts prepared(random, call);
  const ExpertInputs inputs = prepared.inputs();
  Array gated({call.dtype, {call.tokens(), call.width}, {}, 64});
  const detail::GemmProblem problem{
      .device = Device::cuda(),
      .m = call.tokens(),
      .n = call.projections(),
      .k = call.hidden,
      .a = detail::as_rows(inputs.x),
      .b = {const_cast<void*>(inputs.up.w.data), call.dtype, 1, call.hidden},
      .out = detail::as_rows(ConstView(gated))};
  const detail::Matrices bias = detail::as_rows(inputs.up.bias), no_sums;
  const GpuProperties& gpu = gpu_properties(0);
  const DeviceScope scope(0);
  const Context context;
  const Loop loop = gpu.hopper ? Loop::hopper : Loop::portable;
  for (const TileShape& tile : gated_tiles(loop, call.gate)) {
    const GemmPlan plan{loop, Arithmetic::half, false, false, false, 1, tile};
    gated.fill(std::nan(""));
    GemmSetup setup(problem, GemmStacks(problem), plan, gpu);
    Queue queue(Device::cuda(), gpu, context);
    GemmCall product(setup, queue);
    const GatedParts parts(setup, call.gate, bias, no_sums);
    parts.with_b(product, [&](const auto& b) {
      const auto launch = [&](const auto& a) {
        product.launch_loop([&](LoopParts& all) { parts.exchange(all); },
                            parts.wrap(product.scheduler()), a, b);
      };
      gpu.hopper ? launch(product.mapped(setup.a)) : launch(product.strided(setup.a));
    });
    compare(gated, prepared.gated, to_string(plan, ""));
  }
}

constexpr auto check_weight_gradient = check_plans<PreparedWeightGradient, GatherCase>;

TEST(gathered_gradient_plans_in_both_orders) {
  std::vector<Index> routes = routes_with_gaps(900, 5);
  routes[7] = 6;
  check_weight_gradient(expert_case({6, 2, 264, 136, routes}));
  check_weight_gradient(
      expert_case({300, 4, 136, 264, routes_with_gaps(900, 300), DType::bfloat16, 'N'}));
}

TEST(gathered_gradient_plans_of_odd_sizes_and_float32) {
  check_weight_gradient(expert_case({3, 2, 133, 67, routes_with_gaps(400, 3)}));
  check_weight_gradient(expert_case({3, 2, 72, 100, routes_with_gaps(400, 3), DType::float32}));
}

}  // namespace
}  // namespace wootz::test
