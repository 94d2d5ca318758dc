#pragma once

// An operand of `scaled_mm`: float8_e4m3fn codes, and the scales of their blocks.

#include "ops/checks.h"
#include "ops/scaled_problem.h"

namespace wootz::detail {

inline std::int64_t blocks_in(std::int64_t extent, std::int64_t block = scale_block) {
  return (extent + block - 1) / block;
}

/// Checked codes and scales. It refers to their views.
class ScaledOperand {
 public:
  /// K is the last axis of the left operand, and the first of the right one's matrices.
  enum class Side { left, right };

  /// Both arrays must be on the device of `input`.
  ScaledOperand(const Checks& checks, Side side, const Argument& codes, const Argument& scales,
                const Argument& input);

  void check_apart(const ConstView& out) const;

  /// With their columns along K.
  CodedMatrices matrices() const;

 private:
  void check_scales() const;
  /// The counts of scales that an axis of the codes may have, in ascending order.
  Dims counts_along(int axis) const;
  std::string describe_choices() const;

  int rank() const { return codes_.view.shape.size(); }
  int matrix_rank() const { return std::min(rank(), 2); }
  int k_axis() const { return rank() - (side_ == Side::left ? 1 : matrix_rank()); }

  Checks checks_;
  Side side_;
  Argument codes_, scales_;
};

/// Whether the codes are bytes whose columns are contiguous, and not their rows.
inline bool has_contiguous_columns(const CodedMatrices& matrices) {
  const Matrices& codes = matrices.words;
  return codes.dtype == DType::float8_e4m3fn && codes.row_stride == 1 && codes.column_stride != 1;
}

/// For codes that are bytes. Scales for each row become groups of 1.
CodedMatrices transposed(CodedMatrices matrices);

}  // namespace wootz::detail
