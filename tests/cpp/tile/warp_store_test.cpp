#include "tile/reference.h"
#include "tile/variant.h"

using namespace wootz;
using namespace wootz::test;

namespace {

/// Any output that the method accepts, at most as large as the tile.
Layout output_layout(Random& random, Method method, const Variant& variant) {
  const DType dtype = variant.dtype(0);
  const auto part_of = [&](Index extent) {
    return random.pick<Index>({0, 1, extent, extent, random.between(1, extent), extent - 1});
  };
  const Index unit = method == Method::aligned ? 16 / size_of(dtype) : 1;
  const Index rows = part_of(variant.number(1));
  const Index columns =
      method == Method::unaligned ? variant.number(2) : part_of(variant.number(2) / unit) * unit;
  const Index pitch = columns + random.between(0, 8) * unit;
  Layout layout{dtype, {rows, columns}, {pitch * random.pick({1, 1, -1}), 1}};
  if (method == Method::elements) layout = random_layout(random, dtype, layout.shape, false);
  layout.guard = guard_band + random.between(0, 7) * unit;
  return layout;
}

void check_stores(Method method) {
  Random random(10);
  for (const Variant& variant : variants("warp_store.cu", "store")) {
    const Index width = variant.number(2);
    const Input a(guarded(variant.dtype(0), {variant.number(1), width}), random);
    for (int round = 0; round < 64; ++round) {
      const Layout layout = output_layout(random, method, variant);
      const Array out(layout);
      const auto rows = static_cast<int>(layout.shape[0]);
      const auto columns = static_cast<int>(layout.shape[1]);
      variant.run(64, {.a = strided(a),
                       .out = strided(out),
                       .rows = rows,
                       .columns = columns,
                       .method = method});
      check_values(variant.line, out, tabulate(rows, columns, [&](Index i, Index j) {
                     return a.rounded[i * width + j];
                   }));
    }
  }
}

}  // namespace

TEST(warp_store_writes_aligned_vectors) { check_stores(Method::aligned); }

TEST(warp_store_writes_rows_at_any_address) { check_stores(Method::unaligned); }

TEST(warp_store_writes_elements_at_any_strides) { check_stores(Method::elements); }
