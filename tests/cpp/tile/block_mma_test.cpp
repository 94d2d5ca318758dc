#include <cmath>

#include "tile/reference.h"
#include "tile/variant.h"

using namespace wootz;
using namespace wootz::test;

namespace {

void check_products(int steps, bool with_infinity) {
  Random random(8);
  for (const Variant& variant : variants("block_mma.cu", "multiply")) {
    const DType dtype = variant.dtype(0);
    const Index depth = steps * variant.number(3);
    Input a(guarded(dtype, {variant.number(1), depth}), random);
    const Input b(guarded(dtype, {variant.number(2), depth}), random);
    if (with_infinity && dtype != DType::float8_e4m3fn) {
      a.rounded[5 * depth + depth / 2] = INFINITY;
      a.set(a.rounded);
    }
    const Array out(guarded(DType::float32, {variant.number(1), variant.number(2)}));
    variant.run(32 * variant.number(4) * variant.number(5),
                {.a = strided(a), .b = strided(b), .out = strided(out), .steps = steps});
    const bool tf32 = contains(variant.line, "tf32");
    check_product(variant.line, out, tf32 ? rounded_to_tf32(a.rounded) : a.rounded,
                  tf32 ? rounded_to_tf32(b.rounded) : b.rounded, depth);
  }
}

}  // namespace

TEST(block_mma_replaces_its_sums) { check_products(1, false); }

TEST(block_mma_adds_to_its_sums) { check_products(3, false); }

// The halves of an infinity are NaN, so a split product must fall back for that one step.
TEST(block_mma_keeps_an_infinity_to_its_row) { check_products(3, true); }
