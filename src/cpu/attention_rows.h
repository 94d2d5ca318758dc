#pragma once

// The rows of attention's arrays, and how partial results become one of them.

#include <cmath>
#include <cstring>
#include <span>

#include "cpu/attention_kernels.h"
#include "cpu/halves.h"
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

inline float read_float(const void* address, DType dtype) {
  if (dtype == DType::float32) return *static_cast<const float*>(address);
  const std::uint16_t bits = *static_cast<const std::uint16_t*>(address);
  return dtype == DType::float16 ? from_float16(bits) : from_bfloat16(bits);
}

/// Does nothing to an absent array.
inline void clear_rows(const Heads& array, Index batch, Index head, Range rows, Index columns) {
  const Index run = array.column_stride == 1 ? columns : 1;
  for (Index row = rows.begin; array.data != nullptr && row < rows.end; ++row) {
    for (Index column = 0; column < columns; column += run) {
      std::memset(row_of(array, {batch, head, row}).at(0, column).data, 0,
                  run * size_of(array.dtype));
    }
  }
}

/// A query's softmax over some of its keys. A sink is a part without accumulators.
struct Partial {
  Block accumulators;  ///< Of exp(score - maximum) * value.
  float maximum;
  float denominator;
};

/// A query's softmax over all its parts. The maximum and the denominator stay apart, because a huge
/// maximum would absorb its logarithm.
class WholeSoftmax {
 public:
  [[gnu::always_inline]] explicit WholeSoftmax(std::span<const Partial> parts) {
    for (const Partial& part : parts) maximum_ = std::max(maximum_, part.maximum);
    for (const Partial& part : parts) {
      if (part.maximum != minus_infinity) denominator_ += weight(part) * part.denominator;
    }
  }

  /// The factor of a part's accumulators.
  float share(const Partial& part) const { return weight(part) / denominator_; }

  /// The result if no part has a key.
  float without_keys() const { return std::isnan(denominator_) ? NAN : 0.0F; }

  /// Does nothing to null.
  void write_lse(void* lse) const {
    if (lse != nullptr) *static_cast<float*>(lse) = maximum_ + std::log(denominator_);
  }

 private:
  float weight(const Partial& part) const {
    return part.maximum - maximum_ == 0 ? 1.0F : std::exp(part.maximum - maximum_);
  }

  float maximum_ = minus_infinity;
  float denominator_ = 0;
};

/// Writes a query's result and, unless that is null, its lse. `spare` holds a padded row.
void merge_row(const Kernels& kernels, std::span<const Partial> parts, Index value_depth,
               float* spare, const Block& out, void* lse);

}  // namespace wootz::detail::cpu
