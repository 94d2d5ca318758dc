#pragma once

#include "wootz/matmul.h"

namespace wootz::detail {

/// A batch of matrices. Strides count elements, have any sign, and are 0 on broadcast axes and on
/// axes of one element.
struct Matrices {
  void* data = nullptr;
  DType dtype = DType::float32;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;
  Dims batch_strides = {};  ///< One per axis of GemmProblem::batch.

  Matrices transposed() const { return {data, dtype, column_stride, row_stride, batch_strides}; }
  bool operator==(const Matrices&) const = default;
};

/// out = activation(alpha * a @ b + beta * c) for each index of `batch`, already checked.
/// `out` is not empty, but `k` may be 0. It overlaps no input, except that it may be exactly `c`.
struct GemmProblem {
  Device device = {};
  Dims batch = {};
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  Matrices a = {};  ///< m x k. Its type may differ from that of `b`.
  Matrices b = {};  ///< k x n
  Matrices c = {};  ///< m x n. Null data, and all strides 0, when nothing is added.
  Matrices out = {};
  float alpha = 1.0F;
  float beta = 0.0F;
  Activation activation = Activation::none;
  Precision precision = Precision::float32;
  /// Before the activation. It sees the rows and columns of the call, whose axes are not folded.
  const DeviceFunction* epilogue = nullptr;
  bool is_transposed = false;
  bool batch_invariant = false;  ///< Then the order of a sum may not depend on `m` or `batch`.

  bool has_c() const { return c.data != nullptr; }
  std::int64_t batch_count() const { return element_count(batch); }

  /// The same work, stated as out^T = b^T @ a^T.
  GemmProblem transposed() const;
  bool operator==(const GemmProblem&) const = default;
};

enum class Folding { anywhere, not_into_columns };

/// Leaves as few batch axes as the strides allow: drops those of one element, joins those that
/// continue each other, and turns those that only one operand varies along into rows or columns.
void fold_batch_axes(GemmProblem& problem, Folding folding = Folding::anywhere);

}  // namespace wootz::detail
