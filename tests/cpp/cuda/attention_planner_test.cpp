// What holds for every plan of attention, whatever the cost model prefers.

#include "check.h"
#include "cuda/attention/gradient_plan.h"
#include "cuda/problems.h"

using namespace wootz;
using namespace wootz::test;
using namespace wootz::detail::cuda;

TEST(every_head_size_has_plans_that_fit_every_card) {
  Random random(1);
  for (int depth = 1; depth <= 576; ++depth) {
    const GpuProperties gpu = random_card(random);
    const auto value_depth = static_cast<int>(random.one_in(2) ? depth : random.between(1, 576));
    for (const DType dtype : {DType::bfloat16, DType::float32}) {
      const auto problem = plain_attention(random.pick({1, 40, 2048}), depth, value_depth, dtype);
      const std::vector<AttentionPlan> plans = candidate_plans(problem, gpu);
      CHECK(!plans.empty());
      for (const AttentionPlan& plan : plans) {
        const bool is_hopper = plan.loop == Loop::hopper;
        CHECK(plan.stages >= 2 && plan.depth >= depth && (gpu.hopper || !is_hopper));
        CHECK(plan.shared_bytes <= (is_hopper ? gpu.shared_bytes : consumer_shared_bytes));
        CHECK(plan.arithmetic != Arithmetic::tf32);
      }
      const GradientPlan backward = fastest_plan(backward_of(problem), gpu);
      const bool suits_hopper = gpu.hopper && dtype == DType::bfloat16 &&
                                std::max(depth, value_depth) <= 256 &&
                                (depth | value_depth) % 8 == 0;
      CHECK((backward.loop == Loop::hopper) == suits_hopper || problem.queries < 2048);
      for (const GradientPass& pass : backward.passes) {
        CHECK(pass.shared_bytes <= (pass.rows > 64 ? gpu.shared_bytes : consumer_shared_bytes));
      }
    }
  }
}

TEST(only_few_queries_split_their_keys) {
  for (const GpuProperties& gpu : {h100, a100, rtx_4090}) {
    CHECK(fastest_plan(plain_attention(1, 128, 128, DType::bfloat16), gpu).splits > 1);
    CHECK(fastest_plan(plain_attention(2048, 128, 128, DType::bfloat16), gpu).splits == 1);
  }
}

TEST(only_a_call_that_may_vary_adds_to_shared_sums) {
  for (const GpuProperties& gpu : {h100, a100, rtx_4090}) {
    auto problem = backward_of(plain_attention(2048, 128, 128, DType::bfloat16));
    CHECK(fastest_plan(problem, gpu).passes.at(0).sums_queries);
    problem.deterministic = true;
    for (const GradientPlan& plan : candidate_plans(problem, gpu)) {
      CHECK(std::ranges::none_of(plan.passes, &GradientPass::sums_queries));
    }
  }
}

TEST(a_few_key_heads_split_their_steps) {
  auto problem = backward_of(plain_attention(2048, 128, 128, DType::bfloat16));
  CHECK(fastest_plan(problem, h100).splits == 1);
  problem.forward.batch = problem.forward.key_heads = 1;
  CHECK(fastest_plan(problem, h100).splits > 1);
}

TEST(no_backward_plan_rounds_the_sums_of_no_queries) {
  using Problem = detail::AttentionProblem;
  for (const auto axis : {&Problem::batch, &Problem::query_heads, &Problem::queries}) {
    for (const bool is_packed : {false, true}) {
      Problem p = plain_attention(9, 64, 64, DType::bfloat16);
      p.*axis = 0;
      if (is_packed) p.q_offsets.data = p.kv_offsets.data = p.q.data;
      for (const GradientPlan& plan : candidate_plans(backward_of(p), h100)) {
        for (const KernelSource& source : kernel_sources(backward_of(p), plan, h100)) {
          CHECK(!contains(source.text, "RoundQuerySums<"));
        }
      }
    }
  }
}
