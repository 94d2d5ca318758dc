// The checks of the 8-bit operators, and the problems that they state.

#include <vector>

#include "check.h"
#include "ops/scaled_mm.h"
#include "wootz/error.h"

namespace wootz::test {
namespace {

using enum DType;

/// Valid calls of both operators, for a test to spoil.
struct Call {
  std::vector<float> memory = std::vector<float>(1 << 16, 1.0F);
  std::vector<std::int32_t> integers = {0, 2};
  View a{&memory[0], float8_e4m3fn, {2, 130}};
  View b{&memory[1024], float8_e4m3fn, {3, 130, 200}};
  std::optional<View> a_scales = View{&memory[30'000], float32, {2, 2}};
  View b_scales{&memory[31'000], float32, {3, 2, 2}};
  View out{&memory[32'000], float32, {2, 2, 200}};
  View x{&memory[40'000], float32, {2, 130}};
  ScaledMmOptions options{.rhs_indices = ConstView{integers.data(), int32, {2}}};
  QuantizeFp8Options block;
};

using Spoil = void (*)(Call&);

template <class Kind>
void check_refusal(const std::string& start, Spoil spoil, Spoil run) {
  Call call;
  spoil(call);
  const std::string message = thrown_message<Kind>([&] { run(call); });
  if (!message.starts_with(start)) fail(message);
  CHECK(call.memory == Call().memory);
}

template <class Kind = ValueError>
void product_refuses(const std::string& start, Spoil spoil) {
  check_refusal<Kind>("scaled_mm: " + start, spoil, [](Call& c) {
    scaled_mm(c.a, c.b, c.a_scales, c.b_scales, c.out, c.options);
  });
}

template <class Kind = ValueError>
void quantize_refuses(const std::string& start, Spoil spoil) {
  check_refusal<Kind>("quantize_fp8: " + start, spoil,
                      [](Call& c) { quantize_fp8(c.x, c.a, c.a_scales.value(), c.block); });
}

/// Arrays that are far apart, and never read.
View far_array(int place, DType dtype, const Dims& shape, const Dims& strides = {}) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return {reinterpret_cast<void*>(std::uintptr_t{1} << (26 + place)), dtype, shape, strides};
}

/// Of tokens with 256 channels, and one weight.
detail::ScaledProblem tokens_problem(const Dims& a, const Dims& a_scales, const Dims& out) {
  return detail::scaled_problem(far_array(0, float8_e4m3fn, a),
                                far_array(1, float8_e4m3fn, {256, 8}),
                                far_array(2, float32, a_scales), far_array(3, float32, {2, 1}),
                                far_array(4, bfloat16, out), {})
      .value();
}

detail::QuantizedProblem weights_problem(const Dims& strides, const Dims& scales) {
  return detail::scaled_weights_problem(
             far_array(0, bfloat16, {4, 5, 300}), far_array(1, float8_e4m3fn, {300, 200}, strides),
             far_array(2, float32, scales), far_array(3, bfloat16, {4, 5, 200}), {})
      .value();
}

TEST(scaled_types_are_checked) {
  product_refuses<TypeError>("a has type float32; pass float8_e4m3fn codes",
                             [](Call& c) { c.a = c.x; });
  product_refuses<TypeError>("a has type float8_e4m3fn, but a_scales is missing",
                             [](Call& c) { c.a_scales.reset(); });
  product_refuses<TypeError>("b has type uint8; pass", [](Call& c) { c.b.dtype = uint8; });
  product_refuses<TypeError>("b_scales has type int32; cast",
                             [](Call& c) { c.b_scales.dtype = int32; });
  product_refuses<TypeError>("out has type float8_e4m3fn",
                             [](Call& c) { c.out.dtype = float8_e4m3fn; });
  product_refuses<TypeError>("c has type float8_e4m3fn", [](Call& c) { c.options.c = c.a; });
}

TEST(scales_that_fit_no_rule_get_a_list_of_shapes) {
  product_refuses(
      "b has shape (3, 130, 200) and b_scales has shape (130, 2); the scales must be a scalar, or "
      "end in (1, 1), (1, 2), (1, 200), (2, 1), (2, 2) or (2, 200)",
      [](Call& c) {
        c.b_scales.shape = {130, 2};
      });
  product_refuses(
      "a has shape (2, 130) and a_scales has shape (2,); the scales must be a scalar, or end in "
      "(1, 1), (1, 2), (2, 1) or (2, 2)",
      [](Call& c) { c.a_scales->shape = {2}; });
  product_refuses(
      "b has shape (3, 130, 200) and b_scales has shape (2, 2, 2); the batch axes of the scales "
      "must broadcast to (3,)",
      [](Call& c) {
        c.b_scales.shape = {2, 2, 2};
      });
}

TEST(scaled_operands_are_checked) {
  product_refuses("a is a scalar", [](Call& c) { c.a.shape = {}; });
  product_refuses("a has shape (2, 129) and b has shape (3, 130, 200); the 129 columns",
                  [](Call& c) {
                    c.a.shape = {2, 129};
                  });
  product_refuses("a has shape (2, 1, 130) and b has shape (3, 130, 200); their batch axes",
                  [](Call& c) {
                    c.a.shape = {2, 1, 130};
                    c.a_scales->shape = {};
                    c.options = {};
                  });
  product_refuses("a is on cpu but b_scales is on",
                  [](Call& c) { c.b_scales.device.kind = Device::Kind::cuda; });
  product_refuses("out has shape (2, 200)", [](Call& c) { c.out.shape = {2, 200}; });
  product_refuses("out overlaps a ", [](Call& c) { c.a.data = c.out.data; });
  product_refuses("out overlaps b ", [](Call& c) { c.out.data = c.b.data; });
  product_refuses("out overlaps a_scales", [](Call& c) { c.a_scales->data = c.out.data; });
  product_refuses("out overlaps b_scales", [](Call& c) { c.b_scales.data = c.out.data; });
  product_refuses<IndexError>("rhs_indices holds 3, but b has 3 matrices",
                              [](Call& c) { c.integers[1] = 3; });
}

TEST(quantize_fp8_is_checked) {
  quantize_refuses<TypeError>("x has type int32", [](Call& c) { c.x.dtype = int32; });
  quantize_refuses<TypeError>("codes has type uint8", [](Call& c) { c.a.dtype = uint8; });
  quantize_refuses<TypeError>("scales has type float16",
                              [](Call& c) { c.a_scales->dtype = float16; });
  quantize_refuses("x has shape (130,); it needs", [](Call& c) { c.x.shape = {130}; });
  quantize_refuses("block has an extent of 0", [](Call& c) { c.block.block_rows = 0; });
  quantize_refuses("block has an extent of 64", [](Call& c) { c.block.block_columns = 64; });
  quantize_refuses("scales has shape (2, 2), but the result has shape (1, 2)",
                   [](Call& c) { c.block.block_rows.reset(); });
  quantize_refuses("codes overlaps x", [](Call& c) { c.a.data = c.x.data; });
  quantize_refuses("scales overlaps codes", [](Call& c) { c.a_scales->data = c.a.data; });
}

TEST(scaled_tokens_of_one_weight_become_one_product) {
  for (const Dims& scales : {Dims{4, 5, 2}, Dims{4, 5, 1}, Dims{}}) {
    const auto problem = tokens_problem({4, 5, 256}, scales, {4, 5, 8});
    CHECK(problem.product.gemm.batch.empty() && problem.a.batch.empty());
    CHECK(problem.product.gemm.m == 20 && problem.a.rows == 20);
  }
  const auto single = tokens_problem({4, 1, 256}, {4, 1, 2}, {4, 1, 8});
  CHECK(single.a.rows == 4 && single.a.group_rows == 1 && single.a.scales.row_stride == 2);
  const auto blocks = tokens_problem({4, 256, 256}, {4, 2, 2}, {4, 256, 8});
  CHECK(blocks.a.rows == 1024 && blocks.a.group_rows == 128);
}

TEST(scaled_batches_stay_where_their_scales_do_not_continue) {
  CHECK(tokens_problem({4, 5, 256}, {4, 1, 1}, {4, 5, 8}).product.gemm.batch == Dims{4});
  CHECK(tokens_problem({4, 200, 256}, {4, 2, 2}, {4, 200, 8}).product.gemm.batch == Dims{4});
  const auto partly = tokens_problem({3, 4, 5, 256}, {4, 5, 2}, {3, 4, 5, 8});
  CHECK(partly.product.gemm.batch == Dims{3} && partly.a.batch == Dims{3} && partly.a.rows == 20);
}

TEST(scaled_weights_run_along_their_contiguous_axis) {
  const auto along_k = weights_problem({1, 300}, {3, 2});
  CHECK(along_k.packs_k && along_k.weights.rows == 200 && along_k.weights.group_rows == 128);
  CHECK(along_k.product.gemm.m == 20);
  const auto along_n = weights_problem({200, 1}, {3, 2});
  CHECK(!along_n.packs_k && along_n.weights.rows == 300 && along_n.weights.scales.row_stride == 2);
  const auto per_column = weights_problem({200, 1}, {1, 200});
  CHECK(per_column.packs_k && per_column.weights.group_rows == 1);
  CHECK(per_column.weights.scales.column_stride == 0);
}

}  // namespace
}  // namespace wootz::test
