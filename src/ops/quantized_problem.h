#pragma once

#include "ops/gather_problem.h"

namespace wootz::detail {

/// A batch of matrices whose rows are little-endian streams of codes. A value is
/// (code * scale + bias) * factor, with the scale and the bias of its group of columns.
struct CodedMatrices {
  Dims batch = {};  ///< As few axes as the strides of the arrays below allow.
  std::int64_t rows = 0;
  std::int64_t columns =
      0;  ///< Codes. A row is whole words and, unless they are bytes, whole groups.
  Code code = Code::natural;
  int bits = 0;
  int group = 0;
  int group_rows = 1;    ///< 1 or 128. A stride of 0 makes one scale serve a whole axis.
  Matrices words = {};   ///< uint32, or float8_e4m3fn with groups of 128 and float scales.
  Matrices scales = {};  ///< A float type, uint8 for E8M0, or float8_e4m3fn.
  Matrices biases = {};  ///< Null data unless the code is natural. Any float type.
  /// A matrix's factor is `factor` times its float32 element of `factors`, if that has data.
  float factor = 1.0F;
  Matrices factors = {};

  bool operator==(const CodedMatrices&) const = default;
};

/// For `quantize`, which reads `plain`, and `dequantize`, which writes it. Neither is empty.
struct CodingProblem {
  Device device = {};
  CodedMatrices coded = {};
  Matrices plain = {};  ///< Its batch is that of `coded`.

  bool operator==(const CodingProblem&) const = default;
};

/// A product whose B is coded. Without selections it is a plain one, whose batch axes are folded,
/// though never into its columns.
struct QuantizedProblem {
  /// Its `b` has no data, the type of `a`, and row and column strides of 0. Its batch strides, and
  /// those of its selection, lead to a row-major position in the batch of `weights`.
  GatherProblem product = {};
  CodedMatrices weights = {};
  bool packs_k = true;  ///< The weights are n x k, and otherwise k x n.

  bool is_gathered() const { return product.is_gathered(); }
  bool operator==(const QuantizedProblem&) const = default;
};

}  // namespace wootz::detail
