#pragma once

// What the host passes to every test kernel.

#include "wootz/ptx/tensor_map.h"
#include "wootz/ptx/types.h"

namespace wootz::test {

/// A stack of matrices. Strides count elements.
struct Strided {
  void* data = nullptr;
  int64 matrix_stride = 0;
  int64 row_stride = 0;
  int64 column_stride = 0;
};

/// Picks the member function under test, in kernels that serve several.
enum class Method {
  aligned,
  checked,
  vectors,
  unaligned,
  words,
  apply,
  elements,
  transposed,
  transform,
  row_sum,
  row_max,
  row_apply,
};

struct Arguments {
  Strided a = {};
  Strided b = {};
  Strided out = {};
  int rows = 0;
  int columns = 0;
  int steps = 0;
  Method method = Method::aligned;
  ptx::TensorMap a_map = {};
  ptx::TensorMap b_map = {};
};

/// What the tests of `apply` and `transform` add to an element. It is exact in float32.
WOOTZ_HOST_DEVICE float position_term(int row, int column) {
  return static_cast<float>(4 * row - column) / 16;
}

}  // namespace wootz::test
