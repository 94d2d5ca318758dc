#include <cmath>
#include <numeric>

#include "tile/reference.h"
#include "tile/variant.h"

using namespace wootz;
using namespace wootz::test;

TEST(example_of_the_docs_computes_a_softmax_of_products) {
  const std::string source = repository_file("tests/cpp/tile/example.cu");
  CHECK(contains(repository_file("docs/primitives.md"), source));

  // Neither fills its last tile.
  constexpr int rows = 150;
  constexpr int depth = 200;
  Random random(12);
  const Input x(guarded(DType::bfloat16, {rows, depth}), random);
  const Input weights(guarded(DType::bfloat16, {64, depth}), random);
  const Array out(guarded(DType::bfloat16, {rows, 64}));
  const struct {
    void *x, *weights, *out;
    int rows, depth;
  } params{strided(x).data, strided(weights).data, strided(out).data, rows, depth};
  launch({"route", source}, {.blocks = ceil_div(rows, 64), .threads = 128}, &params);

  const Values powers = tabulate(rows, 64, [&](Index i, Index j) {
    const double* row = &x.rounded[i * depth];
    return std::exp(std::inner_product(row, row + depth, &weights.rounded[j * depth], 0.0));
  });
  const Values expected = tabulate(rows, 64, [&](Index i, Index j) {
    return powers[i * 64 + j] / std::reduce(&powers[i * 64], &powers[i * 64] + 64);
  });
  check_values("route", out, expected, tabulate(rows, 64, [&](Index i, Index j) {
                 return spacing(DType::bfloat16, expected[i * 64 + j]);
               }));
}
