#include <cfloat>
#include <cmath>

#include "check.h"
#include "operators/gemm_case.h"

namespace wootz::test {
namespace {

using enum DType;
using Values = std::vector<double>;

/// activation(x), through an `addmm` whose product is empty.
Values through_epilogue(const Values& x, DType from, DType to, Activation activation = {}) {
  const Index n = std::ssize(x);
  const Array out({to, {1, n}});
  addmm(Array({from, {1, n}}, x), Array({float32, {1, 0}}), Array({float32, {0, n}}), out,
        {.activation = activation});
  return out.values();
}

bool same(double x, double y) { return x == y || (std::isnan(x) && std::isnan(y)); }

/// Every value of a 16-bit type, but for bfloat16 subnormals, which may be flushed.
Values all_values(DType dtype) {
  Values values;
  for (int bits = 0; bits < 0x10000; ++bits) {
    const double value = decode(dtype, bits);
    if (std::fpclassify(static_cast<float>(value)) != FP_SUBNORMAL) values.push_back(value);
  }
  return values;
}

TEST(every_half_precision_value_is_read_exactly) {
  for (const DType dtype : {float16, bfloat16}) {
    const Values values = all_values(dtype);
    const Values results = through_epilogue(values, dtype, float32);
    CHECK(std::equal(values.begin(), values.end(), results.begin(), same));
  }
}

TEST(results_round_to_nearest_even) {
  for (const DType dtype : {float16, bfloat16}) {
    Values values{FLT_MAX, -FLT_MAX, 1e-30F};
    for (const double value : all_values(dtype)) {
      if (value == 0 && dtype == bfloat16) continue;
      const auto tie = static_cast<float>(value + std::copysign(spacing(dtype, value) / 2, value));
      values.insert(values.end(), {std::nextafter(tie, 0.0F), tie, std::nextafter(tie, 2 * tie)});
    }
    const Values results = through_epilogue(values, float32, dtype);
    for (std::size_t i = 0; i < values.size(); ++i) {
      CHECK(same(results[i], round_to(dtype, values[i])));
    }
  }
}

TEST(activations_are_accurate_and_keep_their_limits) {
  Values values{0, INFINITY, -INFINITY, NAN, FLT_MAX, -FLT_MAX};
  for (int i = -1500; i <= 1500; ++i) {
    values.push_back(static_cast<float>(i) / 97);
    values.push_back(std::ldexp(static_cast<float>(i % 10) / 7, i / 15));
  }
  using enum Activation;
  for (const Activation activation : {relu, gelu, gelu_tanh, silu}) {
    const Values results = through_epilogue(values, float32, float32, activation);
    for (std::size_t i = 0; i < values.size(); ++i) {
      const double expected = activate(activation, values[i]);
      const double tolerance = std::isfinite(values[i]) ? 4 * spacing(float32, values[i]) : 0;
      if (same(results[i], expected) || std::abs(results[i] - expected) <= tolerance) continue;
      fail("activation " + std::to_string(static_cast<int>(activation)) + " of " +
           std::to_string(values[i]) + " is " + std::to_string(results[i]));
    }
  }
}

}  // namespace
}  // namespace wootz::test
