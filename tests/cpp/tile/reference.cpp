#include "tile/reference.h"

#include <cmath>
#include <sstream>

#include "check.h"

namespace wootz::test {

Values tabulate(Index rows, Index columns, const std::function<double(Index, Index)>& value) {
  Values values(rows * columns);
  for (Index i = 0; i < rows * columns; ++i) values[i] = value(i / columns, i % columns);
  return values;
}

void check_values(const std::string& what, const Array& array, const Values& expected,
                  const Values& tolerances) {
  const View view = array;
  const Values actual = array.values();
  CHECK(actual.size() == expected.size());
  std::ostringstream first;
  first.precision(9);
  Index wrong = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double tolerance = tolerances.empty() || std::isinf(expected[i]) ? 0 : tolerances[i];
    if (actual[i] == expected[i] || std::abs(actual[i] - expected[i]) <= tolerance) continue;
    if (wrong++ > 0) continue;
    const Index columns = view.shape[view.shape.size() - 1];
    first << "(" << i / columns << ", " << i % columns << ") is " << actual[i] << " instead of "
          << expected[i];
  }
  if (wrong == 0) return;
  fail(what + ": " + std::to_string(wrong) + " wrong in an array of shape " +
       to_string(view.shape) + " and strides " + to_string(view.strides) + ". " + first.str());
}

void check_product(const std::string& what, const Array& out, const Values& a, const Values& b,
                   Index depth, double start) {
  Values sums;
  Values tolerances;
  for (Index row = 0; row < std::ssize(a) / depth; ++row) {
    for (Index column = 0; column < std::ssize(b) / depth; ++column) {
      double sum = start;
      double magnitude = std::abs(start);
      for (Index k = 0; k < depth; ++k) {
        const double term = a[row * depth + k] * b[column * depth + k];
        sum += term;
        magnitude += std::abs(term);
      }
      sums.push_back(sum);
      // Tensor cores truncate as they add, which costs a few times as much as rounding.
      tolerances.push_back(0x1p-19 * magnitude);
    }
  }
  check_values(what, out, sums, tolerances);
}

Values rounded_to_tf32(Values values) {
  for (double& value : values) {
    const double unit = spacing(DType::float32, value) * 0x1p13;
    value = std::round(value / unit) * unit;
  }
  return values;
}

}  // namespace wootz::test
