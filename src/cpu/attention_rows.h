#pragma once

// The rows of attention's arrays, and how partial results become one of them.

#include <span>

#include "cpu/attention_kernels.h"
#include "ops/attention_problem.h"

namespace wootz::detail::cpu {

struct RowIndex {
  Index batch;
  Index head;
  Index row;
};

/// Null for an absent array.
inline void* address_of(const Heads& array, const RowIndex& index) {
  if (array.data == nullptr) return nullptr;
  const Index offset = index.batch * array.batch_stride + index.head * array.head_stride +
                       index.row * array.row_stride;
  return static_cast<char*>(array.data) + offset * size_of(array.dtype);
}

inline Block row_of(const Heads& array, const RowIndex& index) {
  return {address_of(array, index), array.dtype, array.row_stride, array.column_stride};
}

/// A query's softmax over some of its keys. A sink is a part without accumulators.
struct Partial {
  Block accumulators;  ///< Of exp(score - maximum) * value.
  float maximum;
  float denominator;
};

/// Writes a query's result and, unless that is null, its lse. `spare` holds a padded row. It may be
/// the first part's accumulators, if no other part has any.
void merge_row(const Kernels& kernels, std::span<const Partial> parts, Index value_depth,
               float* spare, const Block& out, void* lse);

}  // namespace wootz::detail::cpu
