#include <cmath>

#include "check.h"
#include "operators/expert_case.h"
#include "wootz/error.h"

namespace wootz::test {
namespace {

constexpr Gate gpt_oss_gate{GateLayout::interleaved, Activation::silu, 0.75F, 1.702F, 1.0F};

void check_experts(const ExpertCase& call) {
  Random random(1);
  PreparedExperts(random, call).check("a chosen case");
}

std::vector<Index> some_routes(Index count, Index experts) {
  Random random(2);
  return random_routes(random, count, experts);
}

TEST(experts_of_models_in_both_orders) {
  check_experts({5, 2, 72, 136, 72, some_routes(300, 5)});
  check_experts({4, 4, 64, 40, 64, some_routes(80, 4), gpt_oss_gate, DType::bfloat16, 'N', true});
  check_experts({3, 2, 24, 40, 24, some_routes(20, 3), {GateLayout::same, Activation::relu}});
}

TEST(experts_that_are_idle_crowded_or_many) {
  check_experts({4, 1, 16, 16, 16, sorted_routes({0, 700, 0, 1})});
  check_experts({512, 10, 16, 8, 16, some_routes(10, 512)});
  check_experts({3, 2, 16, 16, 16, std::vector<Index>(8, -1), {}, DType::bfloat16, 'T', true});
}

TEST(experts_without_tokens_columns_or_experts) {
  check_experts({3, 2, 16, 16, 16, {}, {}, DType::bfloat16, 'T', true});
  check_experts({3, 2, 0, 16, 16, some_routes(4, 3), {}, DType::bfloat16, 'T', true});
  check_experts({3, 2, 16, 0, 16, some_routes(4, 3), {}, DType::bfloat16, 'T', true});
  check_experts({3, 2, 16, 16, 0, some_routes(4, 3)});
  check_experts({0, 2, 16, 16, 16, {-1, -1}});
}

TEST(experts_out_of_range) {
  const ExpertCase call{4, 2, 16, 16, 16, {0, -1, 4, 1, 2, 3, -2, -1}};
  if (on_gpu()) return check_experts(call);
  Random random(1);
  const PreparedExperts prepared(random, call);
  const Array out({call.dtype, {4, 16}});
  const std::string message =
      thrown_message<IndexError>([&] { expert_layer(prepared.inputs(), out); });
  CHECK(message.starts_with("expert_layer: ids holds 4, but up has 4 experts"));
  CHECK(std::ranges::all_of(out.values(), [](double value) { return std::isnan(value); }));
}

}  // namespace
}  // namespace wootz::test
