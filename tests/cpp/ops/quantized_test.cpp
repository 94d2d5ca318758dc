// The checks of the quantized operators, and the problems that they state.

#include "ops/quantized.h"

#include <cmath>
#include <vector>

#include "check.h"
#include "wootz/error.h"

namespace wootz::test {
namespace {

using enum DType;
using enum QuantizationMode;

/// Valid calls of all four operators, for a test to spoil.
struct Call {
  std::vector<float> memory = std::vector<float>(1024, 1.0F);
  std::vector<std::int32_t> integers = {0, 2};
  View x{&memory[0], float32, {2, 64}};
  View w{&memory[128], uint32, {3, 2, 8}};
  View scales{&memory[192], float32, {3, 2, 1}};
  std::optional<View> biases = View{&memory[208], float32, {3, 2, 1}};
  View out{&memory[256], float32, {2, 2, 2}};
  View plain{&memory[512], float32, {3, 2, 64}};
  GatherQmmOptions options{.rhs_indices = ConstView{integers.data(), int32, {2}}};
  Quantization& format = options.quantization;

  ConstQuantizedView weights() const { return {w, scales, biases}; }
  void use_nvfp4() {
    format.mode = nvfp4;
    scales = {scales.data, uint8, {3, 2, 4}};
    biases.reset();
  }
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
void gather_refuses(const std::string& start, Spoil spoil) {
  check_refusal<Kind>("gather_qmm: " + start, spoil,
                      [](Call& c) { gather_qmm(c.x, c.weights(), c.out, c.options); });
}

template <class Kind = ValueError>
void quantize_refuses(const std::string& start, Spoil spoil) {
  check_refusal<Kind>("quantize: " + start, spoil, [](Call& c) {
    quantize(c.plain, {c.w, c.scales, c.biases}, c.format);
  });
}

template <class Kind = ValueError>
void dequantize_refuses(const std::string& start, Spoil spoil) {
  check_refusal<Kind>("dequantize: " + start, spoil,
                      [](Call& c) { dequantize(c.weights(), c.plain, c.format); });
}

template <class Kind = ValueError>
void all_refuse(const std::string& start, Spoil spoil) {
  gather_refuses<Kind>(start, spoil);
  quantize_refuses<Kind>(start, spoil);
  dequantize_refuses<Kind>(start, spoil);
}

TEST(quantized_formats_are_checked) {
  all_refuse("bits is 7; mode affine takes 2, 3, 4, 5, 6 or 8", [](Call& c) { c.format.bits = 7; });
  all_refuse("group_size is 0; mode affine takes 32, 64 or 128",
             [](Call& c) { c.format.group_size = 0; });
  all_refuse("bits is 8; mode mxfp4 takes 4", [](Call& c) { c.format = {32, 8, mxfp4}; });
  all_refuse("mode is 9", [](Call& c) { c.format.mode = static_cast<QuantizationMode>(9); });
  all_refuse("global_scale is given in mode affine", [](Call& c) { c.format.global_scale = 1.0F; });
  all_refuse("global_scale is nan", [](Call& c) { c.format = {16, 4, nvfp4, NAN}; });
  all_refuse("global_scale has shape (2,), which does not broadcast", [](Call& c) {
    c.use_nvfp4();
    c.format.global_scale = ConstView{c.x.data, float32, {2}};
  });
  all_refuse<TypeError>("global_scale has type float16; cast it to float32", [](Call& c) {
    c.use_nvfp4();
    c.format.global_scale = ConstView{c.x.data, float16};
  });
}

TEST(quantized_arrays_are_checked) {
  all_refuse<TypeError>("w has type uint8; packed weights", [](Call& c) { c.w.dtype = uint8; });
  all_refuse<TypeError>("scales has type uint8; cast it", [](Call& c) { c.scales.dtype = uint8; });
  all_refuse<TypeError>("biases has type int32", [](Call& c) { c.biases->dtype = int32; });
  all_refuse("biases is missing", [](Call& c) { c.biases.reset(); });
  all_refuse("biases is given in mode mxfp8", [](Call& c) { c.format.mode = mxfp8; });
  all_refuse<TypeError>("scales has type float32; mode mxfp4 takes their bytes", [](Call& c) {
    c.format.mode = mxfp4;
    c.biases.reset();
  });
  gather_refuses("x is on cpu but scales is on cuda:0",
                 [](Call& c) { c.scales.device = Device::cuda(); });
  gather_refuses("w has shape (8,); it needs at least two axes", [](Call& c) { c.w.shape = {8}; });
  gather_refuses("w has shape (3, 2, 8), but mode affine with 3 bits and groups of 64 needs rows",
                 [](Call& c) { c.format.bits = 3; });
  gather_refuses(
      "w has shape (3, 2, 8) and scales has shape (3, 2, 1), but mode affine with 4 bits and "
      "groups of 32 needs scales of shape (3, 2, 2)",
      [](Call& c) { c.format.group_size = 32; });
  gather_refuses("scales has shape (3, 2, 1) and biases has shape (2, 1)", [](Call& c) {
    c.biases->shape = {2, 1};
  });
  dequantize_refuses("a row of w is too large", [](Call& c) {
    c.w.shape = {0, std::int64_t{1} << 62};
  });
}

TEST(quantized_products_are_checked) {
  gather_refuses<TypeError>("x has type int32", [](Call& c) { c.x.dtype = int32; });
  gather_refuses("x is a scalar", [](Call& c) { c.x.shape = {}; });
  gather_refuses(
      "x has shape (2, 32) and w has shape (3, 2, 8); the 32 columns of x must match "
      "the 64 codes in a row of w",
      [](Call& c) {
        c.x.shape = {2, 32};
      });
  gather_refuses(
      "x has shape (2, 64) and w has shape (3, 2, 8); the 64 columns of x must match "
      "the 2 rows of w",
      [](Call& c) { c.options.transpose = false; });
  gather_refuses("x has shape (2, 1, 64) and w has shape (3, 2, 8); their batch axes", [](Call& c) {
    c.x.shape = {2, 1, 64};
    c.options.rhs_indices.reset();
  });
  gather_refuses("c_indices is given without c",
                 [](Call& c) { c.options.c_indices = c.options.rhs_indices; });
  gather_refuses("out has shape (2, 2)", [](Call& c) { c.out.shape = {2, 2}; });
  gather_refuses("out overlaps x", [](Call& c) { c.out.data = c.x.data; });
  gather_refuses("out overlaps w", [](Call& c) { c.out.data = c.w.data; });
  gather_refuses("out overlaps biases", [](Call& c) { c.out.data = c.biases->data; });
  gather_refuses<IndexError>("rhs_indices holds 3, but w has 3 matrices",
                             [](Call& c) { c.integers[1] = 3; });
  check_refusal<ValueError>(
      "quantized_matmul: out has shape (2, 2, 2), but the result has shape (3, 2, 2)", [](Call&) {},
      [](Call& c) { quantized_matmul(c.x, c.weights(), c.out); });
}

TEST(quantize_and_dequantize_check_their_outputs) {
  quantize_refuses("w has shape (3, 2, 40), whose last axis is not whole groups of 64",
                   [](Call& c) {
                     c.plain.shape = {3, 2, 40};
                   });
  quantize_refuses("out.w has shape (3, 2, 8), but the result has shape (3, 2, 4)",
                   [](Call& c) { c.format.bits = 2; });
  quantize_refuses("out.w overlaps w", [](Call& c) { c.w.data = c.plain.data; });
  quantize_refuses("out.biases overlaps out.scales", [](Call& c) { c.biases = c.scales; });
  quantize_refuses("out.scales, with shape", [](Call& c) { c.scales.strides = {0, 1, 1}; });
  dequantize_refuses("out has shape (6, 64)", [](Call& c) { c.plain.shape = {6, 64}; });
  dequantize_refuses("out overlaps scales", [](Call& c) { c.plain.data = c.scales.data; });
}

TEST(quantized_batches_fold_into_rows_but_never_into_columns) {
  Call c;
  c.x.shape = {2, 1, 1, 64};
  c.w.shape = {3, 1, 8};
  c.scales.shape = c.biases->shape = {3, 1, 1};
  c.out.shape = {2, 3, 1, 1};
  const auto problem = detail::quantized_problem(c.x, c.weights(), c.out, QuantizedMatmulOptions{});
  const detail::GemmProblem& gemm = problem->product.gemm;
  CHECK(gemm.m == 2 && gemm.n == 1 && gemm.batch == Dims{3} && gemm.b.batch_strides == Dims{1});
}

TEST(quantized_problems_have_one_type_for_words_and_for_each_kind_of_scale) {
  Call c;
  c.use_nvfp4();
  c.w.dtype = int32;
  c.format.global_scale = ConstView{c.x.data, float32, {3}};
  const auto coded = detail::dequantize_problem(c.weights(), c.plain, c.format)->coded;
  CHECK(coded.words.dtype == uint32 && coded.scales.dtype == float8_e4m3fn);
  CHECK(coded.factor == 1.0F / 2688 && coded.factors.batch_strides == Dims{1});
}

}  // namespace
}  // namespace wootz::test
