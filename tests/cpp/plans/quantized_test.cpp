// Every plan of quantized_matmul and gather_qmm, chosen or not.

#include "check.h"
#include "plans/every_plan.h"

namespace wootz::test {
namespace {

using enum DType;

constexpr auto check_quantized = check_plans<PreparedQuantized, QuantizedCase>;

std::vector<Index> with_gaps(Index count, Index experts) {
  Random random(1);
  std::vector<Index> routes = random_routes(random, count, experts);
  for (Index i = 1; i < count; i += 11) routes[i] = -1;
  routes[count / 2] = experts;
  return routes;
}

TEST(quantized_plans_of_four_bits) {
  QuantizedCase call = dense_quantized_case({300, 584, 1216}, bfloat16, affine_format(4, 64));
  call.is_exact = true;
  check_quantized(call);
}

TEST(quantized_plans_without_transpose) {
  check_quantized(dense_quantized_case({150, 352, 1096}, float16, mxfp4_format, false));
}

TEST(quantized_plans_of_odd_widths) {
  check_quantized(dense_quantized_case({40, 200, 1152}, bfloat16, affine_format(3, 32)));
  check_quantized(dense_quantized_case({3, 384, 1096}, float16, affine_format(6, 128), false));
}

TEST(quantized_plans_of_eight_bits_with_a_bias) {
  QuantizedCase call = dense_quantized_case({20, 197, 1152}, float16, affine_format(8, 128));
  call.weights.scales.dtype = float32;
  call.product.gemm.c = Layout{float16, {197}};
  call.product.gemm.options.activation = Activation::silu;
  check_quantized(call);
}

TEST(quantized_plans_of_blocks_that_take_several_tiles) {
  check_quantized(dense_quantized_case({2, 136, 96, {420}}, bfloat16, mxfp8_format));
}

TEST(quantized_plans_of_a_few_rows) {
  for (const WeightFormat& format : {affine_format(4, 32), affine_format(5, 32), nvfp4_format}) {
    QuantizedCase call = dense_quantized_case({7, 43, 8864, {2}}, bfloat16, format);
    call.product.gemm.c = call.product.gemm.out;
    check_quantized(call);
  }
}

TEST(quantized_plans_of_many_routes) {
  check_quantized(quantized_expert_case({5, 2, 328, 320, with_gaps(900, 5)}, mxfp4_format));
}

TEST(quantized_plans_of_few_routes_with_biases) {
  ExpertLayer layer{5, 2, 136, 1088, with_gaps(6, 5)};
  layer.has_bias = true;
  QuantizedCase call = quantized_expert_case(layer, nvfp4_format);
  call.weights.global_array = Layout{float32, {5}};
  check_quantized(call);
}

TEST(quantized_plans_in_float32) {
  check_quantized(dense_quantized_case({40, 136, 672}, float32, affine_format(5, 32)));
  QuantizedCase call =
      quantized_expert_case({3, 2, 96, 100, with_gaps(90, 3), float32, 'N'}, nvfp4_format);
  call.product.gemm.options.precision = Precision::tf32;
  check_quantized(call);
}

}  // namespace
}  // namespace wootz::test
