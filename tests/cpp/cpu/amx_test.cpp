// Plans for AMX on any processor, and its results on one that has it.

#include <cmath>

#include "check.h"
#include "cpu/attention_plan.h"
#include "cpu/conv.h"
#include "cpu/gemm.h"
#include "cpu/kernel_shapes.h"
#include "cpu/plan.h"
#include "operators/conv_case.h"
#include "operators/gemm_case.h"
#include "ops/matmul.h"

namespace wootz::test {
namespace {

using namespace detail::cpu;

Plan plan_with_amx(Index m, Index n, Index k, DType b_dtype = DType::bfloat16) {
  const Machine machine{{"amx", &float_shapes, nullptr, &square_shapes}, false, 2 << 20, 16};
  return plan_gemm({.m = m,
                    .n = n,
                    .k = k,
                    .a = {nullptr, DType::bfloat16, k, 1},
                    .b = {nullptr, b_dtype, 1, k},
                    .out = {nullptr, DType::bfloat16, n, 1}},
                   machine);
}

TEST(amx_takes_large_bfloat16_products_on_every_thread) {
  for (const auto& [m, n, k] :
       {Extents{3000, 3000, 3000}, {900, 1100, 700}, {20, 9000, 4000}, {300, 300, 1 << 17}}) {
    const Plan plan = plan_with_amx(m, n, k);
    CHECK(plan.kernels == &square_shapes && plan.workers == 16);
    CHECK(plan.workspace.words() <= 2 << 20);
  }
}

TEST(amx_leaves_small_skinny_and_mixed_products_to_vectors) {
  CHECK(plan_with_amx(16, 16, 16).kernels == &float_shapes);
  CHECK(plan_with_amx(4, 5000, 3000).kernels == &float_shapes);
  CHECK(plan_with_amx(5000, 4, 3000).kernels == &float_shapes);
  CHECK(plan_with_amx(500, 500, 500, DType::float16).kernels == &float_shapes);
}

TEST(amx_takes_the_windows_of_a_few_filters) {
  const Machine machine{{"amx", &float_shapes, nullptr, &square_shapes}, false, 2 << 20, 16};
  const detail::GemmProblem problem{.m = 5000,
                                    .n = 3,
                                    .k = 900,
                                    .a = {nullptr, DType::bfloat16, 0, 1},
                                    .b = {nullptr, DType::bfloat16, 1, 900},
                                    .out = {nullptr, DType::bfloat16, 3, 1}};
  CHECK(plan_packed(problem, {.a = true}, machine, 16, true).kernels == &square_shapes);
}

TEST(amx_takes_bfloat16_attention_that_packs_its_keys) {
  const Machine machine{{"amx", &float_shapes, nullptr, &square_shapes}, false, 2 << 20, 16};
  const auto kernels_for = [&](int queries, DType dtype, bool batch_invariant = false) {
    detail::AttentionProblem problem{.batch = 2,
                                     .query_heads = 4,
                                     .key_heads = 4,
                                     .queries = queries,
                                     .keys = 900,
                                     .depth = 64,
                                     .value_depth = 64};
    problem.q = problem.k = problem.v = {.dtype = dtype, .column_stride = 1};
    problem.batch_invariant = batch_invariant;
    return plan_attention(problem, machine).kernels;
  };
  CHECK(kernels_for(300, DType::bfloat16) == &square_shapes);
  CHECK(kernels_for(300, DType::float16) == &float_shapes);
  CHECK(kernels_for(1, DType::bfloat16) == &float_shapes);
  CHECK(kernels_for(1, DType::bfloat16, true) == &square_shapes);
}

Machine machine_with_amx() {
  const Isa isa = available_isas().back();
  if (isa.amx_kernels == nullptr) throw Skip("the processor has no AMX");
  return {isa, false, 2 << 20, 1};
}

// Rows of whole lines are read in place, and the deeper sizes take several blocks.
TEST(amx_matches_at_the_edges_of_its_squares) {
  const Machine machine = machine_with_amx();
  Random random(0);
  for (const char* order : {"NN", "NT", "TN", "TT"}) {
    for (const GemmSize& size :
         {GemmSize{48, 65, 96}, {33, 47, 131}, {80, 49, 1120}, {65, 144, 1059}, {32, 160, 2048}}) {
      check_case(random, dense_case(size, DType::bfloat16, order), [&](const auto&... arguments) {
        gemm(detail::gemm_problem(arguments...).value(), machine);
      });
    }
  }
}

// Windows of whole cache lines are read in place where they meet no padding.
TEST(amx_matches_on_convolutions_with_a_bias) {
  const Machine machine = machine_with_amx();
  Random random(0);
  const std::vector<ConvCase> layers{
      {.batch = 2, .size = {5, 99}, .channels = 32, .filters = 40, .taps = {3}, .padding = {1}},
      {.size = {301}, .channels = 160, .filters = 16, .taps = {7}, .stride = {2}, .dilation = {3}},
      {.size = {3, 4, 67}, .channels = 64, .filters = 66, .taps = {2}, .groups = 2, .flip = true},
      {.size = {9, 11}, .channels = 48, .filters = 48, .taps = {3}, .padding = {1}, .groups = 3}};
  for (ConvCase call : layers) {
    call.has_bias = call.has_nans = true;
    check_case(random, call, [&](auto& input, auto& weight, auto& out, auto& options) {
      convolve(conv_problem(detail::conv_call(input, weight, options), out).value(), machine);
    });
  }
}

TEST(amx_does_not_multiply_what_an_earlier_call_packed) {
  const Machine machine = machine_with_amx();
  const auto fill_and_multiply = [&](Index k, double value) {
    constexpr Index side = 64;
    const std::vector<double> values(side * k, value);
    const Array a({DType::bfloat16, {side, k}}, values);
    const Array b({DType::bfloat16, {k, side}}, values);
    const Array out({DType::float32, {side, side}});
    gemm(detail::gemm_problem(nullptr, a, b, out, {}).value(), machine);
    return out.values();
  };
  for (const Index k : {97, 98, 127}) {
    fill_and_multiply(128, NAN);
    for (const double result : fill_and_multiply(k, 1)) CHECK(result == k);
  }
}

}  // namespace
}  // namespace wootz::test
