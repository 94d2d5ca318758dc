// Which calls share a plan.

#include <cmath>
#include <utility>

#include "check.h"
#include "cuda/attention/plan.h"
#include "cuda/conv/planner.h"
#include "cuda/gather/plan.h"
#include "cuda/masked/plan.h"
#include "cuda/problems.h"

using namespace wootz;
using namespace wootz::test;
using namespace wootz::detail::cuda;

namespace {

template <class Problem>
bool shares_plan(const Problem& problem, const auto& change) {
  PlanCache<Problem, int> cache;
  int made = 0;
  const auto make = [&](const Problem& /*outlined*/) { return ++made; };
  Problem changed = problem;
  change(changed);
  const int first = cache.get(problem, make);
  const int second = cache.get(changed, make);
  CHECK(cache.get(problem, make) == first && cache.get(changed, make) == second);
  return first == second;
}

void shift(auto& array, Index bytes) {
  array.data = reinterpret_cast<void*>(reinterpret_cast<Index>(array.data) + bytes);
}

constexpr const char* cached_line = "300 200 100 NT 2 bf16 axpby";

}  // namespace

TEST(addresses_and_factors_do_not_change_a_plan_but_their_kinds_do) {
  const GemmProblem gemm = sample(cached_line);
  CHECK(shares_plan(gemm, [](auto& p) { shift(p.a, 128), shift(p.out, -4096); }));
  CHECK(shares_plan(gemm, [](auto& p) { p.alpha = NAN, p.beta = -3; }));
  CHECK(!shares_plan(gemm, [](auto& p) { shift(p.b, 64); }));
  CHECK(!shares_plan(gemm, [](auto& p) { p.alpha = 1; }));
  CHECK(!shares_plan(gemm, [](auto& p) { p.c.data = nullptr; }));
}

TEST(fields_that_no_outline_names_tell_plans_apart) {
  const GemmProblem gemm = sample(cached_line);
  CHECK(!shares_plan(gemm, [](auto& p) { p.device.index = 1; }));
  CHECK(!shares_plan(gemm, [](auto& p) { p.out.batch_strides[0] += 1; }));
  CHECK(!shares_plan(gemm, [](auto& p) { p.c.dtype = DType::float16; }));
  CHECK(!shares_plan(detail::MaskedProblem{gemm}, [](auto& p) { p.block_size = 32; }));
  CHECK(!shares_plan(plain_conv({1, 9, 9, 8}, 8, 3), [](auto& p) { p.axes[2].dilation = 2; }));
  const auto attention = plain_attention(64, 64, 64, DType::bfloat16);
  CHECK(!shares_plan(attention, [](auto& p) { p.scores.softcap = 30; }));
  CHECK(shares_plan(attention, [](auto& p) { shift(p.k, 16); }));
  const detail::Selection experts{{gemm.a.data, DType::int32, {1}}, {8}, {1 << 20}};
  const RoutedProblem routed(detail::GatherProblem{gemm, {}, experts, {}});
  CHECK(shares_plan(routed, [](auto& p) { shift(p.b.value().indices, 4); }));
  CHECK(!shares_plan(routed, [](auto& p) { p.b.value().shape = {9}; }));
}

TEST(a_function_counts_by_its_source_and_not_by_its_address_or_values) {
  DeviceFunction function{"return value * x;", {{"x", 2.0F}}};
  const DeviceFunction same{function.body, {{"x", 3.0F}}};
  const DeviceFunction retyped{function.body, {{"x", std::int64_t{2}}}};
  GemmProblem gemm = sample(cached_line);
  gemm.epilogue = &function;
  CHECK(shares_plan(gemm, [&](auto& p) { p.epilogue = &same; }));
  CHECK(!shares_plan(gemm, [&](auto& p) { p.epilogue = &retyped; }));

  PlanCache<GemmProblem, std::string> bodies;
  const auto body = [](const GemmProblem& outlined) { return outlined.epilogue->body; };
  for (const char* text : {"return value * x;", "return value + x;"}) {
    function.body = text;
    CHECK(bodies.get(gemm, body) == text);
  }
}

TEST(a_cache_is_bounded_and_keeps_no_failure) {
  PlanCache<GemmProblem, Index> cache;
  GemmProblem gemm = sample(cached_line);
  thrown_message<std::bad_alloc>(
      [&] { cache.get(gemm, [](auto&) -> Index { throw std::bad_alloc(); }); });
  Index made = 0;
  const auto make = [&](const GemmProblem& /*outlined*/) { return ++made; };
  for (gemm.m = 300; std::cmp_less_equal(made, cache.capacity); ++gemm.m)
    CHECK(cache.get(gemm, make) == gemm.m - 299);
  const Index before = made;
  gemm.m = 300;
  CHECK(cache.get(gemm, make) == before + 1);
}

// A plan is loaded for an outline, and then launched for any problem that has it.
TEST(an_outline_has_the_kernels_of_its_problem) {
  Random random(1);
  for (int round = 0; round < 300; ++round) {
    const GpuProperties gpu = random_card(random);
    const GemmProblem problem = random_problem(random);
    GemmProblem outlined = problem;
    Outline().product(outlined);
    const MatmulPlan plan = fastest_plan(outlined, gpu);
    CHECK(std::ranges::equal(kernel_sources(problem, plan, gpu),
                             kernel_sources(outlined, plan, gpu), {}, &KernelSource::text,
                             &KernelSource::text));
  }
}
