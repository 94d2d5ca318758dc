#include "tile/reference.h"
#include "tile/variant.h"

using namespace wootz;
using namespace wootz::test;

namespace {

constexpr Index stacked_tiles = 3;

Layout source_layout(Random& random, Method method, DType dtype, Index rows, Index columns) {
  const Dims shape{stacked_tiles, rows, columns};
  if (method == Method::elements || method == Method::transposed) {
    return random_layout(random, dtype, shape, true);
  }
  const Index unit =
      method == Method::unaligned ? 1 : (method == Method::words ? 4 : 16) / size_of(dtype);
  const Index pitch = (ceil_div(columns, unit) + random.between(0, 8)) * unit;
  const Dims strides{ceil_div<Index>(rows * pitch, 8) * 8 * random.pick({1, 1, -1}),
                     pitch * random.pick({1, 1, 1, -1, 0}), 1};
  return {dtype, shape, strides, guard_band + random.between(0, 7) * unit};
}

/// Only the elements to be loaded exist, so that one read past an edge shows as NaN.
void check_load(const Variant& variant, Method method, Random& random, int rows, int columns) {
  const DType dtype = variant.dtype(0);
  const DType source_dtype = variant.parameters.size() > 4 ? variant.dtype(4) : dtype;
  const Index stored_rows = std::max(rows, 1);
  const Index stored_columns = std::max(columns, 1);
  const Input a(source_layout(random, method, source_dtype, stored_rows, stored_columns), random);
  const Array out(guarded(dtype, {variant.number(1), variant.number(2)}));
  const auto steps = static_cast<int>(random.between(0, stacked_tiles - 1));
  variant.run(variant.number(3), {.a = strided(a),
                                  .out = strided(out),
                                  .rows = rows,
                                  .columns = columns,
                                  .steps = steps,
                                  .method = method});

  const auto expected = [&](Index i, Index j) {
    if (method == Method::transposed) std::swap(i, j);
    double value = 0;
    if (i < rows && j < columns) value = a.rounded[(steps * rows + i) * columns + j];
    if (method == Method::apply) value = round_to(DType::float32, value + position_term(i, j));
    return round_to(dtype, value);
  };
  const View source = a;
  check_values(variant.line + " of " + to_string(Dims{rows, columns}) + " from strides " +
                   to_string(source.strides),
               out, tabulate(variant.number(1), variant.number(2), expected));
}

void check_loads(const char* body, Method method) {
  Random random(3);
  for (const Variant& variant : variants("block_loader.cu", body)) {
    const int rows = variant.number(method == Method::transposed ? 2 : 1);
    const int columns = variant.number(method == Method::transposed ? 1 : 2);
    const auto part_of = [&](int extent) {
      if (method == Method::aligned) return extent;
      const auto any = static_cast<int>(random.between(0, extent));
      return random.pick({0, 1, extent - 1, extent, extent, any, any, any});
    };
    for (int round = 0; round < 48; ++round) {
      const int valid_rows = part_of(rows);
      const int unit_bytes = method == Method::vectors ? 16 : method == Method::words ? 4 : 1;
      const int unit = ceil_div(unit_bytes, static_cast<int>(size_of(variant.dtype(0))));
      check_load(variant, method, random, valid_rows, part_of(columns / unit) * unit);
    }
  }
}

}  // namespace

TEST(block_loader_copies_whole_tiles) { check_loads("asynchronous", Method::aligned); }

TEST(block_loader_fills_edges_with_zeros) { check_loads("asynchronous", Method::checked); }

TEST(block_loader_copies_whole_vectors) { check_loads("asynchronous", Method::vectors); }

TEST(block_loader_realigns_rows_at_any_address) { check_loads("asynchronous", Method::unaligned); }

TEST(block_loader_copies_rows_of_words) { check_loads("asynchronous", Method::words); }

TEST(block_loader_applies_a_function_by_position) { check_loads("asynchronous", Method::apply); }

TEST(block_loader_converts_from_any_strides) { check_loads("through_registers", Method::elements); }

TEST(block_loader_transposes) { check_loads("through_registers", Method::transposed); }
