#pragma once

// Attention's arrays as its kernels address them.

#include "cuda/planning/stack.h"
#include "ops/attention_problem.h"
#include "wootz/kernels/attention/params.h"

namespace wootz::detail::cuda {

inline kernels::HeadArray head_array(const Heads& array) {
  return {array.data, array.batch_stride, array.head_stride, array.row_stride, array.column_stride};
}

inline kernels::IntegerArray integer_array(const Heads& array) {
  return {head_array(array), static_cast<int>(size_of(array.dtype)), is_signed(array.dtype)};
}

/// Whether rows of that many columns are contiguous, and whole aligned runs of `elements`.
bool has_aligned_runs(const Heads& array, std::int64_t columns, std::int64_t elements);

/// Whether cp.async can copy its rows into tiles of that type.
inline bool has_vectors(const Heads& array, int columns, DType element) {
  return array.dtype == element && has_aligned_runs(array, columns, 16 / size_of(element));
}

struct HeadsShape {
  std::int64_t batch, heads, rows, columns;
};

/// An array as TMA reads it. See kernels::MappedHeads.
struct HeadsMap {
  HeadsMap(const Heads& array, const HeadsShape& shape, int box_rows, bool slides);

  kernels::MappedHeads encode(int box_layers = 1) const;

  int box_rows;
  bool slides;
  Stack stack;
};

}  // namespace wootz::detail::cuda
