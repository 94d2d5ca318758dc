#pragma once

// What the products that pick their matrices by index have in common.

#include "ops/gather_problem.h"
#include "ops/product.h"

namespace wootz::detail {

inline const ConstView* given(const std::optional<ConstView>& view) {
  return view ? &*view : nullptr;
}

/// Stands for a batch of matrices that no Matrices can describe. An element's offset is the
/// row-major position of its matrix.
ConstView matrix_positions(const Dims& shape, DType dtype, Device device);

/// An operand, and the array that picks its matrices. Either may be null.
struct PickedOperand {
  const char* name;
  const ConstView* view;
  const char* indices_name;
  const ConstView* indices;
  int matrix_rank = 2;

  Dims batch() const { return batch_axes(view->shape, matrix_rank); }

  /// The part that broadcasts to the result: with indices, that is matrix 0.
  ConstView unselected() const;
  std::optional<Selection> selection(int batch_rank) const;
};

/// A call whose inputs are checked. It refers to its operands' views.
class GatheredCall {
 public:
  /// `matrices` is the checked product of one matrix of `a` and one of `b`.
  GatheredCall(const Checks& checks, const PickedOperand& a, const PickedOperand& b,
               const PickedOperand& c, const Product& matrices);

  const Product& product() const { return product_; }

  /// Checks that `out` overlaps neither `c` nor an index array. Empty when the result is empty.
  std::optional<GatherProblem> problem(const ConstView& out, const AddmmOptions& epilogue) const;
  GatherProblem unchecked_problem(const ConstView& out, const AddmmOptions& epilogue) const;

 private:
  void check_arrays() const;
  void extend_batch(const PickedOperand& operand);
  void check_matrices_of_c() const;

  Checks checks_;
  PickedOperand a_, b_, c_;
  Product product_;
};

}  // namespace wootz::detail
