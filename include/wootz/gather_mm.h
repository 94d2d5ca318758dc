#pragma once

#include <optional>

#include "wootz/matmul.h"

namespace wootz {

/// An index is a row-major position in the batch axes of its operand, of any integer type. An
/// omitted array is the range shaped like that batch. The index arrays broadcast together.
struct GatherMmOptions {
  std::optional<ConstView> lhs_indices = {};  ///< Picks matrices of `a`.
  std::optional<ConstView> rhs_indices = {};  ///< Picks matrices of `b`.
  bool sorted_indices = false;                ///< A hint, which never changes the meaning.
  std::optional<ConstView> c = {};            ///< Without `c_indices`, broadcasts to the result.
  std::optional<ConstView> c_indices = {};    ///< Picks matrices of `c`.
  float alpha = 1.0F;
  float beta = 1.0F;
  Activation activation = Activation::none;
  Precision precision = Precision::float32;
};

struct WeightGradientOptions {
  std::optional<ConstView> lhs_indices = {};
  Precision precision = Precision::float32;
};

struct SegmentedMmOptions {
  Precision precision = Precision::float32;
};

/// out[i] = activation(alpha * a[lhs_indices[i]] @ b[rhs_indices[i]] + beta * c[c_indices[i]]).
/// An index of -1 makes that matrix zero. Any other index out of range throws IndexError on the
/// CPU, and makes that matrix NaN on a GPU.
void gather_mm(const ConstView& a, const ConstView& b, const View& out,
               const GatherMmOptions& options = {}, const Context& context = {});

/// The gradient of gather_mm's `b`: d_b[j] is the sum of a[lhs_indices[i]]^T @ d_out[i] over the i
/// with rhs_indices[i] == j, in a fixed order. The arrays are matrices, and not vectors. An index
/// out of range throws IndexError on the CPU, and counts as -1 on a GPU, where d_b has at most 4096
/// matrices.
void gather_mm_weight_gradient(const ConstView& a, const ConstView& d_out,
                               const ConstView& rhs_indices, const View& d_b,
                               const WeightGradientOptions& options = {},
                               const Context& context = {});

/// out[i] = a[:, begin:end] @ b[begin:end] for each pair (begin, end) on the last axis of
/// `segments`. Ranges are clipped to [0, K], and an empty or reversed one gives zeros.
void segmented_mm(const ConstView& a, const ConstView& b, const ConstView& segments,
                  const View& out, const SegmentedMmOptions& options = {},
                  const Context& context = {});

/// The result's shape. These check all of the inputs but their values.
Dims gather_mm_shape(const ConstView& a, const ConstView& b, const GatherMmOptions& options = {});
Dims segmented_mm_shape(const ConstView& a, const ConstView& b, const ConstView& segments);

}  // namespace wootz
