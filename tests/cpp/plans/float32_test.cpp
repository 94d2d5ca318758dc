// Every float32 plan is held to the contract.

#include "check.h"
#include "operators/float32_contract.h"
#include "plans/every_plan.h"

namespace wootz::test {
namespace {

GemmRunners float32_plans(const ConstView& a, const ConstView& b, const View& out) {
  return every_plan(nullptr, a, b, out, {});
}

TEST(float32_short_and_long_sums) { check_short_and_long_float32_sums(float32_plans); }
TEST(float32_widely_spread_magnitudes) { check_widely_spread_float32_magnitudes(float32_plans); }
TEST(float32_infinities_nans_and_extremes) {
  check_float32_infinities_nans_and_extremes(float32_plans);
}

}  // namespace
}  // namespace wootz::test
