// Every float32 plan is held to the contract.

#include "check.h"
#include "operators/float32_contract.h"
#include "plans/every_plan.h"

namespace wootz::test {
namespace {

GemmRunners float32_plans(const ConstView& a, const ConstView& b, const View& out) {
  return every_plan(nullptr, a, b, out, {});
}

/// The same product, as filters of two taps on images of two pixels.
GemmRunners float32_conv_plans(const ConstView& a, const ConstView& b, const View& out) {
  const auto cut = [](auto view, const Dims& shape) {
    view.shape = shape;
    view.strides = row_major_strides(shape);
    return view;
  };
  const ConstView images = cut(a, {a.shape[0], 2, a.shape[1] / 2});
  const ConstView filters = cut(b, {b.shape[1], 2, b.shape[0] / 2});
  const View pixels = cut(out, {out.shape[0], 1, out.shape[1]});
  GemmRunners runners;
  for (const auto& plan : every_plan(images, filters, pixels, ConvGeneralOptions{})) {
    runners.emplace_back(plan.first, [=](const auto&... /*arguments*/) {
      plan.second(images, filters, pixels, {});
    });
  }
  return runners;
}

TEST(float32_short_and_long_sums) { check_short_and_long_float32_sums(float32_plans); }
TEST(float32_sums_of_convolutions) { check_short_and_long_float32_sums(float32_conv_plans); }
TEST(float32_widely_spread_magnitudes) { check_widely_spread_float32_magnitudes(float32_plans); }
TEST(float32_infinities_nans_and_extremes) {
  check_float32_infinities_nans_and_extremes(float32_plans);
}

}  // namespace
}  // namespace wootz::test
