#pragma once

#include <optional>

#include "ops/gemm_problem.h"

namespace wootz::detail {

/// An array of any integer type, broadcast to the batch of a GemmProblem.
struct Integers {
  const void* data = nullptr;
  DType dtype = DType::int32;
  Dims strides = {};  ///< One per axis of the batch, in elements.

  bool operator==(const Integers&) const = default;
};

/// Picks an operand's matrix for each result: an index is a row-major position in `shape`.
struct Selection {
  Integers indices;
  Dims shape;    ///< The operand's own batch axes, as few as its strides allow. Maybe none.
  Dims strides;  ///< In elements.

  std::int64_t count() const { return element_count(shape); }
  bool operator==(const Selection&) const = default;
};

/// A GemmProblem whose batch is the shape of the indices, already checked but for their values.
/// An operand with a selection has batch strides of 0, and its `data` is its matrix 0.
/// An index out of range in any selection is an error. Otherwise -1 in any gives a zero matrix.
struct GatherProblem {
  GemmProblem gemm;  ///< No batch axis is folded into its rows or columns.
  std::optional<Selection> a;
  std::optional<Selection> b;
  std::optional<Selection> c;  ///< May be there without a `gemm.c`, if beta is 0.

  bool is_gathered() const { return a || b || c; }
  bool operator==(const GatherProblem&) const = default;
};

/// The gradient of a GatherProblem's B. No array is empty, but perhaps B has no matrix.
struct GatherGradientProblem {
  /// Its `out` is the given gradient, and its `b` is written. It has a selection of `b`, and no C.
  GatherProblem forward;

  // NOLINTNEXTLINE(bugprone-unchecked-optional-access)
  const Selection& matrices() const { return *forward.b; }
  bool operator==(const GatherGradientProblem&) const = default;
};

/// A GemmProblem without an epilogue in which each result sums over its own range of K.
/// The operands have batch strides of 0.
struct SegmentedProblem {
  GemmProblem gemm;
  Integers begins;              ///< Not yet clipped to [0, K].
  std::int64_t end_offset = 0;  ///< Elements from a range's begin to its end.
};

}  // namespace wootz::detail
