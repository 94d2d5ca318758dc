// A GPU compiles a kernel for each new kind of scale, type and layout, so there the tests take
// samples.

#include <cmath>

#include "check.h"
#include "operators/scaled_case.h"

namespace wootz::test {
namespace {

using enum DType;
using OptionalScale = std::optional<ScaleKind>;

constexpr OptionalScale unscaled = std::nullopt;
constexpr Index code_of_one = 0x38;

void check_scaled(Random& random, ScaledCase call) {
  check_case(random, call);
  call.is_exact = true;
  check_case(random, call);
}

Array& filled_with_ones(Array& codes) {
  codes.set_integers(std::vector(element_count(ConstView(codes).shape), code_of_one));
  return codes;
}

/// The float32 product of ones, in 8 bits or not, and `b`.
std::vector<double> ones_times(Index m, bool is_coded, const ConstView& b,
                               const ConstView& scales) {
  Array a({is_coded ? float8_e4m3fn : bfloat16, {m, b.shape[0]}});
  is_coded ? void(filled_with_ones(a)) : a.fill(1);
  const Array one({float32, {}}, {1});
  Array out({float32, {m, b.shape[1]}, {}, 64});
  out.fill(-1);
  scaled_mm(a, b, is_coded ? std::optional(ConstView(one)) : std::nullopt, scales, out);
  return out.values();
}

TEST(scaled_kinds_of_a_match) {
  Random random(1);
  for (const ScaleKind a : scale_kinds) {
    for (const Index m : {3, 150})
      check_scaled(random, dense_scaled_case({m, 136, 400}, a, per_block));
  }
}

TEST(scaled_kinds_of_b_match) {
  Random random(2);
  for (const ScaleKind b : scale_kinds) {
    for (const Index m : {3, 150})
      check_scaled(random, dense_scaled_case({m, 264, 400}, per_group, b));
  }
  check_scaled(random, dense_scaled_case({150, 264, 400}, per_tensor, per_tensor));
  check_scaled(random, dense_scaled_case({150, 264, 400}, per_line, per_line));
}

TEST(scaled_weights_match_with_every_kind) {
  Random random(3);
  for (const ScaleKind b : scale_kinds) {
    for (const Index m : {1, 7, 70})
      check_scaled(random, dense_scaled_case({m, 264, 400}, unscaled, b));
  }
}

TEST(scaled_weights_match_in_other_types_and_orders) {
  Random random(4);
  for (const Index m : {2, 70}) {
    for (const DType dtype : {float16, float32}) {
      check_scaled(random, dense_scaled_case({m, 264, 400}, unscaled, per_block, "NT", dtype));
    }
    for (const ScaleKind b : {per_tensor, per_line, per_block}) {
      check_scaled(random, dense_scaled_case({m, 272, 400}, unscaled, b, "NN"));
    }
  }
}

TEST(scaled_codes_match_in_every_order) {
  Random random(5);
  for (const char* order : {"NN", "TN", "TT"}) {
    for (const Index m : {2, 144}) {
      check_scaled(random, dense_scaled_case({m, 272, 300}, per_group, per_block, order));
      check_scaled(random, dense_scaled_case({m, 272, 300}, per_line, per_line, order));
    }
  }
}

TEST(scaled_ragged_sizes_match) {
  Random random(6);
  for (const GemmSize& size : {GemmSize{1, 1, 1},
                               {1, 129, 127},
                               {5, 3, 129},
                               {25, 127, 31},
                               {129, 1, 257},
                               {131, 257, 385}}) {
    for (const OptionalScale a : {OptionalScale(per_group), unscaled}) {
      check_scaled(random, dense_scaled_case(size, a, per_block));
      if (on_gpu()) continue;
      for (const ScaleKind b : {per_block, per_group}) {
        check_scaled(random, dense_scaled_case(size, a, b, "NN"));
      }
    }
  }
}

TEST(scaled_row_counts_match) {
  Random random(7);
  for (const Index m : {1, 2, 4, 5, 8, 9, 16, 17, 24, 25, 64, 65, 128, 129, 300}) {
    check_scaled(random, dense_scaled_case({m, 136, 384}, per_group, per_block));
    check_scaled(random, dense_scaled_case({m, 136, 384}, unscaled, per_block));
  }
}

TEST(scaled_deep_products_match_with_widely_differing_scales) {
  Random random(8);
  for (const GemmSize& size : {GemmSize{1, 8, 33 * 1024 + 48}, {11, 8, 8336}, {72, 24, 16384}}) {
    for (const OptionalScale a : {OptionalScale(per_group), unscaled}) {
      ScaledCase call = dense_scaled_case(size, a, per_group);
      call.product.gemm.out.dtype = float32;
      call.scale_spread = 40;
      check_scaled(random, call);
    }
  }
}

TEST(scales_may_lie_transposed_and_have_16_bits) {
  Random random(9);
  for (const Index m : {2, 70}) {
    ScaledCase call = dense_scaled_case({m, 264, 512}, per_group, per_block);
    call.a->scales.strides = {1, m + 2};
    call.b.scales.strides = {1, 4};
    check_scaled(random, call);
    call.a->scales.dtype = float16;
    call.b.scales.dtype = bfloat16;
    check_case(random, call);
  }
}

TEST(scaled_batches_broadcast_with_their_scales) {
  Random random(10);
  for (const Index m : {1, 3, 128}) {
    for (const ScaleKind a : {per_tensor, per_group, per_block}) {
      for (const Dims& b_batch : {Dims{}, Dims{3}, Dims{2, 1}}) {
        if (on_gpu() && a.outer != 1 && !b_batch.empty()) continue;
        GemmCase gemm = dense_case({m, 24, 144, {2, 3}}, bfloat16, "NT");
        gemm.b = dense_case({m, 24, 144, b_batch}, bfloat16, "NT").b;
        ScaledCase call = scaled_case({gemm}, a, per_block);
        check_case(random, call);
        call.a->scales.shape[0] = 1;
        check_case(random, call);
      }
    }
  }
}

TEST(scaled_products_add_c_and_activate) {
  Random random(11);
  for (const Index m : {2, 70}) {
    ScaledCase call = dense_scaled_case({m, 72, 256}, per_group, per_block);
    GemmCase& gemm = call.product.gemm;
    gemm.c = Layout{bfloat16, {72}};
    gemm.options.activation = Activation::gelu_tanh;
    check_case(random, call);
    gemm.c = gemm.out;
    gemm.out_is_c = true;
    check_case(random, call);
  }
}

TEST(scaled_empty_sums_keep_their_epilogue) {
  Random random(12);
  for (const OptionalScale a : {OptionalScale(per_group), unscaled}) {
    ScaledCase call = dense_scaled_case({2, 64, 0}, a, per_block);
    call.product.gemm.c = Layout{float32, {64}};
    check_case(random, call);
    check_case(random, dense_scaled_case({0, 64, 64}, a, per_block));
    check_case(random, dense_scaled_case({2, 0, 64}, a, per_line));
    check_case(random,
               scaled_case(expert_case({3, 2, 8, 0, {0, 2, -1, 1}, bfloat16, 'T', false, true}), a,
                           per_block));
    check_case(random, scaled_case(expert_case({0, 1, 8, 16, {-1, -1}}), a, per_block));
  }
}

TEST(scaled_vectors_have_no_axis_in_the_result) {
  Array vector({float8_e4m3fn, {130}});
  Array matrix({float8_e4m3fn, {130, 130}});
  filled_with_ones(vector);
  filled_with_ones(matrix);
  const Array along_k({float32, {2}}, {0.5, 3});
  const Array whole({float32, {1}}, {2});
  const Array line({float32, {130}, {}, 64});
  const Array scalar({float32, {}, {}, 64});
  scaled_mm(vector, matrix, along_k, whole, line);
  CHECK(line.values() == std::vector<double>(130, 140));
  scaled_mm(matrix, vector, Array({float32, {}}, {1}), along_k, line);
  CHECK(line.values() == std::vector<double>(130, 70));
  scaled_mm(vector, vector, along_k, along_k, scalar);
  CHECK(scalar.values() == std::vector<double>{50});
}

TEST(scaled_nan_codes_spoil_only_their_lines) {
  for (int seed = 0; seed < 16; ++seed) {
    Random random(seed);
    ScaledCase call =
        dense_scaled_case({seed % 2 == 0 ? 5 : 70, 136, 400},
                          seed % 4 < 2 ? OptionalScale(per_group) : unscaled, per_block);
    call.has_nan_codes = true;
    check_case(random, call);
  }
}

TEST(scales_are_not_rounded_to_powers_of_two) {
  Array b({float8_e4m3fn, {256, 8}, {1, 256}});
  for (const Index m : {1, 70}) {
    for (const bool is_coded : {true, false}) {
      CHECK(ones_times(m, is_coded, filled_with_ones(b), Array({float32, {2, 1}}, {0.75, 1.25})) ==
            std::vector<double>(m * 8, 256));
    }
  }
}

TEST(scaled_weight_may_be_cut_inside_a_block) {
  Array fused({float8_e4m3fn, {128, 320}, {1, 128}});
  // The part starts within the second block, so each of its columns gets that block's scale.
  std::vector<double> scales(160, 3);
  std::fill_n(scales.begin(), 96, 2);
  ConstView part = filled_with_ones(fused);
  part.data = static_cast<const char*>(part.data) + Index{160} * 128;
  part.shape = {128, 160};
  for (const bool is_coded : {true, false}) {
    const auto whole = ones_times(1, is_coded, fused, Array({float32, {1, 3}}, {1, 2, 3}));
    const auto results = ones_times(1, is_coded, part, Array({float32, {1, 160}}, scales));
    CHECK(std::equal(results.begin(), results.end(), whole.begin() + 160));
    for (Index i = 0; i < 160; ++i) CHECK(results[i] == (i < 96 ? 256 : 384));
  }
}

TEST(scaled_experts_match) {
  Random random(13);
  for (const OptionalScale a : {OptionalScale(per_group), unscaled}) {
    for (const Index tokens : {1, 16, on_gpu() ? 600 : 90}) {
      ExpertLayer layer{8, 2, 264, 384, random_routes(random, 2 * tokens, 8)};
      layer.is_second = tokens == 16;
      check_scaled(random, scaled_case(expert_case(layer), a, per_block));
    }
  }
}

TEST(scaled_experts_match_with_biases_and_dropped_routes) {
  Random random(14);
  for (const Index routes : {4, 300}) {
    ExpertLayer layer{5, 2, 144, 208, random_routes(random, routes, 5)};
    layer.routes[1] = -1;
    layer.has_bias = true;
    for (const char order : {'T', 'N'}) {
      layer.weight_order = order;
      check_scaled(random, scaled_case(expert_case(layer), per_line, per_line));
      check_scaled(random, scaled_case(expert_case(layer), per_tensor, per_block));
    }
  }
}

TEST(scaled_experts_notice_an_index_out_of_range) {
  Random random(15);
  for (const OptionalScale a : {OptionalScale(per_group), unscaled}) {
    check_case(random, scaled_case(expert_case({4, 1, 40, 64, {0, -1, 4}}), a, per_block));
  }
}

TEST(scaled_random_cases_match) {
  for (int seed = 0; seed < (on_gpu() ? 20 : 500); ++seed) {
    Random random(seed);
    PreparedScaled(random, random_scaled_case(random, 2'000'000))
        .check(run_scaled_mm, "seed " + std::to_string(seed));
  }
}

}  // namespace
}  // namespace wootz::test
