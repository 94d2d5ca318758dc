#pragma once

#include <algorithm>

#include "cuda/runtime/tensor_map.h"
#include "ops/gemm_problem.h"
#include "wootz/kernels/loops/flat_layout.h"
#include "wootz/kernels/loops/params.h"

namespace wootz::detail::cuda {

/// A batch of matrices as kernels address it: every matrix is a whole number of batch strides from
/// the first, whatever the number of batch axes.
struct Stack {
  Stack(const Matrices& matrices, std::int64_t rows, std::int64_t columns, const Dims& batch);

  kernels::StridedArray array;
  DType dtype;
  std::int64_t rows;
  std::int64_t columns;
  Dims steps;                 ///< Batch strides per step along each batch axis.
  std::int64_t span = 1;      ///< Batch strides from the first matrix to the last, plus one.
  std::int64_t distinct = 1;  ///< Matrices, not counting broadcast copies.
  std::int64_t reach = 0;     ///< At least the elements from the origin to the start of any row.
  bool ascending = true;

  Stack transposed() const;

  /// The batch's shape, with 1 on the axes along which it is broadcast.
  Dims distinct_shape(Dims batch) const;
  /// Numbers the distinct matrices from 0, as in a copy.
  void pack_batch(const Dims& batch);

  /// Whether neighbours in a row are at least as close in memory as those in a column.
  bool row_major() const;
  bool contiguous_rows() const { return array.column_stride == 1 || columns == 1; }
  /// Whether rows are contiguous and all start at multiples of `bytes`.
  bool aligned_rows(std::int64_t bytes) const;
  /// Whether rows consist of whole, aligned 4-byte words.
  bool whole_words() const { return aligned_rows(4) && columns * size_of(dtype) % 4 == 0; }
  /// Whether a tensor map can describe it, rows innermost.
  bool fits_tensor_map() const;
  /// Whether a row or column is a broadcast copy of another.
  bool repeats() const;
  double bytes() const;
};

/// The four arrays of a problem. The rows of `a` run along M, and those of `b` along N.
struct GemmStacks {
  explicit GemmStacks(const GemmProblem& problem);

  Stack a, b, c, out;
};

/// An operand with its contiguous axis as its rows, whichever that is.
inline Stack as_stored(const Stack& operand) {
  return operand.row_major() ? operand : operand.transposed();
}

/// Contiguous rows, in boxes that are `box_bytes` wide.
TiledLayout tiled(const Stack& stack, int box_rows, int box_bytes = 128);

/// Whether the address and all `counts` of elements are multiples of `unit`, a power of two.
bool in_whole_units(const void* data, DType dtype, const Dims& counts, std::int64_t unit);

/// Of at least 1.
inline kernels::FastDivisor divisor(std::int64_t value) {
  return kernels::FastDivisor::of(static_cast<uint32>(std::max<std::int64_t>(value, 1)));
}

kernels::FlatLayout flat_layout(Dims shape, Dims strides);

kernels::BatchAxes batch_axes(const Dims& batch, const Stack& a, const Stack& b, const Stack& c,
                              const Stack& out);

}  // namespace wootz::detail::cuda
