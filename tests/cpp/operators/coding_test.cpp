// quantize and dequantize, bit for bit.

#include <algorithm>
#include <cmath>

#include "check.h"
#include "operators/coded_arrays.h"
#include "operators/gemm_case.h"

namespace wootz::test {
namespace {

using enum DType;

/// The nearest finite value of `of` below the code `count`, with the sign of `x`. Ties go to even.
double nearest_value(double x, Index count, const auto& of) {
  Index best = 0;
  for (Index code = 1; code < count; ++code) {
    const double gain = std::abs(of(best) - std::abs(x)) - std::abs(of(code) - std::abs(x));
    if (gain > 0 || (gain == 0 && code % 2 == 0)) best = code;
  }
  return std::copysign(of(best), x);
}

void encode_affine(std::span<const double> group, const CodedLayouts& layouts,
                   std::vector<DecodedWeight>& result) {
  const auto low = static_cast<float>(std::ranges::min(group));
  const auto high = static_cast<float>(std::ranges::max(group));
  const auto levels = static_cast<float>((1 << layouts.format.bits) - 1);
  const bool edge_is_low = std::abs(low) > std::abs(high);
  const float edge = edge_is_low ? low : high;
  float scale = std::max((high - low) / levels, 1e-7F) * (edge_is_low ? 1.0F : -1.0F);
  const float steps = std::nearbyint(edge / scale);
  const float bias = steps != 0 ? edge : 0;
  if (steps != 0) scale = edge / steps;
  for (const double w : group) {
    result.push_back(
        {std::clamp(std::nearbyint((static_cast<float>(w) - bias) / scale), 0.0F, levels),
         round_to(layouts.scales.dtype, scale), round_to(layouts.biases->dtype, bias), 1});
  }
}

void encode_floats(std::span<const double> group, const WeightFormat& format, double factor,
                   std::vector<DecodedWeight>& result) {
  const auto largest = static_cast<float>(
      std::abs(std::ranges::max(group, {}, [](double x) { return std::abs(x); })));
  const double wanted = largest / (format.bits == 8 ? 448.0F : 6.0F);
  double scale = largest == 0 ? 1 : 0x1p-127;
  while (scale < wanted) scale *= 2;
  if (format.mode == QuantizationMode::nvfp4) {
    scale = nearest_value(wanted / factor, 127, [&](Index i) { return scale_value(format, i); });
  }
  for (const double w : group) {
    const double x = scale == 0 ? 0 : static_cast<float>(w / (scale * factor));
    const double code = nearest_value(x, format.bits == 8 ? 127 : 8,
                                      [&](Index i) { return code_value(format, i); });
    result.push_back({code, scale, 0, factor});
  }
}

/// Groups of very different sizes, of one sign, of one value, of zeros, and full of ties.
std::vector<double> varied_weights(Random& random, Index count, int group) {
  std::vector<double> values;
  while (std::ssize(values) < count) {
    const Index kind = random.between(0, 9);
    const double size = std::ldexp(1.0, static_cast<int>(random.between(-12, 6)));
    const double level = kind < 2 ? 3 * random.real() : 0;
    for (int i = 0; i < group; ++i) {
      const double noise = kind == 3 ? random.between(-24, 24) / 4.0 : random.real();
      values.push_back(size * (level + (kind == 1 || kind == 2 ? 0 : noise)));
    }
  }
  return values;
}

void check_quantize(Random& random, const Layout& plain, const CodedLayouts& layouts) {
  const WeightFormat& format = layouts.format;
  const Array w(plain, varied_weights(random, element_count(plain.shape), format.group));
  CodedArrays out(layouts);
  // Factors that are powers of two leave the order of the operations open.
  std::vector<double> global(element_count(layouts.global_array.value_or(Layout{}).shape));
  for (double& value : global) value = 2688 * random.pick({0.03125, 0.25, 4.0});
  out.set_global_scales(global);
  CHECK(quantize_shape(w, out.quantization()).w == layouts.w.shape);
  quantize(w, out.outputs(), out.quantization());

  const std::vector<double> values = w.values();
  const std::vector<DecodedWeight> results = out.decoded();
  std::vector<DecodedWeight> expected;
  for (std::size_t first = 0; first < values.size(); first += format.group) {
    const std::span group(&values[first], format.group);
    format.is_affine() ? encode_affine(group, layouts, expected)
                       : encode_floats(group, format, results[first].factor, expected);
  }
  const auto text = [](const DecodedWeight& x) {
    return std::to_string(x.code) + " * " + std::to_string(x.scale) + " + " +
           std::to_string(x.bias);
  };
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const auto& [code, scale, bias, factor] = results[i];
    if (code == expected[i].code && scale == expected[i].scale && bias == expected[i].bias)
      continue;
    fail("weight " + std::to_string(i) + " is " + text(results[i]) + ", not " + text(expected[i]) +
         describe("input", plain) + describe(layouts));
  }
}

void check_dequantized(const CodedArrays& weights, const Layout& plain, const std::string& label) {
  Array out(plain);
  out.fill(4096);
  dequantize(weights.inputs(), out, weights.quantization());
  const std::vector<double> results = out.values();
  const std::vector<DecodedWeight> expected = weights.decoded();
  CHECK(results.size() == expected.size());
  for (std::size_t i = 0; i < results.size(); ++i) {
    const auto& [code, scale, bias, factor] = expected[i];
    const double value = expected[i].value();
    // The float32 steps may be fused or not, and a factor has roundings of its own.
    const double slack = bias == 0 && factor == 1 && round_to(float32, value) == value
                             ? 0
                             : 0x1p-22 * (std::abs(code * scale) + std::abs(bias)) * factor;
    if (std::isnan(value) ? std::isnan(results[i])
                          : round_to(plain.dtype, value - slack) <= results[i] &&
                                results[i] <= round_to(plain.dtype, value + slack)) {
      continue;
    }
    fail("weight " + std::to_string(i) + " is " + std::to_string(results[i]) + ", not " +
         std::to_string(value) + describe("out", plain) + label);
  }
}

void check_dequantize(Random& random, const Layout& plain, const CodedLayouts& layouts) {
  CodedArrays weights(layouts);
  weights.randomize(random, false);
  CHECK(dequantize_shape(weights.inputs(), weights.quantization()) == plain.shape);
  check_dequantized(weights, plain, describe(layouts));
}

using CodingCheck = void (*)(Random&, const Layout& plain, const CodedLayouts&);

void check_every_format(CodingCheck check) {
  Random random(1);
  for (const WeightFormat& format : on_gpu() ? sample_weight_formats() : all_weight_formats()) {
    for (const DType dtype : {bfloat16, float16, float32}) {
      if (on_gpu() && dtype != bfloat16 && format.bits != 4) continue;
      const Dims shape{7, Index{19} * format.group};
      check(random, {dtype, shape, {}, 64}, dense_coded_layouts(format, shape, dtype));
    }
  }
}

void check_any_layouts(CodingCheck check, bool reads_plain) {
  for (int seed = 0; seed < (on_gpu() ? 12 : 200); ++seed) {
    Random random(seed);
    const WeightFormat format = random_weight_format(random);
    Dims shape;
    while (shape.size() < 2 && random.one_in(2)) shape.push_back(random.between(1, 3));
    shape.push_back(random.between(0, 9));
    shape.push_back(random.pick({0, 1, 2, 3, 5, 41}) * Index{format.group});
    const DType dtype = random.pick({float32, float16, bfloat16});
    const Layout plain = random_layout(random, dtype, shape, reads_plain);
    check(random, plain, random_coded_layouts(random, format, shape, dtype, !reads_plain));
  }
}

TEST(quantize_gives_exact_bits_in_every_format) { check_every_format(check_quantize); }
TEST(quantize_takes_any_layouts) { check_any_layouts(check_quantize, true); }
TEST(dequantize_matches_in_every_format) { check_every_format(check_dequantize); }
TEST(dequantize_takes_any_layouts) { check_any_layouts(check_dequantize, false); }

TEST(quantize_reads_every_second_row) {
  Random random(2);
  const Dims shape{5, 128};
  check_quantize(random, {bfloat16, shape, {256, 1}},
                 dense_coded_layouts(affine_format(4, 64), shape, bfloat16));
}

TEST(quantize_keeps_a_nan_in_its_own_group) {
  for (const WeightFormat& format :
       {affine_format(4, 64), mxfp4_format, mxfp8_format, nvfp4_format}) {
    const Dims shape{format.group, 2 * Index{format.group}};
    std::vector<double> values(element_count(shape), 0.75);
    for (Index row = 0; row < shape[0]; ++row) values[row * shape[1] + row] = NAN;
    const CodedArrays out(dense_coded_layouts(format, shape, bfloat16));
    quantize(Array({bfloat16, shape}, values), out.outputs(), out.quantization());
    const std::vector<DecodedWeight> results = out.decoded();
    for (std::size_t i = 0; i < results.size(); ++i) {
      CHECK(std::isnan(results[i].value()) == (i / format.group % 2 == 0));
    }
  }
}

TEST(dequantize_knows_every_float_code_and_scale) {
  for (const WeightFormat& format : {mxfp4_format, mxfp8_format, nvfp4_format}) {
    const Dims shape{256, 256};
    CodedArrays weights(dense_coded_layouts(format, shape, float32));
    std::vector<Index> codes(element_count(shape));
    std::vector<Index> bytes(codes.size() / format.group);
    for (std::size_t i = 0; i < codes.size(); ++i) codes[i] = i % (1 << format.bits);
    for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = i * format.group / 256;
    weights.w.set_integers(pack_codes(codes, format.bits));
    weights.scales.set_integers(bytes);
    check_dequantized(weights, {float32, shape}, "\n  the row is the scale's byte");
  }
}

}  // namespace
}  // namespace wootz::test
