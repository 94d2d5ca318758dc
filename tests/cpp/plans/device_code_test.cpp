// Every plan with a user's function. Each function does the work of an option that it replaces, so
// the usual references apply.

#include "wootz/device_code.h"

#include "check.h"
#include "plans/every_plan.h"

namespace wootz::test {
namespace {

using enum DType;

void check_epilogue(GemmCase call) {
  call.c = call.out;
  call.options = {.alpha = 0.5F, .beta = 2.0F, .activation = Activation::relu};
  Random random(1);
  PreparedCase prepared(random, call);
  prepared.visit([&](const ConstView* c, const ConstView& a, const ConstView& b, const View& out,
                     const AddmmOptions& given) {
    const DeviceFunction function{"return fmaf(beta, addend(batch, row, column), value);",
                                  {{"beta", given.beta}, {"addend", *c}}};
    AddmmOptions options = given;
    options.epilogue = &function;
    for (const auto& plan : every_plan(nullptr, a, b, out, options)) {
      prepared.check([&](const auto&...) { plan.second(nullptr, a, b, out, options); }, plan.first);
    }
  });
}

void check_score_mod(AttentionCase call) {
  const AttentionSize size = call.size;
  call.with_mask({float32, {size.batch, size.query_heads, size.queries, size.keys}},
                 [](Index query, Index key) { return static_cast<double>((query + 3 * key) % 7); });
  Random random(1);
  PreparedAttention prepared(random, call);
  prepared.visit([&](const ConstView& q, const ConstView& k, const ConstView& v, const View& out,
                     AttentionOptions options) {
    const DeviceFunction function{"return score + bias(batch, head, query, key);",
                                  {{"bias", options.mask.value()}}};
    options.mask.reset();
    options.score_mod = &function;
    for (const auto& plan : every_plan(q, k, v, out, options)) {
      prepared.check([&](const auto&...) { plan.second(q, k, v, out, options); }, plan.first);
    }
  });
}

TEST(user_epilogues_see_their_place_in_large_tiles) {
  check_epilogue(dense_case({200, 296, 328, {2}}, bfloat16, "NT"));
}

TEST(user_epilogues_see_their_place_in_transposed_plans) {
  check_epilogue(dense_case({5, 333, 520, {3}}, bfloat16, "NT"));
}

TEST(user_score_modifiers_see_their_place) {
  check_score_mod(AttentionCase({2, 4, 2, 150, 333, 128}, bfloat16).causal().with_lse());
  check_score_mod(AttentionCase({2, 4, 1, 3, 700, 64}, float32).with_lengths({700, 41}));
}

}  // namespace
}  // namespace wootz::test
