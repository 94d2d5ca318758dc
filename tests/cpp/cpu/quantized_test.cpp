// Plans of quantized products for every kind of kernel, and AMX's results on a processor with it.

#include "cpu/quantized.h"

#include "check.h"
#include "cpu/kernel_shapes.h"
#include "cpu/plan.h"
#include "operators/quantized_case.h"
#include "operators/scaled_case.h"
#include "ops/quantized.h"
#include "ops/scaled_mm.h"

namespace wootz::test {
namespace {

using namespace detail::cpu;

constexpr Machine with_pairs{{"avx512_bf16", &float_shapes, &pair_shapes}, true, 1 << 20, 16};
constexpr Machine with_squares{
    {"amx", &float_shapes, &pair_shapes, &square_shapes}, false, 2 << 20, 16};

Plan coded_plan(const Machine& machine, Extents size, int group, bool packs_k, int workers = 16) {
  const detail::CodedMatrices weights{.bits = 4, .group = group, .words = {.column_stride = 1}};
  return plan_coded({.m = size.m,
                     .n = size.n,
                     .k = size.k,
                     .a = {nullptr, DType::bfloat16, size.k, 1},
                     .b = {nullptr, DType::bfloat16},
                     .out = {nullptr, DType::bfloat16, size.n, 1}},
                    {weights, packs_k, {}}, machine, workers, true);
}

TEST(coded_plans_never_cut_a_group) {
  Random random(0);
  for (int i = 0; i < 3000; ++i) {
    const int group = random.pick({16, 32, 64, 128});
    const bool packs_k = random.one_in(2);
    const Index m = random.between(1, random.pick({4, 30, 3000}));
    const Index packed = group * random.between(1, random.pick({5, 400}));
    const Index other = random.between(1, random.pick({40, 9000}));
    const Plan plan = coded_plan(random.one_in(2) ? with_pairs : with_squares,
                                 packs_k ? Extents{m, other, packed} : Extents{m, packed, other},
                                 group, packs_k, static_cast<int>(random.between(1, 16)));
    const Index block = plan.workspace.block_words * plan.kernels->word_depth;
    const bool is_skinny = plan.main_loop == stand_in_loop;
    CHECK(plan.transposes == (packs_k && !is_skinny));
    CHECK(packs_k ? plan.tile.k % group == 0 && block % group == 0 : plan.tile.n % group == 0);
    if (!packs_k || !is_skinny) continue;
    CHECK(block <= most_dot_codes && plan.tile.k % (16 * plan.kernels->word_depth) == 0);
  }
}

TEST(coded_plans_take_dots_for_few_rows_and_amx_for_many) {
  CHECK(coded_plan(with_squares, {2, 5000, 3072}, 64, true).main_loop == stand_in_loop);
  CHECK(coded_plan(with_squares, {32, 5000, 3072}, 64, true).kernels == &square_shapes);
  CHECK(coded_plan(with_squares, {200, 5120, 3000}, 64, false).kernels == &square_shapes);
}

TEST(amx_matches_on_quantized_weights) {
  const Machine machine{available_isas().back(), false, 2 << 20, 1};
  if (machine.isa.amx_kernels == nullptr) throw Skip("the processor has no AMX");
  const auto run = [&](const auto&... arguments) {
    quantized_matmul(detail::quantized_problem(arguments...).value(), machine);
  };
  Random random(0);
  for (const WeightFormat& format : sample_weight_formats()) {
    const Index packed = Index{1152 / format.group | 1} * format.group;
    check_case(random, dense_quantized_case({47, 81, packed}, DType::bfloat16, format), run);
    check_case(random, dense_quantized_case({47, packed, 81}, DType::bfloat16, format, false), run);
  }
}

TEST(amx_matches_on_scaled_weights) {
  const Machine machine{available_isas().back(), false, 2 << 20, 1};
  if (machine.isa.amx_kernels == nullptr) throw Skip("the processor has no AMX");
  const auto run = [&](auto& a, auto& b, auto& /*a_scales*/, const auto&... arguments) {
    quantized_matmul(detail::scaled_weights_problem(a, b, arguments...).value(), machine);
  };
  Random random(0);
  for (const ScaleKind kind : scale_kinds) {
    for (const char* order : {"NT", "NN"}) {
      check_case(random, dense_scaled_case({47, 145, 1157}, std::nullopt, kind, order), run);
    }
  }
}

}  // namespace
}  // namespace wootz::test
