#include "tile/reference.h"
#include "tile/variant.h"

using namespace wootz;
using namespace wootz::test;

TEST(shared_tile_has_the_swizzle_of_tma) {
  Random random(1);
  for (const Variant& variant : variants("shared_tile.cu", "lay_out")) {
    const Index size = size_of(variant.dtype(0));
    const Index rows = variant.number(1);
    const Index columns = variant.number(2);
    const Input a(guarded(variant.dtype(0), {rows, columns}), random);
    const Array out(guarded(variant.dtype(0), {rows, columns}));
    variant.run(128, {.a = strided(a), .out = strided(out)});

    // As the PTX manual has it: address bits from 7 up flip those from 4 up, within a panel's row.
    const Index pitch = std::min<Index>(128, columns * size);
    Values expected(rows * columns);
    for (Index i = 0; i < rows * columns; ++i) {
      const Index byte = i % columns * size;
      const Index plain = (byte / pitch * rows + i / columns) * pitch + byte % pitch;
      expected.at((plain ^ (plain >> 7 << 4) % pitch) / size) = a.rounded[i];
    }
    check_values(variant.line, out, expected);
  }
}

TEST(shared_tile_adds_offsets_that_share_no_bit) {
  Random random(2);
  for (const Variant& variant : variants("shared_tile.cu", "split_indices")) {
    const Layout layout = guarded(variant.dtype(0), {variant.number(1), variant.number(2)});
    const Input a(layout, random);
    for (int round = 0; round < 16; ++round) {
      const Array out(layout);
      variant.run(128, {.a = strided(a),
                        .out = strided(out),
                        .rows = static_cast<int>(random.between(0, 255)),
                        .columns = static_cast<int>(random.between(0, 255))});
      check_values(variant.line, out, a.rounded);
    }
  }
}
