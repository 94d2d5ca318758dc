#include <algorithm>
#include <numeric>

#include "tile/reference.h"
#include "tile/variant.h"

using namespace wootz;
using namespace wootz::test;

namespace {

constexpr int warp = 32;

/// A random matrix of the type and shape that a variant's first three parameters name.
struct Source : Input {
  explicit Source(const Variant& variant, Random random = Random(4))
      : Input(guarded(variant.dtype(0), {variant.number(1), variant.number(2)}), random),
        rows(variant.number(1)),
        columns(variant.number(2)) {}

  const double* row(Index index) const { return &rounded[index * columns]; }

  Index rows;
  Index columns;
};

/// The device computes in float32, and then rounds to the tile's type.
double round_twice(DType dtype, double value) {
  return round_to(dtype, round_to(DType::float32, value));
}

}  // namespace

TEST(mma_tile_loads_every_part_of_an_operand_in_both_orders) {
  constexpr int depth = 64;
  Random random(5);
  for (const Variant& variant : variants("mma_tile.cu", "load")) {
    const int rows = variant.number(1);
    const int columns = variant.number(2);
    const Input a(guarded(variant.dtype(0), {variant.number(3), depth}), random);
    for (int mn = 0; mn < variant.number(3); mn += rows) {
      for (int k = 0; k + columns <= depth; k += 16) {
        const Array out(guarded(DType::float32, {2, rows, columns}));
        variant.run(warp, {.a = strided(a), .out = strided(out), .rows = mn, .columns = k});
        check_values(variant.line + " at " + to_string(Dims{mn, k}), out,
                     tabulate(2 * rows, columns, [&](Index i, Index j) {
                       return a.rounded[(mn + i % rows) * depth + k + j];
                     }));
      }
    }
  }
}

TEST(mma_tile_adds_a_product_to_filled_sums) {
  Random random(6);
  for (const Variant& variant : variants("mma_tile.cu", "multiply")) {
    const Index depth = variant.number(3);
    const Input a(guarded(variant.dtype(0), {variant.number(1), depth}), random);
    const Input b(guarded(variant.dtype(0), {variant.number(2), depth}), random);
    const Array out(guarded(DType::float32, {variant.number(1), variant.number(2)}));
    variant.run(warp, {.a = strided(a), .b = strided(b), .out = strided(out)});
    check_product(variant.line, out, a.rounded, b.rounded, depth, 0.5);
  }
}

TEST(mma_tile_transforms_by_position) {
  for (const Variant& variant : variants("mma_tile.cu", "rework")) {
    const Source a(variant);
    const Array out(guarded(DType::float32, {a.rows, a.columns}));
    variant.run(warp, {.a = strided(a), .out = strided(out), .method = Method::transform});
    check_values(variant.line, out, tabulate(a.rows, a.columns, [&](Index i, Index j) {
                   return round_twice(variant.dtype(0), a.row(i)[j] + position_term(i, j));
                 }));
  }
}

TEST(mma_tile_reduces_rows_into_all_their_lanes) {
  for (const Variant& variant : variants("mma_tile.cu", "rework")) {
    const Source a(variant);
    const Array sums(guarded(DType::float32, {a.rows, 4}));
    variant.run(warp, {.a = strided(a), .out = strided(sums), .method = Method::row_sum});
    const auto sum = [&](Index i, Index) { return std::reduce(a.row(i), a.row(i) + a.columns); };
    check_values(variant.line, sums, tabulate(a.rows, 4, sum), Values(4 * a.rows, 1e-5));

    const Array maxima(guarded(DType::float32, {a.rows, 4}));
    variant.run(warp, {.a = strided(a), .out = strided(maxima), .method = Method::row_max});
    check_values(variant.line, maxima, tabulate(a.rows, 4, [&](Index i, Index) {
                   return *std::max_element(a.row(i), a.row(i) + a.columns);
                 }));
  }
}

TEST(mma_tile_applies_a_value_to_each_row) {
  Random random(7);
  for (const Variant& variant : variants("mma_tile.cu", "rework")) {
    const Source a(variant);
    const Input b(guarded(DType::float32, {a.rows, 1}), random);
    const Array out(guarded(DType::float32, {a.rows, a.columns}));
    variant.run(
        warp, {.a = strided(a), .b = strided(b), .out = strided(out), .method = Method::row_apply});
    check_values(variant.line, out, tabulate(a.rows, a.columns, [&](Index i, Index j) {
                   return round_twice(variant.dtype(0), a.row(i)[j] - b.rounded[i]);
                 }));
  }
}

TEST(mma_tile_casts_to_the_nearest_even) {
  for (const Variant& variant : variants("mma_tile.cu", "cast")) {
    const Source a(variant);
    const Array out(guarded(DType::float32, {a.rows, a.columns}));
    variant.run(warp, {.a = strided(a), .out = strided(out)});
    check_values(variant.line, out, tabulate(a.rows, a.columns, [&](Index i, Index j) {
                   return round_to(variant.dtype(3), a.row(i)[j]);
                 }));
  }
}

TEST(mma_tile_gives_a_part_of_itself) {
  for (const Variant& variant : variants("mma_tile.cu", "corner")) {
    const Source a(variant);
    const Index rows = variant.number(3);
    const Index columns = variant.number(4);
    const Array out(guarded(DType::float32, {rows, columns}));
    variant.run(warp, {.a = strided(a), .out = strided(out)});
    check_values(variant.line, out, tabulate(rows, columns, [&](Index i, Index j) {
                   return a.row(a.rows - rows + i)[a.columns - columns + j];
                 }));
  }
}

TEST(mma_tile_stores_pieces_to_shared_memory) {
  for (const Variant& variant : variants("mma_tile.cu", "store")) {
    const Source a(variant);
    const Array out(guarded(variant.dtype(0), {a.rows, a.columns}));
    variant.run(warp, {.a = strided(a), .out = strided(out)});
    check_values(variant.line, out, a.rounded);
  }
}
