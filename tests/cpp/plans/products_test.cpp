// The cost model picks few of its candidates at sizes that a test can afford, so these run them
// all.

#include "check.h"
#include "cuda/matmul/plan.h"
#include "ops/matmul.h"
#include "plans/every_plan.h"

namespace wootz::test {
namespace {

using enum DType;

constexpr auto check_product = check_plans<PreparedCase, GemmCase>;

GemmCase with_c(GemmCase call, const Layout& c, const AddmmOptions& options) {
  call.c = c;
  call.options = options;
  return call;
}

TEST(aligned_tiles_and_their_edges) {
  check_product(dense_case({264, 296, 328}, bfloat16, "NT"));
  check_product(dense_case({136, 328, 264, {2}}, float16, "TN"));
}

TEST(tiles_that_fit_a_few_hundred_rows) {
  check_product(with_c(dense_case({203, 424, 3200}, bfloat16, "NN"), {bfloat16, {424}}, {}));
}

TEST(tiles_for_a_few_rows_on_a_large_matrix) {
  check_product(with_c(dense_case({5, 1416, 3016}, bfloat16, "NT"), {bfloat16, {1416}}, {}));
  check_product(dense_case({27, 1416, 3016}, float16, "NN"));
}

TEST(deep_products_in_large_clusters) {
  const GemmCase call = dense_case({264, 280, 3656}, float16, "NT");
  check_product(with_c(call, call.out, {.alpha = 0.5F, .beta = 2, .activation = Activation::silu}));
}

TEST(deep_tf32_in_large_clusters) {
  GemmCase call = dense_case({136, 264, 3780, {2}}, float32, "NN");
  call.options.precision = Precision::tf32;
  check_product(call);
}

TEST(odd_sizes_and_addresses) {
  GemmCase call = dense_case({131, 267, 261}, bfloat16, "NT");
  call.a.guard = call.out.guard = 67;
  check_product(call);
  check_product(dense_case({259, 133, 75}, bfloat16, "TN"));
}

TEST(blocks_take_several_tiles_with_a_full_c) {
  const GemmCase call = dense_case({8, 136, 72, {420}}, bfloat16, "NT");
  check_product(call);
  check_product(with_c(call, call.out, {.alpha = 0.5F, .beta = 2}));
}

TEST(blocks_take_many_tiles_of_one_small_weight) {
  check_product(dense_case({150'000, 24, 24}, bfloat16, "NT"));
  check_product(dense_case({70'000, 136, 72}, float16, "NN"));
  GemmCase call = dense_case({40, 392, 104, {300}}, bfloat16, "NN");
  call.a.shape = {40, 104};
  call.a.strides = {104, 1};
  check_product(call);
}

TEST(results_whose_columns_are_contiguous) {
  GemmCase call = dense_case({264, 203, 136, {2}}, float16, "NT");
  call.out.strides = {264 * 203, 1, 264};
  check_product(call);
}

TEST(c_may_be_the_output) {
  GemmCase call = dense_case({136, 264, 264}, bfloat16, "NT");
  call.out_is_c = true;
  check_product(with_c(call, call.out, {.alpha = 0.5F, .beta = 2}));
}

TEST(bias_and_activation) {
  check_product(with_c(dense_case({136, 264, 264}, bfloat16, "NT"), {bfloat16, {264}},
                       {.activation = Activation::gelu_tanh}));
}

TEST(few_rows_and_few_columns) {
  check_product(dense_case({5, 520, 1096}, bfloat16, "NN"));
  check_product(dense_case({333, 1, 4099}, bfloat16, "NT"));
  check_product(dense_case({3, 5, 7, {1000}}, bfloat16, "NT"));
}

// Without guard bands, the sanitizer sees any access past an array.
TEST(small_arrays_end_their_allocations) {
  GemmCase call = dense_case({8, 8, 8}, bfloat16, "NT");
  call.a.guard = call.b.guard = call.out.guard = 0;
  check_product(call);
  call = dense_case({131, 133, 67}, bfloat16, "NT");
  call.a.guard = call.b.guard = call.out.guard = 0;
  check_product(call);
}

TEST(float32_and_tf32) {
  check_product(dense_case({133, 139, 261}, float32, "NN"));
  check_product(dense_case({72, 136, 136, {140}}, float32, "NT"));
  const GemmCase call = dense_case({136, 264, 200}, float32, "NT");
  check_product(with_c(call, call.out, {.precision = Precision::tf32}));
}

TEST(tf32_with_b_through_registers) {
  const GemmCase call = dense_case({264, 200, 136, {3}}, float32, "NN");
  check_product(with_c(call, call.out, {.precision = Precision::tf32}));
}

TEST(float32_with_a_short_k) {
  check_product(dense_case({1100, 3, 5, {3}}, float32, "NN"));
  check_product(dense_case({7, 1100, 1}, float32, "TN"));
  const GemmCase call = dense_case({133, 267, 47}, float32, "TT");
  check_product(with_c(call, call.out, {.alpha = 0.5F, .beta = 2, .activation = Activation::silu}));
}

TEST(batch_invariant_plans_give_the_same_bits) {
  using namespace detail::cuda;
  for (const DType dtype : {bfloat16, float16, float32}) {
    Random random(1);
    GemmCase call = dense_case({dtype == bfloat16 ? 136 : 24, 264, 1096}, dtype, "NT");
    call.out.dtype = float32;
    Operands arrays(random, call);
    auto problem = detail::gemm_problem(nullptr, arrays.a, arrays.b, arrays.out, {});
    if (!problem) fail("the problem is empty");
    problem->batch_invariant = true;
    const auto plans = candidate_plans(*problem, gpu_properties(0));
    CHECK(plans.size() > 3);
    std::vector<double> first;
    for (const MatmulPlan& plan : plans) {
      arrays.reset_out();
      LoadedPlan(*problem, plan, Device::cuda()).launch(*problem, {});
      if (first.empty()) first = arrays.out.values();
      if (arrays.out.values() != first)
        fail(to_string(plan) + " differs from " + to_string(plans[0]));
    }
  }
}

TEST(random_layouts_types_and_epilogues) {
  for (int seed = 0; seed < 10; ++seed) {
    Random random(seed);
    GemmSize size = random_size(random, 30'000'000);
    size.m += seed % 2 * 128;  // Only then may operands be repacked.
    size.n += seed % 2 * 128;
    check_product(random_case(random, size));
  }
}

}  // namespace
}  // namespace wootz::test
