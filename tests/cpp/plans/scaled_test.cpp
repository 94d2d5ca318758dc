// Every plan of scaled_mm, chosen or not.

#include "check.h"
#include "plans/every_plan.h"

namespace wootz::test {
namespace {

constexpr auto check_scaled = check_plans<PreparedScaled, ScaledCase>;

TEST(scaled_plans_of_blocks) {
  ScaledCase call = dense_scaled_case({400, 584, 1296}, per_group, per_block);
  call.is_exact = true;
  check_scaled(call);
}

TEST(scaled_plans_of_lines_with_a_bias) {
  ScaledCase call = dense_scaled_case({200, 264, 400}, per_line, per_line);
  call.product.gemm.c = Layout{DType::bfloat16, {264}};
  check_scaled(call);
}

TEST(scaled_plans_of_a_few_rows_and_a_long_k) {
  check_scaled(dense_scaled_case({21, 168, 2448}, per_group, per_block));
  check_scaled(dense_scaled_case({21, 168, 2448}, per_line, per_line));
  check_scaled(dense_scaled_case({21, 168, 2448}, per_block, per_group));
}

TEST(scaled_plans_of_groups_on_both_sides) {
  check_scaled(dense_scaled_case({130, 200, 272, {40}}, per_block, per_group));
}

TEST(scaled_plans_of_operands_in_the_other_order) {
  check_scaled(dense_scaled_case({70, 133, 301}, per_group, per_block, "TN"));
}

TEST(scaled_plans_of_experts) {
  Random random(1);
  for (const Index count : {6, 900}) {
    std::vector<Index> routes = random_routes(random, count, 5);
    routes[1] = -1;
    check_scaled(scaled_case(expert_case({5, 2, 328, 656, routes}), per_group, per_block));
  }
}

TEST(scaled_plans_of_weights_alone) {
  check_scaled(dense_scaled_case({40, 328, 1168}, std::nullopt, per_block));
  check_scaled(dense_scaled_case({9, 336, 1096}, std::nullopt, per_block, "NN"));
  check_scaled(dense_scaled_case({3, 131, 301}, std::nullopt, per_line, "NN"));
}

}  // namespace
}  // namespace wootz::test
