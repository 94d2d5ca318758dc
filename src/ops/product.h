#pragma once

// What the operators that multiply matrices have in common.

#include <optional>

#include "ops/checks.h"
#include "ops/gemm_problem.h"
#include "wootz/matmul.h"

namespace wootz::detail {

/// The extents of a @ b. A vector operand counts as one row or column, which the result omits.
struct Product {
  Dims batch;
  std::int64_t m, n, k;
  bool has_rows, has_columns;

  /// The axes of the result that follow its batch.
  int matrix_rank() const { return has_rows + has_columns; }
  Dims shape() const;
};

/// An array broadcast to a batch of matrices. An axis that they lack gets a stride of 0.
Matrices as_matrices(const ConstView& view, int batch_rank, bool has_rows, bool has_columns);

/// A view of two axes, or null data without one.
Matrices as_rows(const std::optional<ConstView>& view);

/// The same elements, with the last two axes exchanged.
ConstView transposed(ConstView view);

/// A shape or its strides, without the axes of the matrices.
Dims batch_axes(const Dims& dims, int matrix_rank = 2);

/// Checks that the matrices of `a` and `b` can be multiplied. The batch is left empty.
Product check_matrices(const Checks& checks, const ConstView& a, const ConstView& b);

/// The same, and that their batch axes broadcast together, which gives the batch.
Product check_batched_matrices(const Checks& checks, const ConstView& a, const ConstView& b);

/// Checks that the result is within the limits, and that `c`, unless null, broadcasts to it.
void check_result(const Checks& checks, const Product& product, const ConstView* c);

/// Checks the options, and that `out` can hold the result and overlaps neither `a` nor `b`.
void check_call(const Checks& checks, const Product& product, const ConstView& a,
                const ConstView& b, const ConstView& out, const AddmmOptions& options);

/// The problem of a checked call whose operands broadcast to its batch. No axis is folded.
GemmProblem unfolded_problem(const Product& product, const ConstView* c, const ConstView& a,
                             const ConstView& b, const ConstView& out, const AddmmOptions& options);

}  // namespace wootz::detail
