#pragma once

#include "ops/gemm_problem.h"

namespace wootz::detail {

/// A GemmProblem without an epilogue, and with a mask of any type on at least one of its arrays.
/// A mask's rows and columns count the blocks of its array. An absent one has null data and batch
/// strides of 0.
struct MaskedProblem {
  GemmProblem gemm;  ///< Its batch is folded into its rows only if B alone is masked, and shared.
  int block_size = 64;
  Matrices a_mask = {};
  Matrices b_mask = {};
  Matrices out_mask = {};

  /// The same work, stated as out^T = b^T @ a^T.
  MaskedProblem transposed() const {
    return {gemm.transposed(), block_size, b_mask.transposed(), a_mask.transposed(),
            out_mask.transposed()};
  }
  bool operator==(const MaskedProblem&) const = default;
};

}  // namespace wootz::detail
