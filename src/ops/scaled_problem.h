#pragma once

#include "ops/quantized_problem.h"

namespace wootz::detail {

inline constexpr int scale_block = 128;

/// A product of two 8-bit operands. The rows of each run along M or N, and its columns along K.
/// Without selections it is a plain one, whose batch axes are folded, though never into its
/// columns.
struct ScaledProblem {
  /// Its `a` and `b` stand for positions in the batches below, as the `b` of a QuantizedProblem
  /// does.
  GatherProblem product = {};
  CodedMatrices a = {};
  CodedMatrices b = {};

  bool is_gathered() const { return product.is_gathered(); }
  bool operator==(const ScaledProblem&) const = default;
};

/// For `quantize_fp8`. `x` is not empty.
struct Fp8Problem {
  Device device = {};
  Dims batch = {};
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  // 1, `scale_block` or the extent, and at most that. The last block may be short.
  std::int64_t block_rows = 0;
  std::int64_t block_columns = 0;
  Matrices x = {};
  Matrices codes = {};
  Matrices scales = {};

  bool operator==(const Fp8Problem&) const = default;
};

}  // namespace wootz::detail
