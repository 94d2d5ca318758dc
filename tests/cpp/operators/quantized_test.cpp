// A GPU compiles a kernel for each new format, type and layout, so there the tests take samples.

#include <cmath>

#include "check.h"
#include "operators/quantized_case.h"

namespace wootz::test {
namespace {

using enum DType;

std::vector<WeightFormat> tested_formats() {
  return on_gpu() ? sample_weight_formats() : all_weight_formats();
}

/// Both ragged against every tile. The packed extent is an odd number of groups.
GemmSize ragged_size(Index m, const WeightFormat& format, bool transpose) {
  const Index packed = ((on_gpu() ? 640 : 256) / format.group | 1) * format.group;
  const Index other = on_gpu() ? 200 : 43;
  return transpose ? GemmSize{m, other, packed} : GemmSize{m, packed, other};
}

void check_exact_and_rounded(Random& random, QuantizedCase call) {
  check_case(random, call);
  call.is_exact = true;
  if (call.weights.format.is_affine()) check_case(random, call);
}

void check_formats(std::initializer_list<Index> rows, DType dtype, bool transpose) {
  Random random(1);
  for (const WeightFormat& format : tested_formats()) {
    for (const Index m : rows) {
      check_exact_and_rounded(random, dense_quantized_case(ragged_size(m, format, transpose), dtype,
                                                           format, transpose));
    }
  }
}

/// The product of ones and weights whose codes, scales and biases are each the same.
std::vector<double> times_ones(const GemmSize& size, const WeightFormat& format, bool transpose,
                               Index code, double scale, double bias = 0) {
  const auto& [m, n, k, batch] = size;
  CodedArrays weights(dense_coded_layouts(format, transpose ? Dims{n, k} : Dims{k, n}, bfloat16));
  weights.w.set_integers(pack_codes(std::vector(n * k, code), format.bits));
  if (format.is_affine()) {
    weights.scales.fill(scale);
    weights.biases->fill(bias);
  } else {
    weights.scales.set_integers(std::vector(n * k / format.group, static_cast<Index>(scale)));
  }
  Array x({bfloat16, {m, k}});
  x.fill(1);
  Array out({bfloat16, {m, n}, {}, 64});
  out.fill(-1);
  quantized_matmul(x, weights.inputs(), out, {transpose, weights.quantization()});
  return out.values();
}

TEST(quantized_formats_match_with_few_rows) { check_formats({1, 7}, bfloat16, true); }
TEST(quantized_formats_match_with_many_rows) { check_formats({150}, bfloat16, true); }
TEST(quantized_formats_match_without_transpose) { check_formats({2, 70}, bfloat16, false); }
TEST(quantized_formats_match_in_float16) { check_formats({3, 70}, float16, true); }
TEST(quantized_formats_match_in_float32) { check_formats({3, 70}, float32, true); }

TEST(quantized_other_types_match_without_transpose) {
  Random random(2);
  for (const DType dtype : {float16, float32}) {
    for (const WeightFormat& format : {affine_format(4, 32), affine_format(6, 128), nvfp4_format}) {
      for (const Index m : {1, 40}) {
        check_case(random,
                   dense_quantized_case(ragged_size(m, format, false), dtype, format, false));
      }
    }
  }
}

TEST(quantized_row_counts_match) {
  Random random(3);
  for (const Index m : {1, 2, 3, 4, 5, 6, 8, 9, 12, 13, 16, 17, 24, 25, 33, 64, 65, 129, 300}) {
    for (const bool transpose : {true, false}) {
      const WeightFormat format = affine_format(4, 64);
      check_exact_and_rounded(random, dense_quantized_case(ragged_size(m, format, transpose),
                                                           bfloat16, format, transpose));
    }
  }
}

TEST(quantized_deep_products_match) {
  Random random(4);
  for (const WeightFormat& format : {affine_format(4, 128), affine_format(3, 32), mxfp4_format}) {
    for (const GemmSize& size : {GemmSize{1, 5, 33 * 1024 + 128}, {11, 3, 8320}, {40, 9, 2432}}) {
      QuantizedCase call = dense_quantized_case(size, bfloat16, format);
      call.is_exact = true;
      check_case(random, call);
    }
  }
  check_case(random, dense_quantized_case({2, 64, 3001}, bfloat16, affine_format(4, 32), false));
}

TEST(quantized_words_may_lie_transposed) {
  Random random(12);
  for (const Index m : {1, 40}) {
    QuantizedCase call = dense_quantized_case({m, 50, 1152}, bfloat16, affine_format(4, 128));
    CodedLayouts& weights = call.weights;
    weights.w.strides = weights.scales.strides = weights.biases->strides = {1, 50};
    check_exact_and_rounded(random, call);
  }
}

TEST(quantized_scales_may_have_another_type) {
  Random random(5);
  for (const DType dtype : {float32, float16}) {
    for (const Index m : {2, 70}) {
      QuantizedCase call = dense_quantized_case({m, 72, 256}, bfloat16, affine_format(4, 128));
      call.weights.scales.dtype = dtype;
      call.weights.biases->dtype = float32;
      check_exact_and_rounded(random, call);
    }
  }
}

TEST(quantized_batches_broadcast_with_their_global_scales) {
  Random random(6);
  for (const Dims& x_batch : {Dims{}, Dims{2, 1}, Dims{2, 3}}) {
    for (const Index n : {1, 40}) {
      QuantizedCase call = dense_quantized_case({3, n, 80, {2, 3}}, bfloat16, nvfp4_format);
      call.product.gemm.a = {bfloat16, joined(x_batch, {3, 80})};
      call.weights.global_array = Layout{float32, {3}};
      check_case(random, call);
    }
  }
}

TEST(quantized_products_add_c_and_activate) {
  Random random(7);
  for (const Index m : {2, 70}) {
    QuantizedCase call = dense_quantized_case({m, 72, 128}, bfloat16, affine_format(4, 64));
    GemmCase& gemm = call.product.gemm;
    gemm.c = Layout{bfloat16, {72}};
    gemm.options.activation = Activation::gelu_tanh;
    check_case(random, call);
    gemm.c = gemm.out;
    gemm.out_is_c = true;
    check_case(random, call);
  }
}

TEST(quantized_empty_sums_keep_their_epilogue) {
  Random random(8);
  for (const bool transpose : {true, false}) {
    QuantizedCase call = dense_quantized_case({2, 64, 0}, float32, affine_format(4, 64), transpose);
    call.product.gemm.c = Layout{float32, {64}};
    check_case(random, call);
    check_case(random, dense_quantized_case({0, 64, 64}, float32, mxfp4_format, transpose));
    check_case(random, dense_quantized_case({2, 0, 64}, float32, mxfp4_format, transpose));
  }
  check_case(random, quantized_expert_case({3, 2, 8, 0, {0, 2, -1, 1}, bfloat16, 'T', false, true},
                                           mxfp4_format));
}

TEST(quantized_vector_has_no_row_axis) {
  CodedArrays weights(dense_coded_layouts(affine_format(4, 64), {2, 3, 64}, bfloat16));
  weights.w.set_integers(pack_codes(std::vector<Index>(6 * Index{64}, 1), 4));
  weights.scales.set({1, 2, 3, 4, 5, 6});
  weights.biases->fill(0);
  Array x({bfloat16, {64}});
  x.fill(0.5);
  const Array out({bfloat16, {2, 3}, {}, 64});
  CHECK(quantized_matmul_shape(x, weights.inputs()) == Dims{2, 3});
  quantized_matmul(x, weights.inputs(), out);
  CHECK(out.values() == std::vector<double>{32, 64, 96, 128, 160, 192});
}

TEST(quantized_edge_cases_of_other_libraries) {
  for (const Index m : {1, 40}) {
    CHECK(times_ones({m, 160, 2048}, affine_format(4, 32), false, 3, 0.5, -1) ==
          std::vector<double>(m * 160, 1024));
    CHECK(times_ones({m, 3, 1024}, mxfp4_format, true, 2, 128) == std::vector<double>(m * 3, 2048));
    CHECK(times_ones({m, 1, 32}, mxfp4_format, true, 2, 134) == std::vector<double>(m, 32 * 128));
    for (const bool transpose : {true, false}) {
      CHECK(std::isnan(times_ones({m, 32, 32}, mxfp4_format, transpose, 2, 255).back()));
      CHECK(std::isnan(times_ones({m, 32, 32}, mxfp8_format, transpose, 0xFF, 127).back()));
      CHECK(std::isnan(times_ones({m, 32, 32}, nvfp4_format, transpose, 2, 0x7F).back()));
    }
  }
}

TEST(quantized_products_keep_infinities_and_nans_of_x) {
  for (int seed = 0; seed < 24; ++seed) {
    Random random(seed);
    const WeightFormat format = seed % 4 < 2 ? affine_format(4, 64) : mxfp4_format;
    QuantizedCase call = dense_quantized_case({seed % 2 == 0 ? 3 : 40, 24, 192}, bfloat16, format);
    call.product.gemm.has_special_values = true;
    check_case(random, call);
  }
}

TEST(quantized_experts_match) {
  Random random(9);
  const Index n = on_gpu() ? 320 : 64;
  for (const WeightFormat& format : {affine_format(4, 64), affine_format(8, 32), mxfp4_format}) {
    for (const Index tokens : {1, 16, on_gpu() ? 600 : 90}) {
      ExpertLayer layer{8, 2, n, 192, random_routes(random, 2 * tokens, 8)};
      layer.is_second = tokens == 16;
      check_exact_and_rounded(random, quantized_expert_case(layer, format));
    }
  }
}

TEST(quantized_experts_match_with_biases_and_without_transpose) {
  Random random(10);
  for (const Index routes : {4, 300}) {
    ExpertLayer layer{5, 2, 96, 80, random_routes(random, routes, 5)};
    layer.routes[1] = -1;
    layer.has_bias = true;
    for (const char order : {'T', 'N'}) {
      layer.weight_order = order;
      QuantizedCase call = quantized_expert_case(layer, nvfp4_format);
      call.weights.global_array = Layout{float32, {5}};
      check_case(random, call);
    }
  }
}

TEST(quantized_experts_notice_an_index_out_of_range) {
  Random random(11);
  check_case(random, quantized_expert_case({4, 1, 40, 64, {0, -1, 4}}, affine_format(4, 64)));
}

TEST(quantized_random_cases_match) {
  for (int seed = 0; seed < (on_gpu() ? 24 : 400); ++seed) {
    Random random(seed);
    PreparedQuantized(random, random_quantized_case(random, 1'000'000))
        .check(run_quantized, "seed " + std::to_string(seed));
  }
}

}  // namespace
}  // namespace wootz::test
