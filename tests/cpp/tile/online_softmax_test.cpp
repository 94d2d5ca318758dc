#include <algorithm>
#include <cmath>

#include "tile/reference.h"
#include "tile/variant.h"

using namespace wootz;
using namespace wootz::test;

TEST(online_softmax_equals_that_of_whole_rows) {
  Random random(12);
  for (const Variant& variant : variants("online_softmax.cu", "softmax")) {
    const Index rows = variant.number(0);
    const Index columns = variant.number(1) * variant.number(2);
    const double scale = variant.parameters[3] == "true" ? 0.5 : 1;
    Input a(guarded(DType::float32, {rows, columns}), random);
    for (double& score : a.rounded) score *= 8;
    // The first row sees nothing before its last key.
    std::fill_n(a.rounded.begin(), columns - 1, -INFINITY);
    a.set(a.rounded);
    const Array out(guarded(DType::float32, {rows, columns}));
    const Array lse(guarded(DType::float32, {rows, 1}));
    variant.run(32, {.a = strided(a), .b = strided(lse), .out = strided(out)});

    const auto weight = [&](Index i, Index j) {
      return std::exp(scale * a.rounded[i * columns + j]);
    };
    Values totals(rows);
    for (Index at = 0; at < rows * columns; ++at) totals[at / columns] += weight(0, at);
    check_values(
        variant.line, out,
        tabulate(rows, columns, [&](Index i, Index j) { return weight(i, j) / totals[i]; }),
        Values(rows * columns, 1e-5));
    check_values(variant.line, lse,
                 tabulate(rows, 1, [&](Index i, Index) { return std::log(totals[i]); }),
                 Values(rows, 1e-5));
  }
}
