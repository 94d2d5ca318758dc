#include "tile/reference.h"
#include "tile/variant.h"

using namespace wootz;
using namespace wootz::test;

TEST(copy_pipeline_takes_each_step_through_its_three_callbacks) {
  Random random(9);
  for (const Variant& variant : variants("pipeline.cu", "stream")) {
    const Index tile_size = variant.number(1) * variant.number(2);
    // From no step at all to more than two rounds of the ring.
    for (int steps = 0; steps <= 2 * variant.number(0) + 1; ++steps) {
      const Layout layout = guarded(DType::float32, {steps, variant.number(1), variant.number(2)});
      const Input a(layout, random);
      const Array out(layout);
      const Array loads(guarded(DType::float32, {1, steps}));
      variant.run(variant.number(3),
                  {.a = strided(a), .b = strided(loads), .out = strided(out), .steps = steps});
      check_values(variant.line, loads, tabulate(1, steps, [](Index, Index step) { return step; }));
      check_values(variant.line, out, tabulate(steps, tile_size, [&](Index step, Index i) {
                     return round_to(DType::float32, a.rounded[step * tile_size + i] + step);
                   }));
    }
  }
}

TEST(copy_ring_and_steady_steps_keep_the_order) {
  Random random(10);
  for (const Variant& variant : variants("pipeline.cu", "copy")) {
    for (int steps = 0; steps <= 9; ++steps) {
      const Layout layout = guarded(DType::float32, {steps, 16, 32});
      const Input a(layout, random);
      for (const int steady : {steps, steps - 2}) {
        const Array out(layout);
        variant.run(128, {.a = strided(a), .out = strided(out), .rows = steady, .steps = steps});
        check_values(variant.line, out, a.rounded);
      }
    }
  }
}
