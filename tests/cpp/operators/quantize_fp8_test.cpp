// Every back end must give the bits of the definition, which is worked out here a value at a time.

#include <algorithm>
#include <cmath>

#include "check.h"
#include "operators/coded_arrays.h"
#include "operators/gemm_case.h"
#include "wootz/scaled_mm.h"

namespace wootz::test {
namespace {

using enum DType;

constexpr std::nullopt_t whole_axis = std::nullopt;
constexpr QuantizeFp8Options fp8_blocks[] = {
    {1, 128}, {128, 128},        {128, 1},          {1, whole_axis},         {whole_axis, 1},
    {1, 1},   {128, whole_axis}, {whole_axis, 128}, {whole_axis, whole_axis}};

struct Fp8Results {
  std::vector<Index> codes;
  std::vector<double> scales;
};

Index nearest_e4m3(float x) {
  static const std::vector<double> midpoints = [] {
    std::vector<double> values(0x7E);
    for (Index code = 0; code < 0x7E; ++code) {
      values[code] = (code_value(mxfp8_format, code) + code_value(mxfp8_format, code + 1)) / 2;
    }
    return values;
  }();
  Index code = std::ranges::lower_bound(midpoints, std::abs(x)) - midpoints.begin();
  if (code % 2 == 1 && midpoints[code] == std::abs(x)) ++code;
  return std::signbit(x) ? code | 0x80 : code;
}

Fp8Results defined_fp8(const Array& x, const QuantizeFp8Options& block) {
  const Dims shape = ConstView(x).shape;
  const std::vector<double> values = x.values();
  const Index rows = shape[shape.size() - 2];
  const Index columns = shape[shape.size() - 1];
  const Index height = block.block_rows.value_or(rows);
  const Index width = block.block_columns.value_or(columns);
  const auto block_of = [&](Index i) {
    const Index band =
        i / columns / rows * ((rows + height - 1) / height) + i / columns % rows / height;
    return band * ((columns + width - 1) / width) + i % columns / width;
  };
  Fp8Results results;
  if (!values.empty()) results.scales.resize(block_of(std::ssize(values) - 1) + 1);
  for (Index i = 0; i < std::ssize(values); ++i) {
    double& largest = results.scales[block_of(i)];
    if (std::isfinite(values[i])) largest = std::max(largest, std::abs(values[i]));
  }
  for (double& scale : results.scales) {
    scale = scale == 0 ? 1 : std::max(static_cast<float>(scale) / 448, 0x1p-126F);
  }
  for (Index i = 0; i < std::ssize(values); ++i) {
    const auto value = static_cast<float>(values[i]);
    const float factor = 1 / static_cast<float>(results.scales[block_of(i)]);
    results.codes.push_back(std::isfinite(value) ? nearest_e4m3(value * factor) : 0x7F);
  }
  return results;
}

/// With `random`, the results get any strides.
Fp8Results checked_fp8(const Array& x, const QuantizeFp8Options& block, Random* random = nullptr) {
  const auto layout = [&](DType dtype, const Dims& shape) {
    return random != nullptr ? random_layout(*random, dtype, shape, false)
                             : Layout{dtype, shape, {}, 64};
  };
  const ConstView input = x;
  const Array codes(layout(float8_e4m3fn, input.shape));
  const Array scales(layout(float32, quantize_fp8_shape(x, block)));
  quantize_fp8(x, codes, scales, block);
  Fp8Results results{codes.integers(), scales.values()};
  const Fp8Results wanted = defined_fp8(x, block);
  if (results.scales != wanted.scales || results.codes != wanted.codes) {
    fail((results.scales != wanted.scales ? "the scales differ" : "the codes differ") +
         describe("x", {input.dtype, input.shape, input.strides}) + "\n  in blocks of " +
         to_string(Dims{block.block_rows.value_or(0), block.block_columns.value_or(0)}));
  }
  return results;
}

void draw_magnitudes(Random& random, Array& x, bool has_special_values) {
  std::vector<double> values(element_count(ConstView(x).shape));
  int exponent = 0;
  for (double& value : values) {
    if (random.one_in(100)) exponent = static_cast<int>(random.between(-12, 12));
    value = std::ldexp(random.real(), exponent);
    if (has_special_values && random.one_in(50)) {
      value = random.pick<double>({NAN, INFINITY, -INFINITY, 0.0, -0.0});
    }
  }
  x.set(values);
}

TEST(fp8_blocks_give_the_defined_bits) {
  Random random(1);
  Array x({bfloat16, {2, 260, 392}});
  draw_magnitudes(random, x, true);
  for (const QuantizeFp8Options& block : fp8_blocks) checked_fp8(x, block);
}

TEST(fp8_transposed_input_gives_the_defined_bits) {
  Random random(3);
  Array x({bfloat16, {1200, 272}, {1, 1200}});
  draw_magnitudes(random, x, true);
  for (const QuantizeFp8Options& block : fp8_blocks) {
    if (!on_gpu() || block.block_columns == 128) checked_fp8(x, block);
  }
}

TEST(fp8_long_rows_and_columns_give_the_defined_bits) {
  Random random(2);
  for (const Dims& shape : {Dims{3, 70'001}, Dims{70'001, 3}, Dims{130, 2500}}) {
    Array x({float32, shape});
    draw_magnitudes(random, x, false);
    for (const QuantizeFp8Options& block : fp8_blocks) {
      if (!on_gpu() || block.block_rows != 128) checked_fp8(x, block);
    }
  }
}

TEST(fp8_codes_round_to_nearest_even) {
  // With 448 in the row the scale is 1, so these are all float16 values that the codes span.
  std::vector<double> values;
  for (std::uint16_t bits = 0; bits <= 0x5F00; ++bits) {
    values.insert(values.end(), {decode(float16, bits), -decode(float16, bits)});
  }
  const Array x({float16, {1, std::ssize(values)}}, values);
  CHECK(checked_fp8(x, {1, whole_axis}).scales == std::vector<double>{1});
  const Array ties({float32, {1, 5}}, {448, 17, 19, 0x1p-10, 0x3p-10});
  CHECK(checked_fp8(ties, {}).codes == std::vector<Index>{0x7E, 0x58, 0x5A, 0, 2});
}

TEST(fp8_block_of_zeros_gets_a_finite_scale) {
  constexpr Index block = Index{128} * 128;
  std::vector<double> values(2 * block, 448);
  std::fill_n(values.begin(), block, 0);
  const auto [codes, scales] = checked_fp8(Array({bfloat16, {256, 128}}, values), {128, 128});
  CHECK(scales == std::vector<double>{1, 1});
  for (Index i = 0; i < 2 * block; ++i) CHECK(code_value(mxfp8_format, codes[i]) == values[i]);
}

TEST(fp8_scales_stay_normal_and_skip_what_is_not_finite) {
  const Array x({float32, {4, 2}},
                {0x1p-130, -0x1p-149, 0x1.FFFFFEp127, 1, NAN, -INFINITY, INFINITY, -896});
  const auto [codes, scales] = checked_fp8(x, {});
  CHECK(codes == std::vector<Index>{0x18, 0x80, 0x7E, 0, 0x7F, 0x7F, 0x7F, 0xFE});
  CHECK(scales[0] == 0x1p-126 && scales[2] == 1 && scales[3] == 2);
}

TEST(fp8_empty_arrays_have_no_scales) {
  for (const Dims& shape : {Dims{0, 5}, Dims{5, 0}, Dims{0, 2, 2}}) {
    for (const QuantizeFp8Options& block : fp8_blocks) {
      CHECK(checked_fp8(Array({float32, shape}), block).scales.empty());
    }
  }
}

TEST(fp8_random_layouts_give_the_defined_bits) {
  for (int seed = 0; seed < (on_gpu() ? 16 : 200); ++seed) {
    Random random(seed);
    const auto extent = [&] { return random.between(1, random.pick({3, 40, 300})); };
    Dims shape{extent(), extent()};
    while (shape.size() < 4 && random.one_in(3)) shape = joined({random.between(1, 3)}, shape);
    Array x(random_layout(random, random.pick({float32, float16, bfloat16}), shape, true));
    draw_magnitudes(random, x, random.one_in(3));
    checked_fp8(x, fp8_blocks[random.between(0, std::ssize(fp8_blocks) - 1)], &random);
  }
}

}  // namespace
}  // namespace wootz::test
