#pragma once

#include "cpu/coded_kernels.h"
#include "cpu/scheduler.h"
#include "ops/quantized_problem.h"

namespace wootz::detail::cpu {

/// The matrix at a row-major position in the batch.
inline CodedBlock coded_matrix(const CodedMatrices& coded, Index position) {
  const auto matrix = [&](const Matrices& array) {
    return corner_of(array).moved(offset_of(coded.batch, array.batch_strides, position));
  };
  const auto* const factor = static_cast<const float*>(matrix(coded.factors).data);
  return {.code = coded.code,
          .bits = coded.bits,
          .group = coded.group,
          .factor = factor != nullptr ? coded.factor * *factor : coded.factor,
          .words = matrix(coded.words),
          .scales = matrix(coded.scales),
          .biases = matrix(coded.biases),
          .group_lines = coded.group_rows};
}

/// Quantized weights, in place of the B of a product.
struct CodedOperand {
  CodedMatrices weights;
  bool packs_k;
  Dims positions;  ///< The batch strides that lead from a result to its matrix.
  /// The transpose of A, if that is coded too. The product's own `a` is then its first matrix.
  const CodedOperand* lhs = nullptr;

  /// From a row and a column of B on, which start a group along the packed axis.
  CodedBlock at(Index position, Index row, Index column) const {
    CodedBlock matrix = coded_matrix(weights, position);
    matrix.packs_k = packs_k;
    return packs_k ? matrix.at(column, row) : matrix.at(row, column);
  }
};

}  // namespace wootz::detail::cpu
