// What holds for every plan of attention, whatever the cost model prefers.

#include "check.h"
#include "cuda/attention/plan.h"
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
    }
  }
}

TEST(only_few_queries_split_their_keys) {
  for (const GpuProperties& gpu : {h100, a100, rtx_4090}) {
    CHECK(fastest_plan(plain_attention(1, 128, 128, DType::bfloat16), gpu).splits > 1);
    CHECK(fastest_plan(plain_attention(2048, 128, 128, DType::bfloat16), gpu).splits == 1);
  }
}
